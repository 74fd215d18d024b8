//go:build system

package packaging

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hosttest"
)

// The system tests install the package on Debian hosts of their own, under a real systemd.

const (
	install        = "apt-get -q install -y --reinstall /mnt/build/dist/p11accel_*.deb"
	installRelease = "apt-get -q install -y /mnt/build/release/build/dist/p11accel_*.deb"

	nginxPort, haproxyPort, apachePort, stunnelPort = 443, 8443, 8444, 8445

	patience = 2 * time.Minute
)

var packages = sync.OnceValues(func() (string, error) { return daemontest.Make("package", "release-package") })

type host struct {
	*hosttest.Host
	*authority
	t *testing.T
}

func boot(t *testing.T) *host {
	t.Parallel()
	checkout, err := daemontest.Root()
	check(t, err)
	check(t, os.MkdirAll(checkout+"/build", 0o755))
	booted, err := hosttest.Boot(t.Context(), map[string]string{"/mnt/build": checkout + "/build"})
	if errors.Is(err, hosttest.ErrNoPrivilege) {
		t.Skip(err)
	}
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(booted.Run("journalctl --no-pager -n 60; tail -n 15 /var/log/nginx/error.log /var/log/apache2/error.log").Stdout)
		}
		check(t, booted.Close())
	})
	_, err = packages()
	check(t, err)
	h := &host{booted, newAuthority(t), t}
	// On a fast machine, the tests restart proxies more often than systemd allows.
	for _, unit := range []string{"nginx", "haproxy", "apache2", "stunnel4"} {
		h.write("/run/systemd/system/"+unit+".service.d/often.conf", "[Unit]\nStartLimitIntervalSec=0\n")
	}
	h.sh("systemctl daemon-reload")
	return h
}

// sh runs a script that must succeed, and returns all that it printed.
func (h *host) sh(script string) string {
	h.t.Helper()
	r := h.Run(script)
	check(h.t, r.Err)
	return r.Stdout + r.Stderr
}

// refused runs a script that must exit with 1, saying these things.
func (h *host) refused(script string, wanted ...string) {
	h.t.Helper()
	r := h.Run(script)
	if r.Code != 1 {
		h.t.Fatalf("%s: exit code %d, want 1\n%s%s", script, r.Code, r.Stdout, r.Stderr)
	}
	mustHold(h.t, r.Stdout+r.Stderr, wanted...)
}

func (h *host) write(path, text string) {
	h.t.Helper()
	check(h.t, os.MkdirAll(h.Path(filepath.Dir(path)), 0o755))
	check(h.t, os.WriteFile(h.Path(path), []byte(text), 0o644))
}

func (h *host) append(path, text string) {
	h.t.Helper()
	h.write(path, read(h.t, h.Path(path))+text)
}

// await repeats a try until it works.
func (h *host) await(try func() error) {
	h.t.Helper()
	err := try()
	for deadline := time.Now().Add(patience); err != nil && time.Now().Before(deadline); err = try() {
		time.Sleep(50 * time.Millisecond)
	}
	check(h.t, err)
}

// rsaOperations is the daemon's own count.
func (h *host) rsaOperations() int {
	h.t.Helper()
	fields := strings.Fields("0 " + h.Run("p11accel kstat -p p11accel:0:cpu:rsaprivate").Stdout) // there is no row until the first
	n, err := strconv.Atoi(fields[len(fields)-1])
	check(h.t, err)
	return n
}

// offloads waits for the proxy's old workers to go, and for its handshakes to be signed in the daemon.
func (h *host) offloads(port int, site string) {
	h.t.Helper()
	h.await(func() error {
		before := h.rsaOperations()
		for i := range 4 {
			if _, err := h.handshake(port, site, i); err != nil {
				return err
			}
		}
		if h.rsaOperations() < before+4 {
			return errors.New("handshakes on port " + strconv.Itoa(port) + " are not offloaded")
		}
		return nil
	})
}

func (h *host) serves(site string, ports ...int) {
	h.t.Helper()
	for _, port := range ports {
		h.await(func() error {
			_, err := h.handshake(port, site, 0)
			return err
		})
	}
}

func nginxSite(name, certificate, key string) string {
	return "server {\n\tlisten 443 ssl;\n\tserver_name " + name + ";\n\tssl_certificate " + certificate + ";\n\tssl_certificate_key " + key + ";\n}\n"
}

const haproxyFrontend = "\nfrontend www\n\tbind :8443 ssl crt /etc/haproxy/certs/\n\thttp-request return status 200\n"
