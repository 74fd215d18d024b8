package mtls

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
)

var protocols = []string{"h2"}

// A Peer is the other end of a connection, as a handshake proved it.
type Peer struct {
	Names []string
	// Expires is when the first certificate in its chain does.
	Expires time.Time

	certificates []*x509.Certificate
	usage        x509.ExtKeyUsage
	checkedBy    *Credentials
}

// Recheck says why a peer would no longer pass a handshake with c. Its work is
// slight unless c is new or the peer has expired. One goroutine calls it at a time.
func (p *Peer) Recheck(c *Credentials, now time.Time) error {
	if p.checkedBy == c && !now.After(p.Expires) {
		return nil
	}
	again, err := c.verify(p.certificates, p.usage, now)
	if err == nil {
		p.checkedBy, p.Expires = c, again.Expires
	}
	return err
}

func (c *Credentials) verify(certificates []*x509.Certificate, usage x509.ExtKeyUsage, now time.Time) (*Peer, error) {
	what := "the server's certificate"
	if usage == x509.ExtKeyUsageClientAuth {
		what = "the client's certificate"
	}
	options := x509.VerifyOptions{Roots: c.roots, Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, cert := range certificates[1:] {
		options.Intermediates.AddCert(cert)
	}
	chains, err := certificates[0].Verify(options)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case err == nil:
		return newPeer(c, certificates, chains, usage), nil
	case isInvalid && invalid.Reason == x509.Expired:
		if invalid.Cert != certificates[0] {
			what = "the CA of " + what
		}
		return nil, cmp.Or(validAt(invalid.Cert, now, what), Errorf(control.FaultExpiry, "%s: %w", what, err))
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return nil, Errorf(control.FaultCA, "%s is not issued for that side of TLS: see its extended key usage", what)
	}
	return nil, Errorf(control.FaultCA, "%s, issued by %.100q, is not from a CA in %s (%w): give both hosts the same CA",
		what, certificates[0].Issuer, c.files.CA, err)
}

func newPeer(c *Credentials, certificates []*x509.Certificate, chains [][]*x509.Certificate, usage x509.ExtKeyUsage) *Peer {
	p := &Peer{Names: Names(certificates[0]), certificates: certificates, usage: usage, checkedBy: c}
	for _, chain := range chains {
		first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(p.Expires) {
			p.Expires = first.NotAfter
		}
	}
	return p
}

// Accept is the server's handshake. The caller sets raw's deadline.
func (c *Credentials) Accept(raw net.Conn) (net.Conn, *Peer, error) {
	conn := tls.Server(raw, &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: protocols, Certificates: []tls.Certificate{c.own},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: c.roots,
		SessionTicketsDisabled: true, // so that each connection is checked against today's CAs
	})
	if err := conn.Handshake(); err != nil {
		if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			_, cause := c.verify(refused.UnverifiedCertificates, x509.ExtKeyUsageClientAuth, time.Now())
			err = cmp.Or(cause, err)
		}
		return nil, nil, err
	}
	state := conn.ConnectionState()
	return conn, newPeer(c, state.PeerCertificates, state.VerifiedChains, x509.ExtKeyUsageClientAuth), nil
}

// Dial connects to an address, and returns once the server has accepted this host's certificate.
// The server's must be for name: a DNS name, an IP address or a URI. Each error is an [*Error].
func (c *Credentials) Dial(ctx context.Context, address, name string) (_ net.Conn, server *Peer, err error) {
	if err := c.Valid(time.Now()); err != nil {
		return nil, nil, err
	}
	if len(Names(c.own.Leaf)) == 0 {
		return nil, nil, Errorf(control.FaultNotListed, "%s has no DNS or URI name for a server to list, and its common name does not count: issue it with one", c.files.Certificate)
	}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, nil, Errorf(control.FaultRoute, "%w: check that the server runs, its remote.listen, and any firewall between", err)
	}
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: protocols,
		// Offered whatever CAs the server names, so that its alert says what is wrong.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.own, nil },
		InsecureSkipVerify:   true, // VerifyConnection does it, and takes URI names too
		VerifyConnection: func(state tls.ConnectionState) (err error) {
			if server, err = c.verify(state.PeerCertificates, x509.ExtKeyUsageServerAuth, time.Now()); err != nil {
				return err
			}
			return checkName(state.PeerCertificates[0], name)
		},
	}
	if !isURI(name) {
		config.ServerName = name
	}
	conn := &greeted{Conn: tls.Client(Direct(raw.(*net.TCPConn)), config)}
	conn.reader = bufio.NewReaderSize(conn.Conn, 16)
	interrupt := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Unix(1, 0)) })
	// In TLS 1.3 a refusal comes only after the handshake, in place of the server's first bytes.
	if _, err = conn.reader.Peek(1); !interrupt() && err == nil {
		err = context.DeadlineExceeded
	}
	if err != nil {
		raw.Close()
		return nil, nil, c.explain(err)
	}
	return conn, server, nil
}

// A greeted connection has had its first bytes looked at.
type greeted struct {
	net.Conn
	reader *bufio.Reader
}

func (g *greeted) Read(p []byte) (int, error) { return g.reader.Read(p) }

func isURI(name string) bool { return strings.Contains(name, "://") }

func checkName(cert *x509.Certificate, name string) error {
	names := Names(cert)
	if isURI(name) && slices.Contains(names, name) || !isURI(name) && cert.VerifyHostname(name) == nil {
		return nil
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return Errorf(control.FaultName, "the server's certificate is for %.200s, and not for the name %s: issue it for that name, or set server_name",
		cmp.Or(strings.Join(names, ", "), "no name"), name)
}

// explain names the fault behind a handshake that the client began.
func (c *Credentials) explain(err error) error {
	if FaultOf(err) != "" {
		return err
	}
	own := c.files.Certificate
	// crypto/tls gives no type to an alert that it receives.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		switch text := strings.TrimPrefix(alert.Err.Error(), "tls: "); {
		case strings.Contains(text, "expired"):
			return Errorf(control.FaultClock, "the server finds %s or its CA out of date, though by this host's clock it is not: check both hosts' clocks, and the server's client_ca", own)
		case strings.Contains(text, "certificate"):
			return Errorf(control.FaultCA, "the server does not accept %s (%s): it must come from a CA in the server's client_ca, and allow client authentication", own, text)
		}
		return Errorf(control.FaultProtocol, "the server refused the handshake (%w): check that this is the port of its remote.listen", alert.Err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok || strings.HasPrefix(err.Error(), "tls: ") {
		return Errorf(control.FaultProtocol, "it does not speak TLS 1.3 (%w): check that this is the port of the server's remote.listen", err)
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return Errorf(control.FaultRoute, "it took the connection, and is silent: check that the server runs, and any firewall or balancer between")
	}
	return Errorf(control.FaultNotServing, "it closed the connection (%w): it may be stopping or full, or be a balancer with no server; see its log", err)
}
