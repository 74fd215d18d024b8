package proxytest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/configs/proxies"
)

// The values that snippets use as examples, and that are replaced before use.
// Each program's port, user and worker count are in its complete function.
const (
	exampleIdentity = "/etc/ssl/www" // .crt and .key
	exampleRoot     = "/var/www/html"
	exampleLib      = "/usr/local/lib"
	exampleSocket   = "/run/p11accel/p11accel.sock"
	exampleJail     = "/var/lib/haproxy"
	exampleBackend  = "127.0.0.1:8080"
)

// WorkerUser is who a proxy's workers run as when root starts it.
const WorkerUser = "nobody"

// Page is the content of /index.html on every proxy.
const Page = "served over TLS\n"

// OpenSSLConf returns an openssl.cnf snippet with its example paths replaced by
// the folder that holds engines-3 and ossl-modules, and the daemon's socket.
func OpenSSLConf(snippet, lib, socket string) (string, error) {
	text, err := proxies.Files.ReadFile(snippet)
	return strings.NewReplacer(exampleLib, lib, exampleSocket, socket).Replace(string(text)), err
}

// build fills the proxy's folder and writes its configuration.
func (p *Proxy) build(o Options) error {
	s := site{dir: p.Dir, log: p.log, workers: cmp.Or(o.Workers, 1)}
	if p.Addr = o.Addr; p.Addr == "" {
		if err := p.reservePort(); err != nil {
			return err
		}
	}
	s.addr = p.Addr
	if os.Geteuid() == 0 {
		account, err := user.Lookup(WorkerUser)
		if err != nil {
			return err
		}
		group, err := user.LookupGroupId(account.Gid)
		if err != nil {
			return err
		}
		s.user, s.group = account.Username, group.Name
	}
	snippet, err := proxies.Files.ReadFile(o.Snippet)
	if err != nil {
		return err
	}
	backend, err := p.serveBackend()
	if err != nil {
		return err
	}
	config := p.program.complete(edit(string(snippet), o.Edit), s)
	config = strings.NewReplacer(exampleIdentity, filepath.Join(p.Dir, "www"), exampleRoot, p.root(), exampleLib, o.Lib,
		exampleSocket, o.Socket, exampleJail, o.Jail, exampleBackend, backend).Replace(config)
	return errors.Join(
		os.Chmod(p.Dir, 0o755),
		os.Mkdir(p.root(), 0o755),
		os.Chmod(p.root(), 0o755),
		p.Publish("index.html", []byte(Page)),
		p.SetIdentity(o.Identity),
		os.WriteFile(p.ConfigFile, []byte(config), 0o644),
	)
}

func edit(text string, change func(string) string) string {
	if change == nil {
		return text
	}
	return change(text)
}

// environment leaves out the caller's own OpenSSL and p11accel settings.
func (p *Proxy) environment(o Options) ([]string, error) {
	var conf string
	if o.OpenSSLConf != "" {
		var err error
		if conf, err = OpenSSLConf(o.OpenSSLConf, o.Lib, o.Socket); err != nil {
			return nil, err
		}
	}
	path := filepath.Join(p.Dir, "openssl.cnf")
	env := []string{
		"PATH=" + os.Getenv("PATH"),
		"OPENSSL_CONF=" + path,
		"OPENSSL_ENGINES=" + filepath.Join(o.Lib, "engines-3"),
		"P11ACCEL_SOCKET=" + o.Socket,
	}
	return append(env, o.Env...), os.WriteFile(path, []byte(edit(conf, o.EditOpenSSLConf)), 0o644)
}

// reservePort binds a free port and never listens on it. The proxy can bind it
// too, but the kernel offers it to no one else, so parallel tests cannot collide.
func (p *Proxy) reservePort() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	p.resources = append(p.resources, os.NewFile(uintptr(fd), "reserved port"))
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}),
	); err != nil {
		return err
	}
	bound, err := unix.Getsockname(fd)
	if err != nil {
		return err
	}
	p.Addr = fmt.Sprintf("127.0.0.1:%d", bound.(*unix.SockaddrInet4).Port)
	return nil
}

// serveBackend starts the plain HTTP server behind HAProxy and stunnel.
func (p *Proxy) serveBackend() (addr string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, err := os.ReadFile(filepath.Join(p.root(), filepath.Base(r.URL.Path)))
		if err != nil {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(content)
	})}
	go func() { _ = server.Serve(listener) }()
	p.resources = append(p.resources, server)
	return listener.Addr().String(), nil
}

func (p *Proxy) root() string { return filepath.Join(p.Dir, "html") }

// Publish makes content available at /name.
func (p *Proxy) Publish(name string, content []byte) error {
	path := filepath.Join(p.root(), name)
	return errors.Join(os.WriteFile(path, content, 0o644), os.Chmod(path, 0o644))
}

// SetIdentity points the proxy's certificate and key at other files, as a
// renewal does. It takes effect at the next [Proxy.Reload].
func (p *Proxy) SetIdentity(id Identity) error {
	for name, target := range map[string]string{"www.crt": id.CertFile, "www.key": id.KeyFile} {
		if target == "" {
			continue
		}
		link := filepath.Join(p.Dir, name)
		if err := errors.Join(os.Symlink(target, link+".new"), os.Rename(link+".new", link)); err != nil {
			return err
		}
	}
	p.trust = append(p.trust, id.Certificate)
	return nil
}
