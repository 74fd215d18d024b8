package interp

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"unsafe"
)

// run gives body AX pointing at three vectors, the first two loaded in Z1 and Z2.
// Word i holds i, but for any changes. It returns the third vector.
func run(body string, changes map[int]uint64) (*CPU, []uint64, error) {
	p, err := Parse("TEXT ·f(SB), NOSPLIT, $0-24\nMOVQ x_base+0(FP), AX\nVMOVDQA64 (AX), Z1\nVMOVDQA64 64(AX), Z2\n" +
		strings.ReplaceAll(body, ";", "\n") + "\nVZEROUPPER\nRET")
	if err != nil {
		return nil, nil, err
	}
	x := make([]uint64, 64)
	x = x[-uintptr(unsafe.Pointer(&x[0]))/8%8:][:24]
	for i := range x {
		x[i] = uint64(i)
	}
	for i, v := range changes {
		x[i] = v
	}
	c := NewCPU(p)
	return c, x[16:], c.Run("f", [][]uint64{x})
}

func TestInstructions(t *testing.T) {
	const ones, lowHalf = 1<<64 - 1, "MOVQ $0x0f, BX; KMOVW BX, K1;"
	wide := map[int]uint64{0: ones, 8: ones}
	for _, c := range []struct {
		body    string
		changes map[int]uint64
		want    vector
	}{
		{"VPMADD52LUQ Z2, Z1, Z1", wide, vector{0, 10, 22, 36, 52, 70, 90, 112}},
		{"VPMADD52HUQ Z2, Z1, Z1", wide, vector{1<<52 - 3, 1, 2, 3, 4, 5, 6, 7}},
		{"VALIGNQ $2, Z2, Z1, Z1", nil, vector{10, 11, 12, 13, 14, 15, 0, 1}},
		{"VSHUFI64X2 $0x1b, Z2, Z1, Z1", nil, vector{6, 7, 4, 5, 10, 11, 8, 9}},
		{"VBROADCASTI32X4 16(AX), Z1", nil, vector{2, 3, 2, 3, 2, 3, 2, 3}},
		{"VPSRAQ $1, Z1, Z1", wide, vector{ones, 0, 1, 1, 2, 2, 3, 3}},
		{"VPTERNLOGQ $0xb8, 128(AX), Z2, Z1", map[int]uint64{8: ones, 9: 0}, vector{16, 1, 2, 3, 4, 5, 6, 7}},
		{lowHalf + "VPBLENDMQ Z2, Z1, K1, Z1", nil, vector{8, 9, 10, 11, 4, 5, 6, 7}},
		{lowHalf + "VPSUBQ Z1, Z2, K1, Z1", nil, vector{8, 8, 8, 8, 4, 5, 6, 7}},
		{lowHalf + "VPSRLQ.Z $1, Z2, K1, Z1", nil, vector{4, 4, 5, 5}},
		{"VPCMPUQ $6, Z2, Z1, K1; VPTERNLOGQ.Z $0xff, Z1, Z1, K1, Z1", map[int]uint64{0: 8, 1: ones}, vector{0, ones}},
	} {
		_, got, err := run(c.body+"; VMOVDQA64 Z1, 128(AX)", c.changes)
		if err != nil || !slices.Equal(got, c.want[:]) {
			t.Errorf("%s: got %v, %v", c.body, got, err)
		}
	}
}

func TestRules(t *testing.T) {
	const secret = "VPTESTMQ Z1, Z2, K1; KMOVW K1, BX;"
	for body, want := range map[string]error{
		secret + "again:; DECQ BX; JNE again":                   errSecretBranch,
		secret + "MOVQ $1, CX; ANDQ BX, CX; again:; JNE again":  errSecretBranch,
		secret + "SHRQ $8, BX; ADDQ BX, AX; VMOVDQA64 (AX), Z1": errSecretAddress,
		secret + "MOVQ $2, BX; again:; DECQ BX; JNE again":      nil,
		"VMOVDQA64 Z1, 192(AX)":                                 errBounds,
		"VPADDQ -64(AX), Z1, Z1":                                errBounds,
		"MOVQ y+24(FP), BX":                                     errBounds,
		"VMOVDQA64 8(AX), Z1":                                   errAlignment,
		"VPMADD52LUQ Z1, Z2, Z3":                                errUnset,
		"VPBLENDMQ Z1, Z2, K3, Z3":                              errUnset,
		"VZEROUPPER; VMOVDQA64 Z1, (AX)":                        errUnset,
		"RET":                                                   errDirty,
	} {
		if _, _, err := run(body, nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", body, err, want)
		}
	}
}

func TestParseRefusesWhatItCannotCheck(t *testing.T) {
	for _, body := range []string{"MOVQ $1, R14", "MOVQ $1, BP", "VMOVDQA64 (AX)(BX*8), Z1", "VMOVDQA64 (AX), K1, Z1", "DIVQ BX", "JNE later"} {
		if c, _, err := run(body, nil); c != nil || err == nil {
			t.Errorf("%s: parsed", body)
		}
	}
}

func TestCounts(t *testing.T) {
	c, _, err := run("MOVQ $3, BX; again:; VPMADD52LUQ Z1, Z1, Z2; DECQ BX; JNE again", nil)
	if want := (Counts{Instructions: 15, Multiplications: 3}); err != nil || c.Counts != want {
		t.Errorf("got %+v, %v", c.Counts, err)
	}
}
