package server

import (
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

func TestAListTooLongForItsChainsKeepsItsCertificates(t *testing.T) {
	certificate := make([]byte, 1<<20)
	info := op.KeyInfo{Certificate: certificate, Chain: [][]byte{certificate, certificate}}
	for keys, want := range map[int]int{10: 2, 40: 0} {
		list := &ipc.KeyList{Keys: slices.Repeat([]op.KeyInfo{info}, keys)}
		if fitChains(list, ipc.TakesChains); len(list.Keys[keys-1].Chain) != want || list.Keys[0].Certificate == nil || ipc.BodySize(list) > ipc.MaxReply {
			t.Errorf("%d keys: chains of %d, in %d bytes", keys, len(list.Keys[0].Chain), ipc.BodySize(list))
		}
	}
}
