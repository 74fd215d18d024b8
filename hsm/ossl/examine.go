package ossl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

const needsHeldKey = "it takes only keys that it holds, and none that `load` names has been found"

// reference computes the answers that the module's are compared with.
var reference = sync.OnceValue(func() *cpu.Provider { return cpu.New("auto") })

// Examine tries each algorithm. The device offers those that the module gets
// right, and its State has the reason for each of the rest.
func (d *Device) Examine() {
	for _, a := range op.Algorithms() {
		var o offer
		var err error
		pair := a.Info().Class == op.ClassPublicKey
		switch {
		case a == op.ECDH:
			o, err = d.examineECDH()
		case pair:
			o, err = d.examinePair(a)
		default:
			err = d.witness.Try(a.String(), "", func() (err error) {
				o, err = d.examineBulk(a)
				return err
			})
		}
		switch {
		case err == nil:
			d.admit(a, o)
			continue
		case errors.Is(err, errAbsent):
		case pair && d.holdsKeys:
			err = fmt.Errorf("%s (its trial with another key: %w)", needsHeldKey, err)
		case !errors.Is(err, op.ErrUnsupported):
			err = fmt.Errorf("it failed a trial in the module: %w", err)
		}
		d.mu.Lock()
		d.omitted[a] = err.Error()
		d.mu.Unlock()
	}
}

// admit leaves an earlier offer as it is.
func (d *Device) admit(a op.Algorithm, o offer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, offered := d.offers[a]; !offered {
		d.offers[a] = o
		delete(d.omitted, a)
	}
}

func (d *Device) examinePair(a op.Algorithm) (o offer, err error) {
	material, err := trialKey(a)
	if err != nil {
		return o, err
	}
	k, err := d.importKey(material, false)
	// OpenSSL's own ECDSA cannot be watched, but fails with the key that it was just given.
	if errors.Is(err, errPassedOn) || a == op.ECDSA && d.isEngine && errors.Is(err, op.ErrFailed) {
		var again error
		if k, again = d.importKey(material, true); again == nil {
			// An ENGINE that tells its own keys from others has a device, and gives it only those.
			if o.passesOn, err = true, nil; d.holdsKeys && d.marksKeys {
				k.Close()
				return o, errPassedOn
			}
		}
	}
	if err == nil {
		k.Close()
	}
	return o, err
}

// examineECDH follows ECDSA, whose trial has tried both.
func (d *Device) examineECDH() (offer, error) {
	o, err := d.offer(op.ECDSA)
	if err != nil || o.noImport != nil {
		return o, errAbsent
	}
	material, err := trialKey(op.ECDSA)
	if err != nil {
		return o, err
	}
	k, err := d.importKey(material, o.passesOn)
	if err != nil {
		return o, err
	}
	defer k.Close()
	if !slices.Contains(k.(*key).abilities, form{verb: op.Derive}) {
		return o, errAbsent
	}
	return o, nil
}

func (d *Device) examineBulk(a op.Algorithm) (o offer, err error) {
	if err = d.tryBulk(a); errors.Is(err, errWrongAnswer) { // it may have been a glitch
		err = d.tryBulk(a)
	}
	if info := a.Info(); err == nil && (info.Hash != 0 || info.Mode == op.ModeStream) {
		o.streams = d.tryStream(a, false)
		o.copies = o.streams && d.tryStream(a, true)
	}
	return o, err
}

// knownAnswer returns a request, and what must come of it.
func knownAnswer(a op.Algorithm) (op.Request, op.Result, error) {
	info := a.Info()
	// Over 2 KiB, which some ENGINEs keep from their device.
	t := provider.Task{Request: op.Request{Algorithm: a, Verb: op.Digest, Input: sample(2080)}}
	if info.Secret != 0 {
		t.Secret = sample(cmp.Or(info.KeySize, 16))
	}
	if info.Class == op.ClassCipher {
		t.Verb, t.IV = op.Encrypt, sample(info.IVSize)
	}
	if info.Mode == op.ModeGCM {
		t.Extra, t.Size = sample(13), 16
	}
	reference().Run([]*provider.Task{&t})
	return t.Request, t.Result, t.Err
}

func (d *Device) tryBulk(a op.Algorithm) error {
	run := func(r op.Request) (op.Result, error) {
		t := provider.Task{Request: r}
		err := d.runBulk(&t)
		return t.Result, err
	}
	if a == op.RAND {
		r := op.Request{Algorithm: a, Verb: op.Generate, Size: 32}
		first, err := run(r)
		if err != nil {
			return err
		}
		second, err := run(r)
		return judge(!bytes.Equal(first.Output, second.Output), err)
	}
	r, want, err := knownAnswer(a)
	if err != nil {
		return err
	}
	got, err := run(r)
	if err = judge(bytes.Equal(got.Output, want.Output) && bytes.Equal(got.Tag, want.Tag), err); err != nil || r.Verb != op.Encrypt {
		return err
	}
	plain := r.Input
	r.Verb, r.Input, r.Tag, r.Size = op.Decrypt, want.Output, want.Tag, 0
	got, err = run(r)
	if err = judge(bytes.Equal(got.Output, plain), err); err != nil || r.Tag == nil {
		return err
	}
	r.Tag[0] ^= 1
	_, err = run(r)
	return judge(errors.Is(err, op.ErrDecrypt), nil)
}

func judge(right bool, err error) error {
	if err == nil && !right {
		return errWrongAnswer
	}
	return err
}

// tryStream feeds a stream in two pieces, and if asked feeds the second to a copy as well.
func (d *Device) tryStream(a op.Algorithm, copies bool) bool {
	r, want, _ := knownAnswer(a) // tryBulk has had it
	s, err := d.openStream(context.Background(), nil, r, copies)
	if err != nil {
		return false
	}
	defer s.Close()
	first := provider.Task{Request: op.Request{Input: r.Input[:7]}}
	if s.(*stream).feed(&first) != nil {
		return false
	}
	streams := []provider.Stream{s}
	if copies {
		twin, err := s.Copy(context.Background())
		if err != nil {
			return false
		}
		defer twin.Close()
		streams = append(streams, twin)
	}
	return !slices.ContainsFunc(streams, func(s provider.Stream) bool {
		rest := provider.Task{Request: op.Request{Input: r.Input[7:]}, Final: true}
		return s.(*stream).feed(&rest) != nil || !bytes.Equal(slices.Concat(first.Result.Output, rest.Result.Output), want.Output)
	})
}
