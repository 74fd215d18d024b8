package named

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
)

// RunningWith lists the running proxies whose configuration names a key of the daemon at this socket.
// A proxy's workers connect only when they first need a key, so the daemon does not count an idle one as a holder.
func RunningWith(ctx context.Context, key control.KeyDetail, socket string) (proxies []string) {
	for _, s := range proxyrun.All(ctx) {
		if s.PID == 0 {
			continue
		}
		config, err := s.Read()
		if err != nil {
			continue
		}
		if slices.ContainsFunc(config.Keys, func(k proxyconf.Key) bool {
			if k.Form == proxyconf.Reference {
				return refersTo(k.Path, key)
			}
			name, ours := k.Named()
			return ours && name == key.Name && regular.Same(socket, cmp.Or(s.Getenv("P11ACCEL_SOCKET"), ipc.DefaultSocket))
		}) {
			proxies = append(proxies, fmt.Sprintf("%s (process %d)", s.Program, s.PID))
		}
	}
	return proxies
}

func refersTo(path string, key control.KeyDetail) bool {
	r, err := readReference(path)
	sum := sha256.Sum256(r.SPKI)
	return err == nil && r.Name == key.Name &&
		slices.ContainsFunc(key.Versions, func(v control.KeyVersion) bool { return v.Fingerprint == hex.EncodeToString(sum[:]) })
}
