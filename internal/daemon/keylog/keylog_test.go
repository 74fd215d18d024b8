package keylog

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
)

var sign = engine.Use{Key: "www", Algorithm: op.RSA, Verb: op.Sign}

func newLog(out io.Writer) *Log {
	return New(hclog.New(&hclog.LoggerOptions{Output: out, JSONFormat: true}), func(uint32) string { return "www-data" })
}

func TestUsesAreSummedEachMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		l := newLog(&out)
		go l.Run(t.Context())
		nginx := &engine.Caller{Principal: keyring.User(33), PID: 7, Process: func() string { return "nginx" }}
		for range 3 {
			l.Note(nginx, sign, time.Now())
			time.Sleep(time.Second)
		}
		l.Note(&engine.Caller{Principal: keyring.Client("edge.test")}, engine.Use{Key: "www", Result: op.ErrDenied}, time.Now())
		time.Sleep(period)
		synctest.Wait()
		lines := strings.Split(strings.TrimSpace(out.String()), "\n")
		for i, want := range []string{
			`"count":3,"first":"2000-01-01T00:00:00.000Z","key":"www","last":"2000-01-01T00:00:02.000Z","operation":"RSA sign","pid":7,"process":"nginx","result":"ok","uid":33,"user":"www-data"}`,
			`"client":"edge.test","count":1,"first":"2000-01-01T00:00:03.000Z","key":"www","last":"2000-01-01T00:00:03.000Z","operation":"open","result":"denied"}`,
		} {
			if len(lines) != 2 || !strings.HasSuffix(lines[i], want) {
				t.Fatalf("the log is\n%s", &out)
			}
		}
	})
}

// A tally is a log that nobody reads until open is closed.
type tally struct {
	open           chan struct{}
	recorded, lost int
}

func (w *tally) Write(p []byte) (int, error) {
	<-w.open
	var entry struct {
		Key   string
		Count int
	}
	err := json.Unmarshal(p, &entry)
	if entry.Key == "" {
		w.lost += entry.Count
	} else {
		w.recorded += entry.Count
	}
	return len(p), err
}

func TestAStuckLogHoldsNobodyUpAndEveryUseIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &tally{open: make(chan struct{})}
		l := newLog(out)
		l.SetOneByOne(true)
		go l.Run(t.Context())
		l.Note(&engine.Caller{}, sign, time.Now())
		synctest.Wait() // the writer is stuck now
		const busy = 3 * maxLines
		for range busy {
			l.Note(&engine.Caller{}, sign, time.Now())
		}
		if l.Lost() != 0 {
			t.Errorf("%d uses by one process were lost", l.Lost())
		}
		for pid := range maxLines {
			l.Note(&engine.Caller{PID: 1 + pid}, sign, time.Now())
		}
		close(out.open)
		synctest.Wait()
		if out.recorded+out.lost != 1+busy+maxLines || out.lost != maxLines/2 || l.Lost() != uint64(out.lost) {
			t.Errorf("%d were recorded, and %d or %d lost", out.recorded, out.lost, l.Lost())
		}
	})
}
