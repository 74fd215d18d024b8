package proxytest

import (
	"crypto/tls"
	"crypto/x509"
	"regexp"
	"strings"
	"testing"
)

func withoutProvider(snippet string) string {
	return regexp.MustCompile(`(?m)^ *ssl-pro.*\n`).ReplaceAllString(snippet, "")
}

func identity(t *testing.T, kind KeyKind) Identity {
	t.Helper()
	id, err := NewIdentity(t.TempDir(), "www", kind)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestEachProgramServes(t *testing.T) {
	id := identity(t, RSA2048)
	for _, snippet := range []string{"nginx-provider.conf", "haproxy-provider.cfg", "apache-provider.conf", "stunnel-provider.conf"} {
		t.Run(snippet, func(t *testing.T) {
			t.Parallel()
			p, err := Start(t.Context(), Options{Snippet: snippet, Identity: id, Edit: withoutProvider})
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = p.Stop() })
			client := p.Client()
			if page, err := client.Get(t.Context(), "/index.html"); string(page) != Page {
				t.Fatalf("got %q, %v\n%s", page, err, p.Log())
			}
			if err := client.Abandon(2, func() error { return nil }); err != nil {
				t.Error(err)
			}
			client.Version = tls.VersionTLS12
			if r := client.Handshakes(t.Context(), 6, 3); r.Done != 6 {
				t.Error(r.Err())
			}
			client.Trust = nil
			if r := client.Handshakes(t.Context(), 2, 1); r.Failed != 2 || r.Err() == nil {
				t.Errorf("an untrusted certificate gave %+v", r)
			}
			if err := p.Stop(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestReloadTakesANewIdentity(t *testing.T) {
	for _, snippet := range []string{"nginx-provider.conf", "haproxy-provider.cfg"} {
		p, err := Start(t.Context(), Options{Snippet: snippet, Identity: identity(t, P256), Edit: withoutProvider})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = p.Stop() })
		renewed := identity(t, P384)
		if err := p.SetIdentity(renewed); err != nil {
			t.Fatal(err)
		}
		if err := p.Reload(t.Context()); err != nil {
			t.Fatal(err)
		}
		client := Client{Addr: p.Addr, Trust: []*x509.Certificate{renewed.Certificate}}
		if err := p.await(t.Context(), func() bool {
			return len(p.Workers()) == 1 && client.Handshakes(t.Context(), 1, 1).Done == 1
		}); err != nil {
			t.Error(err)
		}
	}
}

func TestFailedStartShowsTheLog(t *testing.T) {
	_, err := Start(t.Context(), Options{Snippet: "nginx-provider.conf", Identity: identity(t, P256),
		Edit: func(s string) string { return s + "nonsense;" }})
	if err == nil || !strings.Contains(err.Error(), `unknown directive "nonsense"`) {
		t.Errorf("got %v", err)
	}
}
