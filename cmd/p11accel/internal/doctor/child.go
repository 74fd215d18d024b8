package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"
)

// answerFD keeps the answer apart from whatever a module prints.
const answerFD = 3

type reply[Out any] struct {
	Answer Out
	Error  string
}

// answer is the whole of a hidden command: it reads a question from standard input, and replies with what f makes of it.
func answer[In, Out any](f func(In) (Out, error)) error {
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

// ask runs a hidden command that loads a module. A module may crash or hang, so it gets a process of its own.
func ask[In, Out any](ctx context.Context, limit time.Duration, command, module string, question In, env []string) (out Out, err error) {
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
	cmd.Env = slices.Concat(os.Environ(), env)
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(encoded), []*os.File{theirs}
	err = cmd.Start()
	if theirs.Close(); err != nil {
		return out, err
	}
	defer context.AfterFunc(ctx, func() { answers.Close() })()
	var r reply[Out]
	unanswered := json.NewDecoder(io.LimitReader(answers, 1<<20)).Decode(&r) != nil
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
