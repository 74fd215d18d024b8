//go:build system

package packaging

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strings"
)

const traceSize = 16

// traces are pieces of private keys, in each form that OpenSSL holds one in, with the name of each key.
type traces struct {
	names  map[[traceSize]byte]string
	starts [1 << 16]bool // spares most look-ups
}

// addTraces takes the key in a PEM file.
func (h *host) addTraces(all *traces, name, text string) {
	h.t.Helper()
	block, rest := pem.Decode([]byte(text))
	for block != nil && !strings.HasSuffix(block.Type, "PRIVATE KEY") {
		block, rest = pem.Decode(rest)
	}
	if block == nil {
		h.t.Fatalf("%s has no private key", name)
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	switch block.Type {
	case "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	case "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	}
	check(h.t, err)
	var secret []byte
	switch key := key.(type) {
	case *rsa.PrivateKey:
		secret = key.Primes[0].Bytes()
	case *ecdsa.PrivateKey:
		secret, err = key.Bytes()
		check(h.t, err)
	}
	secret = secret[4:28]
	words := slices.Clone(secret) // as a BIGNUM has it
	slices.Reverse(words)
	// The file's text, where it spells the secret.
	at := (strings.Index(string(block.Bytes), string(secret))/3 + 1) * 4
	lines := strings.Split(armor(block.Type, block.Bytes), "\n")[1:]
	spelt := strings.Join(lines, "\n")[at+at/64:]

	if all.names == nil {
		all.names = map[[traceSize]byte]string{}
	}
	for _, trace := range [][]byte{secret, words, []byte(spelt)} {
		all.names[[traceSize]byte(trace)], all.starts[int(trace[0])<<8|int(trace[1])] = name, true
	}
}

// keysIn returns the keys of which any process of the program has a trace in its memory.
func (h *host) keysIn(program string, all *traces) (found []string) {
	h.t.Helper()
	scanned := 0
	for _, pid := range strings.Fields(h.sh("pgrep -x " + program)) {
		maps, _ := os.ReadFile(h.Path("/proc/" + pid + "/maps"))
		memory, err := os.Open(h.Path("/proc/" + pid + "/mem"))
		if err != nil {
			continue // an old worker has ended
		}
		for line := range strings.Lines(string(maps)) {
			var start, end int64
			var access string
			if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); err != nil || !strings.HasPrefix(access, "rw") {
				continue
			}
			data := make([]byte, end-start)
			n, _ := memory.ReadAt(data, start)
			for i := range n - traceSize {
				if !all.starts[int(data[i])<<8|int(data[i+1])] {
					continue
				}
				if name, is := all.names[[traceSize]byte(data[i:])]; is && !slices.Contains(found, name) {
					found = append(found, name)
				}
			}
			scanned += n
		}
		memory.Close()
	}
	if scanned < 1<<20 {
		h.t.Fatalf("only %d bytes of %s could be read", scanned, program)
	}
	return found
}

// holdsNone waits for the program's old processes to end.
func (h *host) holdsNone(program string, all *traces) {
	h.t.Helper()
	h.await(func() error {
		if found := h.keysIn(program, all); len(found) > 0 {
			return fmt.Errorf("the memory of %s holds %d keys, such as that of %s", program, len(found), found[0])
		}
		return nil
	})
}
