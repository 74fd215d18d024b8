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

	"github.com/p11accel/p11accel/hsm/token"
)

// ListCommand is the hidden command that runs [ListTokens]. Vendor code may
// crash or hang, so it gets a process of its own here too.
const ListCommand = "list-tokens"

// answerFD keeps the answer apart from whatever a module prints.
const answerFD = 3

type moduleSettings struct {
	Module, InitString string
	Pairing            *pairing // asked instead of the list
}

type tokenList struct {
	Tokens []token.Listing
	Paired bool
	Error  string
}

// ListTokens reads a module's settings from standard input, and answers with its tokens, or tries a pairing.
func ListTokens() error {
	var settings moduleSettings
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		return err
	}
	var answer tokenList
	module, err := token.Open(settings.Module, settings.InitString, new(token.Watch))
	if err == nil {
		defer module.Close()
		if settings.Pairing != nil {
			answer.Paired, err = settings.Pairing.try(module)
		} else {
			answer.Tokens, err = module.List()
		}
	}
	if err != nil {
		answer.Error = err.Error()
	}
	return json.NewEncoder(os.NewFile(answerFD, "answer")).Encode(answer)
}

func listTokens(ctx context.Context, settings moduleSettings, env []string) ([]token.Listing, error) {
	answer, err := askModule(ctx, settings, env, patience)
	return answer.Tokens, err
}

func askModule(ctx context.Context, settings moduleSettings, env []string, limit time.Duration) (tokenList, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	question, err := json.Marshal(settings)
	if err != nil {
		return tokenList{}, err
	}
	answers, theirs, err := os.Pipe()
	if err != nil {
		return tokenList{}, err
	}
	defer answers.Close()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", ListCommand)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"P11ACCEL_INSIDE_DAEMON=1"})
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(question), []*os.File{theirs}
	err = cmd.Start()
	if theirs.Close(); err != nil {
		return tokenList{}, err
	}
	defer context.AfterFunc(ctx, func() { answers.Close() })()
	var answer tokenList
	unanswered := json.NewDecoder(io.LimitReader(answers, 1<<20)).Decode(&answer) != nil
	switch ending := cmd.Wait(); {
	case unanswered && ctx.Err() != nil:
		return tokenList{}, fmt.Errorf("module %q did not answer within %s", settings.Module, limit)
	case unanswered:
		return tokenList{}, errors.Join(fmt.Errorf("module %q ended the process that loaded it", settings.Module), ending)
	case answer.Error != "":
		return tokenList{}, errors.New(answer.Error)
	}
	return answer, nil
}

// tokenSetting is the label, or a URI if that would not tell t from the others.
func tokenSetting(t token.Listing, all []token.Listing) string {
	if t.Label == "" || slices.ContainsFunc(all, func(other token.Listing) bool { return other.Label == t.Label && other.Name != t.Name }) {
		return t.Name
	}
	return t.Label
}
