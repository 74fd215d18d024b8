package main

import (
	"fmt"
	"io"

	"github.com/p11accel/p11accel/engine/op"
)

func measureStream(b *bench) error {
	mebibytes, length := 4096, "4 GiB"
	if b.quick {
		mebibytes, length = 256, "256 MiB"
	}
	d, s, err := b.newSealer()
	if err != nil {
		return err
	}
	stream, err := s.NewStream(b.ctx, io.Discard, s.key, op.Request{Algorithm: op.AES128CTR, Verb: op.Encrypt, IV: make([]byte, 16)})
	if err != nil {
		return err
	}
	part := make([]byte, 1<<20)
	for range mebibytes {
		if _, err := stream.Write(part); err != nil {
			return err
		}
	}
	if err := stream.Close(); err != nil {
		return err
	}
	memory, err := peakMemory(d)
	if err == nil {
		b.add(row{measure: fmt.Sprintf("Peak memory over a %s AES-CTR stream", length), unit: "MB", lowerIsBetter: true, target: 100, ours: memory})
	}
	return err
}
