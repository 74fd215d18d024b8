// Package apart runs code that loads a library in a process of its own, since
// a library may crash or hang. A command calls [Ask], and the hidden command that this starts calls [Answer].
package apart

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// answerFD keeps the answer apart from whatever a module prints.
const answerFD = 3

type reply[Out any] struct {
	Answer Out
	Error  string
}

// Answer is the whole of a hidden command: it reads a question from standard input, and replies with what f makes of it.
func Answer[In, Out any](f func(In) (Out, error)) error {
	// The kernel calls this process "exe", and the log of key use would too.
	_ = os.WriteFile("/proc/self/comm", []byte("p11accel-trial"), 0)
	var question In
	if err := json.NewDecoder(os.Stdin).Decode(&question); err != nil {
		return err
	}
	out, err := f(question)
	r := reply[Out]{Answer: out}
	if err != nil {
		r.Error = err.Error()
	}
	return json.NewEncoder(os.NewFile(answerFD, "answer")).Encode(r)
}

// Ask runs a hidden command that loads a module, with env as its whole environment.
func Ask[In, Out any](ctx context.Context, limit time.Duration, command, module string, question In, env []string) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	encoded, err := json.Marshal(question)
	if err != nil {
		return out, err
	}
	answers, theirs, err := os.Pipe()
	if err != nil {
		return out, err
	}
	defer answers.Close()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", command)
	cmd.Env = append([]string{}, env...)
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(encoded), []*os.File{theirs}
	err = cmd.Start()
	if theirs.Close(); err != nil {
		return out, err
	}
	defer context.AfterFunc(ctx, func() { answers.Close() })()
	var r reply[Out]
	unanswered := json.NewDecoder(io.LimitReader(answers, 16<<20)).Decode(&r) != nil
	switch ending := cmd.Wait(); {
	case unanswered && ctx.Err() != nil:
		return out, fmt.Errorf("module %q did not answer within %s", module, limit)
	case unanswered:
		return out, errors.Join(fmt.Errorf("module %q ended the process that loaded it", module), ending)
	case r.Error != "":
		return out, errors.New(r.Error)
	}
	return r.Answer, nil
}
