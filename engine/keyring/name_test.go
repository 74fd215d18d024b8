package keyring

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

func secret(name string, b byte) Definition {
	return Definition{Name: name, Material: &op.Key{Type: op.KeyHMAC, Bits: 8, Private: [][]byte{{b}}}, Rules: Rules{Uses: op.UseSign}}
}

func TestARetiredVersionOutlivesItsLastHolderForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, old := New(), secret("www", 1)
		r.Set(old)
		held, info, err := r.Open(t.Context(), User(1), "www", nil)
		if err != nil {
			t.Fatal(err)
		}
		reopen := func() error {
			synctest.Wait()
			v, _, err := r.Open(t.Context(), User(1), "www", info.ID)
			if err == nil {
				v.Release()
			}
			return err
		}
		r.Set(secret("www", 2))
		time.Sleep(5*retiredGrace + time.Second)
		held.Release()
		if time.Sleep(retiredGrace); reopen() != nil {
			t.Error("it went too soon")
		}
		if time.Sleep(2 * retiredGrace); !errors.Is(reopen(), op.ErrKeyChanged) || old.Material.Private[0][0] != 0 {
			t.Error("it is still there")
		}
	})
}

func TestAVersionThatIsCurrentAgainDoesNotExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New()
		for _, b := range []byte{1, 2, 1} {
			r.Set(secret("www", b))
		}
		time.Sleep(3 * retiredGrace)
		synctest.Wait()
		held, _, err := r.Open(t.Context(), User(1), "www", nil)
		if err != nil || len(r.names["www"].versions) != 1 {
			t.Fatal(err, r.names["www"].versions)
		}

		r.Remove("www")
		held.Release()
		time.Sleep(3 * retiredGrace)
		if synctest.Wait(); len(r.names) != 0 {
			t.Error("the removed name is remembered for ever")
		}
	})
}

func TestAnUnknownNameListsTheFirstFew(t *testing.T) {
	r := New()
	for i := range 25 {
		r.Set(secret(fmt.Sprintf("%c", 'a'+i), 1))
	}
	if _, _, err := r.Open(t.Context(), User(1), "?", nil); !strings.HasSuffix(err.Error(), "a, b, c, d, e, f, g, h, i, j and 15 more") {
		t.Error(err)
	}
}
