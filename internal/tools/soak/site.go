package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

const (
	nginx   = "nginx"   // with the ENGINE
	haproxy = "HAProxy" // with the provider, asynchronous

	workersPerSite = 2
	callersPerSite = 3
	// A caller starts at most one handshake in this time. That bounds the load,
	// and keeps loopback from running out of ports.
	callerInterval = 20 * time.Millisecond
)

var keyKinds = []proxytest.KeyKind{proxytest.RSA2048, proxytest.P256}

// A site is one proxy with one key, and what its callers have seen.
type site struct {
	program string
	kind    proxytest.KeyKind
	name    string  // of its key in the daemon; empty for a transparent one
	target  *target // nil if its key is never damaged
	proxy   *proxytest.Proxy

	done, failed atomic.Int64
	excused      atomic.Int64 // failures while its key was damaged and the daemon said so
	slowest      atomic.Int64 // a time.Duration
	firstFailure atomic.Pointer[error]
}

func (s *site) String() string {
	use := "transparent"
	if s.target != nil {
		use = s.name
	} else if s.name != "" {
		use = "named"
	}
	return fmt.Sprintf("%s, %s %s", s.program, use, s.kind)
}

func (s *site) start(ctx context.Context, r *rig, lib string, id proxytest.Identity) (err error) {
	o := proxytest.Options{Snippet: "haproxy-provider.cfg", Identity: id, Lib: lib, Socket: r.daemon.Socket, Workers: workersPerSite}
	// HAProxy's session cache takes minutes to fill, which looks like a leak and could hide one.
	o.Edit = strings.NewReplacer("ssl-mode-async\n", "ssl-mode-async\n    tune.ssl.cachesize 0\n").Replace
	switch {
	case s.program == nginx && s.name != "":
		o.Snippet, o.Identity.KeyFile = "nginx-engine-named.conf", ""
		o.Edit = strings.NewReplacer("engine:p11accel:www", "engine:p11accel:"+s.name).Replace
	case s.program == nginx:
		o.Snippet = "nginx-engine.conf"
	case s.name != "":
		reference := r.daemon.Run("key", "ref", s.name)
		if reference.Err != nil {
			return reference.Err
		}
		o.Identity.KeyFile = filepath.Join(r.dir, s.name+".ref")
		if err := os.WriteFile(o.Identity.KeyFile, []byte(reference.Stdout), 0o644); err != nil {
			return err
		}
	}
	s.proxy, err = proxytest.Start(ctx, o)
	return err
}

// clients returns one for each kind of handshake that the site can do. Each
// costs the server one private-key operation.
func (s *site) clients() []proxytest.Client {
	tls13, tls12, exchange := s.proxy.Client(), s.proxy.Client(), s.proxy.Client()
	tls13.Version, tls12.Version, exchange.Suite = tls.VersionTLS13, tls.VersionTLS12, tls.TLS_RSA_WITH_AES_128_GCM_SHA256
	// OpenSSL refuses RSA key exchange with an ENGINE's named key.
	if s.kind != proxytest.RSA2048 || s.program == nginx && s.name != "" {
		return []proxytest.Client{tls13, tls12}
	}
	return []proxytest.Client{tls13, tls12, exchange}
}

// call makes handshakes until ctx ends. The client checks every signature.
func (s *site) call(ctx context.Context, r *rig, clients []proxytest.Client) {
	for i := 0; ctx.Err() == nil; i++ {
		result := s.handshake(ctx, r, clients[i%len(clients)])
		s.done.Add(int64(result.Done))
		for old := s.slowest.Load(); int64(result.Elapsed) > old && !s.slowest.CompareAndSwap(old, int64(result.Elapsed)); {
			old = s.slowest.Load()
		}
		pause(ctx, callerInterval-result.Elapsed)
	}
}

// handshake makes one, and judges its failure.
func (s *site) handshake(ctx context.Context, r *rig, client proxytest.Client) proxytest.Result {
	if s.target != nil {
		s.target.mu.RLock()
		defer s.target.mu.RUnlock()
	}
	result := client.Handshakes(ctx, 1, 1)
	if result.Failed == 0 {
		return result
	}
	failure := result.First
	if s.target != nil && s.target.damaged {
		err := r.wantDegraded(context.WithoutCancel(ctx))
		if err == nil {
			s.excused.Add(1)
			return result
		}
		failure = fmt.Errorf("%w, and then %w", failure, err)
	}
	s.firstFailure.CompareAndSwap(nil, &failure)
	s.failed.Add(1)
	return result
}

// ended counts the handshakes that went as they should.
func (s *site) ended() int64 { return s.done.Load() + s.excused.Load() }

// crashed matches what nginx and HAProxy log when a worker dies. Their masters
// would replace it, and an idle worker's death fails no handshake.
var crashed = regexp.MustCompile(`.*(exited on signal|exited with code [1-9]).*`)

// trouble reports a failed handshake or a crash.
func (s *site) trouble() error {
	if first := s.firstFailure.Load(); first != nil {
		return fmt.Errorf("%s: a handshake failed: %w", s, *first)
	}
	if line := crashed.FindString(s.proxy.Log()); line != "" {
		return fmt.Errorf("%s: a worker crashed: %s", s, line)
	}
	return nil
}
