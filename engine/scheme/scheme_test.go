package scheme

import (
	"errors"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

// The schemes themselves are tested through the engine, on real providers.

func TestEveryAlgorithmHasAScheme(t *testing.T) {
	for _, a := range op.Algorithms() {
		if schemeFor(a, new(a.Info())) == nil {
			t.Errorf("%s has none", a)
		}
	}
}

func TestARowThatNoSchemeHandlesIsAnError(t *testing.T) {
	for _, row := range []op.Info{{}, {Class: op.ClassPublicKey}, {Class: op.ClassRandom}, {Class: op.ClassCipher}, {Class: op.ClassCipher, Mode: 99}, {Class: 99}} {
		if s := schemeFor(200, &row); s != nil {
			t.Errorf("%+v is taken for %T", row, s)
		}
	}
	o := Operation{Request: op.Request{Algorithm: 200}}
	if _, err := o.Accept(); !errors.Is(err, op.ErrUnsupported) {
		t.Error(err)
	}
}
