package proxytest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	serverName = "localhost"
	// patience outlasts a restart of the daemon on a loaded machine.
	patience = 30 * time.Second
)

// A Client makes full TLS handshakes, never resumed ones, and checks each
// signature and certificate. Copy one and change its fields freely.
type Client struct {
	Addr    string
	Trust   []*x509.Certificate
	Version uint16 // such as tls.VersionTLS12; zero for the highest
	Suite   uint16 // a TLS 1.2 suite, which implies that version; zero for any
	// Identity, if set, is offered as a client certificate.
	Identity *Identity
}

// A Result sums up a run of handshakes.
type Result struct {
	Done, Failed int
	First        error // the first failure
	Elapsed      time.Duration
}

// Err is nil if no handshake failed.
func (r Result) Err() error {
	if r.Failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d handshakes failed, the first with: %w", r.Failed, r.Done+r.Failed, r.First)
}

// Rate returns the completed handshakes a second.
func (r Result) Rate() float64 { return float64(r.Done) / r.Elapsed.Seconds() }

func (c Client) config() *tls.Config {
	config := &tls.Config{
		ServerName:             serverName,
		RootCAs:                x509.NewCertPool(),
		MinVersion:             c.Version,
		MaxVersion:             c.Version,
		SessionTicketsDisabled: true,
		// Without a post-quantum share, the client costs less than the server.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
	}
	for _, certificate := range c.Trust {
		config.RootCAs.AddCert(certificate)
	}
	if c.Suite != 0 {
		config.CipherSuites, config.MaxVersion = []uint16{c.Suite}, tls.VersionTLS12
	}
	if c.Identity != nil {
		config.Certificates = []tls.Certificate{c.Identity.TLS()}
	}
	return config
}

// Handshakes makes n handshakes, that many at a time. When ctx ends it starts no
// more and lets those under way finish, so a timed run counts no false failure.
func (c Client) Handshakes(ctx context.Context, n, concurrency int) Result {
	var (
		dialer  = tls.Dialer{NetDialer: &net.Dialer{Timeout: patience}, Config: c.config()}
		started atomic.Int64
		callers sync.WaitGroup
		mu      sync.Mutex
		result  Result
	)
	begin := time.Now()
	for range concurrency {
		callers.Go(func() {
			for ctx.Err() == nil && started.Add(1) <= int64(n) {
				conn, err := dialer.Dial("tcp", c.Addr)
				if err == nil {
					_ = conn.Close()
				}
				mu.Lock()
				if err == nil {
					result.Done++
				} else if result.Failed++; result.First == nil {
					result.First = err
				}
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	result.Elapsed = time.Since(begin)
	return result
}

// Get fetches a path, such as "/index.html", over a new connection.
func (c Client) Get(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+c.Addr+path, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: c.config(), DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}

// Abandon sends n ClientHellos, waits for the function to return, and then resets
// the connections without having read an answer.
func (c Client) Abandon(n int, wait func() error) error {
	config := c.config()
	for range n {
		conn, err := net.DialTimeout("tcp", c.Addr, patience)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := conn.(*net.TCPConn).SetLinger(0); err != nil {
			return err
		}
		if err := tls.Client(deaf{conn}, config).Handshake(); !errors.Is(err, errDeaf) {
			return fmt.Errorf("sending a ClientHello: %w", err)
		}
	}
	return wait()
}

var errDeaf = errors.New("not listening")

// A deaf connection stops a handshake at its first read.
type deaf struct{ net.Conn }

func (deaf) Read([]byte) (int, error) { return 0, errDeaf }
