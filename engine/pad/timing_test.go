//go:build timing

package pad

import (
	"crypto/subtle"
	"math"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/timing"
)

// measure compares decode's time on a good block with its time on one of the wrong type.
func measure(t *testing.T, decode func(em, ciphertext []byte)) float64 {
	em, premaster, ciphertext := make([]byte, 256), make([]byte, premasterSize), random(256)
	if err := EncodeEncryption(em, premaster); err != nil {
		t.Fatal(err)
	}
	good, bad := em, random(256)
	em, bad[1] = make([]byte, 256), 3
	welch := math.Abs(timing.Measure(200_000, func(fixed bool) {
		choice := 0
		if fixed {
			choice = 1
		}
		copy(em, bad)
		subtle.ConstantTimeCopy(choice, em, good)
	}, func() { decode(em, ciphertext) }))
	t.Logf("t = %.1f", welch)
	return welch
}

func TestTimingOfDecodeTLS(t *testing.T) {
	if measure(t, func(em, ciphertext []byte) { DecodeTLS(em, ciphertext, &[32]byte{1}, []byte{0, 0}) }) > timing.Threshold {
		t.Error("the time says whether the padding is good")
	}
}

func TestTimingCatchesALeak(t *testing.T) {
	// The classic mistake: the substitute is made only when it is needed.
	leaky := func(em, ciphertext []byte) {
		if _, good := scanEncryption(em); good == 0 {
			newRejectionPRF(&[32]byte{1}, ciphertext, len(em)).expand("premaster", premasterSize)
		}
	}
	if measure(t, leaky) <= timing.Threshold {
		t.Error("the check misses a decoder that leaks")
	}
}
