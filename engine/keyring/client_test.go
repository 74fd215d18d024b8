package keyring

import (
	"strings"
	"testing"
	"time"
)

func TestClientsAreAllowedOnlyByName(t *testing.T) {
	for _, c := range []struct {
		pattern         string
		allowed, denied []string
	}{
		{"Edge.Example.net", []string{"edge.example.net", "EDGE.example.NET"}, []string{"a.edge.example.net", "*.example.net", "edge.example.net.evil", "https://edge.example.net"}},
		{"key.example.net", nil, []string{"\u212aey.example.net"}},
		{"*.example.net", []string{"a.example.net"}, []string{"example.net", ".example.net", "a.b.example.net", "aexample.net", "spiffe://a.example.net"}},
		{"spiffe://Example.net/ns/edge/*", []string{"spiffe://example.net/ns/edge/a", "SPIFFE://example.net/ns/edge/sa/b"},
			[]string{"spiffe://example.net/ns/edge", "spiffe://example.net/ns/edge/", "spiffe://example.net/ns/edge2/a", "spiffe://example.net/NS/edge/a", "spiffe://example.net/ns/edge/../x"}},
		{"spiffe://example.net/*", []string{"spiffe://example.net/a"}, []string{"spiffe://example.net.evil/a"}},
		{"urn:uuid:AB-1", []string{"urn:uuid:AB-1"}, []string{"urn:uuid:ab-1"}},
	} {
		pattern, err := ParseClientPattern(c.pattern)
		if err != nil {
			t.Fatal(err)
		}
		rules := Rules{Allow: &Allow{Clients: []ClientPattern{pattern}}}
		for _, name := range c.allowed {
			if !rules.permits(Client("other.test", name)) {
				t.Errorf("%s denies %s", c.pattern, name)
			}
		}
		for _, name := range c.denied {
			if rules.permits(Client(name)) {
				t.Errorf("%s allows %s", c.pattern, name)
			}
		}
		if rules.permits(User(1000)) || rules.permits(Client()) {
			t.Errorf("%s allows a user, or a client with no name", c.pattern)
		}
	}
	edge := Client("edge.example.net")
	if new(Rules).permits(edge) || (&Rules{Allow: &Allow{Users: []uint32{edge.UID()}}}).permits(edge) || edge.Admin() || edge.Sees(Daemon()) {
		t.Error("a client has the rights of a user")
	}
	if Client("a", "B").Account() != Client("b", "a", "a").Account() || Client("a,b").Account() == Client("a", "b").Account() {
		t.Error("an account does not follow the set of names")
	}
}

func TestBadClientPatternsAreRefused(t *testing.T) {
	for _, text := range []string{"", "*", "*.", "a.*.net", "edge*.net", "a..b", "edge.net.", "edge.net:9612", "10.0.0.1", "a b", "a,b", "é.net", "spiffe://*/a", "spiffe://a/b*", "spiffe:/*", "://a"} {
		if _, err := ParseClientPattern(text); err == nil || !strings.Contains(err.Error(), "cannot name a client") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestRates(t *testing.T) {
	for text, want := range map[string]string{"500/s": "500/s", "1_000 / Min": "1000/m", "3/day": "3/d", "None": "", "": ""} {
		if r, err := ParseRate(text); err != nil || r.String() != want {
			t.Errorf("%q is %q, %v", text, r, err)
		}
	}
	for _, text := range []string{"500", "0/s", "-1/s", "1.5/s", "5/ms", "/s", "9999999999/s", "5/s/s"} {
		if _, err := ParseRate(text); err == nil {
			t.Errorf("%q was taken for a rate", text)
		}
	}

	var a Allowance
	start, taken := time.Unix(1e9, 0), 0
	for i := range 1000 { // clocks that go back and forth over one second
		if a.Take(Rate{10, time.Second}, start.Add(time.Duration(i%2)*time.Second)) {
			taken++
		}
	}
	if taken != 11 {
		t.Errorf("%d were allowed", taken)
	}
}
