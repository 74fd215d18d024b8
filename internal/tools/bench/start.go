package main

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// distinctKeys are copied into all the files. The daemon reads and checks each file, whatever the others hold.
const distinctKeys = 16

// measureStart times a start, to the first signature, and a reload, with many RSA-2048 keys in files.
func measureStart(b *bench) error {
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	files, err := keyFiles()
	if err != nil {
		return err
	}
	config, written := new(strings.Builder), 0
	config.WriteString("keys:\n")
	grow := func(keys int) error {
		for ; written < keys && b.ctx.Err() == nil; written++ {
			name := fmt.Sprint("site", written)
			if err := d.WriteFile(name+".key", files[written%len(files)]); err != nil {
				return err
			}
			fmt.Fprintf(config, "  - {name: %s, file: %[1]s.key, providers: [cpu], allow: {users: [root], groups: [root]}, uses: [sign]}\n", name)
		}
		return d.Configure(config.String())
	}
	start := func() (float64, error) { return b.timeStart(d, fmt.Sprint("site", written-1)) }
	reload := func() (float64, error) {
		began := time.Now()
		err := d.Reload(b.ctx)
		return time.Since(began).Seconds(), err
	}

	if err := grow(10_000); err != nil {
		return err
	}
	times, err := b.interleave(start, reload)
	if err != nil {
		return err
	}
	b.add(row{measure: "Start with 10,000 RSA keys, to the first signature", unit: "s", lowerIsBetter: true, target: 2, ours: times[0]})
	b.add(row{measure: "Reload with nothing changed, 10,000 keys", unit: "s", lowerIsBetter: true, target: 2, ours: times[1]})

	if err := grow(100_000); err != nil {
		return err
	}
	took, errStart := start()
	memory, errMemory := peakMemory(d)
	if err := cmp.Or(errStart, errMemory); err != nil {
		return err
	}
	b.add(row{measure: "Start with 100,000 RSA keys, to the first signature", unit: "s", lowerIsBetter: true, target: 20, ours: samples{took}})
	b.add(row{measure: "Peak memory of that start", unit: "MB", lowerIsBetter: true, target: 1000, ours: memory})
	return nil
}

func keyFiles() (files [][]byte, err error) {
	for range distinctKeys {
		private, err := rsa.GenerateKey(rand.Reader, 2048)
		if err != nil {
			return nil, err
		}
		key, err := op.FromPrivate(private)
		if err != nil {
			return nil, err
		}
		file, err := keyfile.Marshal(key)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func (b *bench) timeStart(d *daemontest.Daemon, name string) (seconds float64, err error) {
	if err := d.Stop(); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := d.Restart(b.ctx); err != nil {
		return 0, err
	}
	c, err := b.dial(d)
	if err != nil {
		return 0, err
	}
	key, err := c.OpenKey(b.ctx, name)
	if err == nil {
		err = signWith(key)(b.ctx)
	}
	return time.Since(began).Seconds(), err
}
