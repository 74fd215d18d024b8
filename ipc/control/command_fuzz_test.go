package control

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

// An answer is a far end that always says the same.
type answer []byte

func (a answer) Control(context.Context, string, []byte) ([]byte, error) { return a, nil }

// passes sends data through both ends of a command that takes and returns a T.
// What gets through once must get through again unchanged.
func passes[T any](t *testing.T, data []byte) {
	t.Helper()
	const name = "echo"
	mux := Mux[None]{}
	Handle(mux, Command[T, T](name), func(_ context.Context, _ None, in T) (T, error) { return in, nil })
	once, err := mux.Answer(t.Context(), None{}, name, data)
	if _, unreadable := Command[None, T](name).Call(t.Context(), answer(data), None{}); unreadable != nil {
		if !errors.Is(err, op.ErrInvalid) || !strings.HasSuffix(err.Error(), "the argument of echo is malformed") {
			t.Errorf("%T: the caller refuses %q, and the answerer says %v", *new(T), data, err)
		}
		return
	}
	if err != nil {
		return // a value that can be read but not written
	}
	if twice, err := mux.Answer(t.Context(), None{}, name, once); err != nil || string(twice) != string(once) {
		t.Errorf("%T: %s became %s, %v", *new(T), once, twice, err)
	}
}

func seed[T any](f *testing.F, value T) {
	data, err := json.Marshal(value)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)
}

func FuzzCommands(f *testing.F) {
	seed(f, NewKey{Name: "www", Key: op.Key{Type: op.KeyAES, Bits: 128, Private: [][]byte{make([]byte, 16)}}, Uses: op.DefaultUses, Users: []string{"a"}})
	seed(f, Removal{Name: "www", Forget: true})
	seed(f, []Key{{Name: "www"}})
	seed(f, DaemonStatus{})
	f.Fuzz(func(t *testing.T, data []byte) {
		passes[NewKey](t, data)
		passes[Removal](t, data)
		passes[[]Key](t, data)
		passes[DaemonStatus](t, data)
	})
}
