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

	"github.com/p11accel/p11accel/hsm/token"
)

// ListCommand is the hidden command that runs [ListTokens]. Vendor code may
// crash or hang, so it gets a process of its own here too.
const ListCommand = "list-tokens"

// answerFD keeps the answer apart from whatever a module prints.
const answerFD = 3

type moduleSettings struct{ Module, InitString string }

type tokenList struct {
	Tokens []token.Listing
	Error  string
}

// ListTokens reads a module's settings from standard input, and answers with its tokens.
func ListTokens() error {
	var settings moduleSettings
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		return err
	}
	var answer tokenList
	module, err := token.Open(settings.Module, settings.InitString, new(token.Watch))
	if err == nil {
		defer module.Close()
		answer.Tokens, err = module.List()
	}
	if err != nil {
		answer.Error = err.Error()
	}
	return json.NewEncoder(os.NewFile(answerFD, "answer")).Encode(answer)
}

func listTokens(ctx context.Context, settings moduleSettings, env []string) ([]token.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	question, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	answers, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answers.Close()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", ListCommand)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"P11ACCEL_INSIDE_DAEMON=1"})
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(question), []*os.File{theirs}
	err = cmd.Start()
	if theirs.Close(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { answers.Close() })()
	var answer tokenList
	unanswered := json.NewDecoder(io.LimitReader(answers, 1<<20)).Decode(&answer) != nil
	switch ending := cmd.Wait(); {
	case unanswered && ctx.Err() != nil:
		return nil, fmt.Errorf("module %q did not answer within %s", settings.Module, patience)
	case unanswered:
		return nil, errors.Join(fmt.Errorf("module %q ended the process that loaded it", settings.Module), ending)
	case answer.Error != "":
		return nil, errors.New(answer.Error)
	}
	return answer.Tokens, nil
}

// tokenSetting is the label, or a URI if that would not tell t from the others.
func tokenSetting(t token.Listing, all []token.Listing) string {
	if t.Label == "" || slices.ContainsFunc(all, func(other token.Listing) bool { return other.Label == t.Label && other.Name != t.Name }) {
		return t.Name
	}
	return t.Label
}
