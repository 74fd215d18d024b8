package worker

import (
	"encoding/json"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
)

// FuzzAnswers checks that no error in a worker's answer or report reaches a log or a caller raw.
func FuzzAnswers(f *testing.F) {
	down, err := json.Marshal(report{Down: &op.Error{Code: op.ErrUnavailable, Message: "gone\x1b[2J\n"}})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(uint8(op.ErrFailed), down)
	f.Fuzz(func(t *testing.T, status uint8, answer []byte) {
		errs := []error{workerError(op.Code(status), string(answer))}
		var r report
		if json.Unmarshal(answer, &r) == nil && r.Down != nil {
			errs = append(errs, cleanError(r.Down))
		}
		for _, err := range errs {
			if text := err.Error(); plain.Text(text) != text || op.CodeOf(err) == 0 {
				t.Errorf("%q has code %d", text, op.CodeOf(err))
			}
		}
	})
}
