package daemon

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func TestWorkersComeAndGoUnderLoad(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web")
	r := newTokenRig(t, card)
	awaitWorkers := func(n, restarts int) {
		r.await(func() bool {
			time.Sleep(100 * time.Millisecond) // each look starts a process
			p := r.provider(0)
			return p.Workers == n && p.WorkersUp == n && p.Restarts == restarts
		})
	}
	reloadWith := func(n int) func() {
		return func() {
			r.must(r.Configure(strings.Replace(cardsConfig(card), "type: pkcs11", fmt.Sprint("type: pkcs11, workers: ", n), 1)))
			r.must(r.Reload(t.Context()))
			awaitWorkers(n, 0)
		}
	}
	crash := func() {
		card.Set(hsmtest.CrashNext, 1)
		awaitWorkers(3, 1)
	}
	r.underLoad(reloadWith(3), crash, reloadWith(2))
	// One login for each of the three processes and one for the crash: a reload keeps those that it still wants.
	if logins := card.Get(hsmtest.Logins); logins != 4 || strings.Contains(r.Log(), "provider is down") {
		t.Errorf("it logged in %d times, or went down", logins)
	}
}
