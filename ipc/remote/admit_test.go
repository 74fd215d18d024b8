package remote

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
)

func TestAFloodOfHandshakesPushesOutOnlyItsOwn(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &lobby{Listener: listener, from: map[netip.Addr]int{}, room: func() int { return 4 }}
	defer l.Close()
	defer l.empty()
	connect := func(from string) (near, far net.Conn) {
		near, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", l.Addr().String())
		if err == nil {
			far, err = l.Accept()
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { near.Close() })
		return near, far
	}
	near, far := connect("127.0.0.2")
	first, _ := connect("127.0.0.3")
	for range 20 {
		connect("127.0.0.3")
	}
	if _, err := first.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || len(l.waiting) != 4 {
		t.Errorf("%d are waiting, and the flood's first got %v", len(l.waiting), err)
	}
	go near.Write(make([]byte, 4*maxHandshakeBytes)) //nolint:errcheck // it is cut off
	if n, _ := io.Copy(io.Discard, far); n < maxHandshakeBytes || n > 2*maxHandshakeBytes {
		t.Errorf("the other host's handshake was read for %d bytes", n)
	}
}
