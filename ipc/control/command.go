// Package control defines the commands that travel as JSON inside a frame:
// what the CLI asks of the daemon, and the daemon of its workers.
// Start at [Command].
package control

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/p11accel/p11accel/engine/op"
)

// A Command is a name tied to the types of its argument and result, so that
// both ends agree on them.
type Command[In, Out any] string

// None is the argument or result of a command that has none.
type None struct{}

// A Transport delivers a command and returns its result.
type Transport interface {
	Control(ctx context.Context, command string, argument []byte) ([]byte, error)
}

// Call runs c at the far end of t.
func (c Command[In, Out]) Call(ctx context.Context, t Transport, in In) (out Out, err error) {
	argument, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	defer clear(argument) // it may hold a key or a PIN
	result, err := t.Control(ctx, string(c), argument)
	if err != nil {
		return out, err
	}
	if err := json.Unmarshal(result, &out); err != nil {
		return out, fmt.Errorf("the answer to %s is unreadable: %w", string(c), err)
	}
	return out, nil
}

// A Mux finds the function for a command. Who is what it is told of the caller.
type Mux[Who any] map[string]func(ctx context.Context, who Who, argument []byte) ([]byte, error)

// Handle makes f answer c.
func Handle[Who, In, Out any](m Mux[Who], c Command[In, Out], f func(context.Context, Who, In) (Out, error)) {
	m[string(c)] = func(ctx context.Context, who Who, argument []byte) ([]byte, error) {
		var in In
		if json.Unmarshal(argument, &in) != nil {
			// The decoder's error could quote a secret.
			return nil, op.ErrInvalid.Errorf("the argument of %s is malformed", string(c))
		}
		out, err := f(ctx, who, in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}
}

// Answer runs the named command.
func (m Mux[Who]) Answer(ctx context.Context, who Who, command string, argument []byte) ([]byte, error) {
	f := m[command]
	if f == nil {
		return nil, op.ErrUnsupported.Errorf("this daemon has no command %.64q: restart it if it was upgraded", command)
	}
	return f(ctx, who, argument)
}
