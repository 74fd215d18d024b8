package provider

import (
	"bytes"
	"slices"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
)

// Bounds on what a provider says of itself.
const (
	maxConcurrency = 4096
	maxWarnings    = 32
	maxText        = 4096
	maxMark        = 64
)

func checkText(s string) string {
	if len(s) > maxText {
		s = s[:maxText] + "..."
	}
	return plain.Text(s)
}

func checkLines(lines []string) []string {
	lines = slices.Clone(lines[:min(len(lines), maxWarnings)])
	for i, line := range lines {
		lines[i] = checkText(line)
	}
	return lines
}

func checkState(given *State) *State {
	s := *given
	s.Description = checkText(s.Description)
	s.Restarts, s.Concurrency = max(s.Restarts, 0), min(max(s.Concurrency, 1), maxConcurrency)
	if s.Down != nil {
		s.Down = op.ErrUnavailable.Errorf("%s", checkText(s.Down.Error()))
	}
	s.Warnings, s.Details = checkLines(s.Warnings), checkLines(s.Details)
	s.Algorithms, s.Omitted = map[op.Algorithm]Capability{}, map[op.Algorithm]string{}
	for _, a := range op.Algorithms() {
		if c, ok := given.Algorithms[a]; ok {
			c.Batch = min(max(c.Batch, 1), MaxBatch)
			s.Algorithms[a] = c
		} else if why := given.Omitted[a]; why != "" {
			s.Omitted[a] = checkText(why)
		}
	}
	return &s
}

// checkError keeps a provider from answering with a code that is not its to give, for a task with this verb or for no task.
func checkError(err error, verb op.Verb) error {
	code := op.CodeOf(err)
	switch code {
	case 0:
		if err == nil {
			return nil
		}
		code = op.ErrFailed
	case op.ErrInvalid, op.ErrUnknownKey, op.ErrDenied, op.ErrUnsupported, op.ErrUnavailable, op.ErrOverloaded, op.ErrDeadline, op.ErrKeyChanged:
	default:
		if answer := code == op.ErrBadSignature && verb == op.Verify || code == op.ErrDecrypt && verb == op.Decrypt; !answer {
			code = op.ErrFailed
		}
	}
	return &op.Error{Code: code, Message: checkText(err.Error())}
}

// checkFacts returns facts that the rest of the daemon can index and compute with.
func checkFacts(source KeySource, given KeyFacts) (facts KeyFacts, err error) {
	switch k := given.Public; {
	case len(k.Private) > 0 || len(given.Mark) > maxMark:
		err = op.ErrFailed.Errorf("it has parts that no description has")
	case source.Material != nil:
		if facts.Public = source.Material.PublicOnly(); !k.SamePublic(facts.Public.Unrestricted()) {
			err = op.ErrFailed.Errorf("it is not the key that was sent")
		}
	case source.Generate != nil && k.Type != source.Generate.Type:
		err = op.ErrFailed.Errorf("it is not the %s key that was asked for", source.Generate.Type)
	case source.Rule != nil && k.Type == op.KeyRSA:
		facts.Public, err = checkPublic(k.Restricted(*source.Rule))
	default:
		facts.Public, err = checkPublic(k)
	}
	if code := op.CodeOf(err); code == op.ErrUnsupported {
		return KeyFacts{}, err
	} else if code != 0 {
		return KeyFacts{}, op.ErrFailed.Errorf("its description of the key is wrong: %w", err)
	}
	facts.Forms, facts.Mark = given.Forms, bytes.Clone(given.Mark)
	facts.Certificates, _ = keyfile.Certificates(given.Certificates).For(facts.Public) // another key's may share its label
	return facts, nil
}

// checkPublic is [CheckKey] for a key whose private half stays in a provider.
func checkPublic(k op.Key) (op.Key, error) {
	if !k.Type.Secret() {
		return CheckParsed(k, true)
	}
	// Some tokens do not tell a secret key's length.
	if len(k.Public) != 0 || k.Bits != 0 && !k.Type.Takes(k.Bits) {
		return op.Key{}, op.ErrInvalid.Errorf("there is no such key as %s with %d public parts", k, len(k.Public))
	}
	return k, nil
}
