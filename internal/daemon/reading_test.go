package daemon

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
)

func TestAFileThatNeverAnswersIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, answer := &op.Key{Private: [][]byte{{1}}}, make(chan struct{})
		read := func(stuck func(int) bool) (failures int) {
			for _, r := range readAll(1000, 2, func(i int) reading {
				if !stuck(i) {
					return reading{}
				}
				<-answer
				return reading{Definition: keyring.Definition{Material: map[bool]*op.Key{true: late}[i == 700]}}
			}, func(_ int, err error) reading { return reading{Definition: keyring.Definition{Fault: err}} }) {
				if r.Fault != nil {
					failures++
				}
			}
			return failures
		}
		began := time.Now()
		if one, all := read(func(i int) bool { return i == 700 }), read(func(int) bool { return true }); one != 1 || all != 1000 || time.Since(began) > 5*readTimeout {
			t.Errorf("%d and %d keys failed, in %s of the test's own time", one, all, time.Since(began))
		}
		close(answer)
		if synctest.Wait(); late.Private[0][0] != 0 {
			t.Error("a key that came too late was not wiped")
		}
	})
}
