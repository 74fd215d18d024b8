//go:build system

package packaging

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
)

// Pebble takes every challenge as met, and so looks no name up.
const startPebble = `cd /etc/pebble
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem
	systemd-run --unit pebble -E PEBBLE_VA_ALWAYS_VALID=1 -E PEBBLE_VA_NOSLEEP=1 -E PEBBLE_WFE_NONCEREJECT=0 pebble -config /etc/pebble/pebble.json`

const (
	pebbleConfig = `{"pebble": {"listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000",
		"certificate": "/etc/pebble/cert.pem", "privateKey": "/etc/pebble/key.pem", "httpPort": 80, "tlsPort": 443}}`
	certbot = "REQUESTS_CA_BUNDLE=/etc/pebble/cert.pem certbot --non-interactive "
	lego    = "LEGO_CA_CERTIFICATES=/etc/pebble/cert.pem lego --server https://localhost:14000/dir --path /etc/lego --accept-tos " +
		"--email admin@example.test --http --http.webroot /var/www/html --domains c.test "
)

func (h *host) startPebble() {
	h.write("/etc/pebble/pebble.json", pebbleConfig)
	h.sh(startPebble)
	h.await(func() error {
		r := h.Run("curl -fsS --cacert /etc/pebble/cert.pem https://localhost:15000/roots/0")
		h.roots.AppendCertsFromPEM([]byte(r.Stdout))
		return r.Err
	})
}

// servesNewest waits until the site has the certificate that is now in the file.
func (h *host) servesNewest(port int, site, file string) *x509.Certificate {
	h.t.Helper()
	block, _ := pem.Decode([]byte(h.sh("cat " + file)))
	newest, err := x509.ParseCertificate(block.Bytes)
	check(h.t, err)
	h.await(func() error {
		served, err := h.handshake(port, site, 0)
		if err == nil && !served.Equal(newest) {
			err = fmt.Errorf("port %d does not serve %s", port, file)
		}
		return err
	})
	return newest
}

// Three commands take each proxy from the package to holding no key, and renewals then fail no handshake.
func TestSystemThreeCommandsAndRenewal(t *testing.T) {
	const sites = 200
	h := boot(t)
	h.startPebble()
	renewed := []string{"a.test", "b.test"}
	live := func(site, file string) string { return "/etc/letsencrypt/live/" + site + "/" + file }
	var keys traces
	for i, site := range renewed {
		h.sh(certbot + "certonly --server https://localhost:14000/dir --agree-tos --register-unsafely-without-email --webroot -w /var/www/html " +
			"--key-type " + []string{"rsa", "ecdsa"}[i] + " -d " + site)
		h.write("/etc/nginx/conf.d/"+site+".conf", nginxSite(site, live(site, "fullchain.pem"), live(site, "privkey.pem")))
		h.write("/etc/haproxy/certs/"+site+".pem", h.sh("cat "+live(site, "fullchain.pem")+" "+live(site, "privkey.pem")))
		h.addTraces(&keys, site, h.sh("cat "+live(site, "privkey.pem")))
	}
	h.sh(lego + "run")
	h.write("/etc/nginx/conf.d/c.test.conf", nginxSite("c.test", "/etc/lego/certificates/c.test.crt", "/etc/lego/certificates/c.test.key"))
	h.addTraces(&keys, "c.test", h.sh("cat /etc/lego/certificates/c.test.key"))
	names := renewed
	for len(names) < sites {
		site, newKey := fmt.Sprintf("site%d.test", len(names)), newP256
		if len(names)%50 == 2 {
			newKey = newRSA
		}
		certificate, key := h.issue(t, site, newKey(t))
		h.write("/etc/haproxy/certs/"+site+".pem", certificate+key)
		h.addTraces(&keys, site, key)
		names = append(names, site)
	}
	certificate, key := h.issue(t, www, newRSA(t))
	h.write("/etc/ssl/www.crt", certificate)
	h.write("/etc/ssl/private/www.key", key)
	h.write("/etc/nginx/conf.d/www.conf", nginxSite(www, "/etc/ssl/www.crt", "/etc/ssl/private/www.key"))
	h.addTraces(&keys, www, key)
	h.append("/etc/haproxy/haproxy.cfg", haproxyFrontend)
	h.sh("systemctl start nginx haproxy")
	both := []int{nginxPort, haproxyPort}
	h.serves("a.test", both...)
	// The search finds keys where they are.
	if nginx, haproxy := len(h.keysIn("nginx", &keys)), len(h.keysIn("haproxy", &keys)); nginx != 4 || haproxy != sites {
		t.Fatalf("found %d keys in nginx and %d in HAProxy", nginx, haproxy)
	}

	h.underLoad(both, renewed, func() {
		h.sh(install + "; p11accel setup nginx; p11accel key adopt /etc/nginx/nginx.conf --backup /root/originals")
		h.sh("p11accel setup haproxy; p11accel key adopt /etc/haproxy/haproxy.cfg --backup /root/originals")
	})
	h.sh("nginx -t; haproxy -c -f /etc/haproxy/haproxy.cfg")
	mustHold(t, h.sh("p11accel doctor /etc/nginx/nginx.conf /etc/haproxy/haproxy.cfg"), "0 failures")
	for i, site := range names {
		_, err := h.handshake(haproxyPort, site, i)
		check(t, err)
	}
	h.serves(www, nginxPort)
	h.holdsNone("nginx", &keys)
	h.holdsNone("haproxy", &keys)

	old := h.servesNewest(nginxPort, "a.test", live("a.test", "cert.pem"))
	h.underLoad(both, renewed, func() {
		h.sh(certbot + "renew --force-renewal --no-random-sleep-on-renew")
		for _, site := range renewed {
			for _, port := range both {
				if h.servesNewest(port, site, live(site, "cert.pem")).Equal(old) {
					t.Errorf("%s was not renewed", site)
				}
			}
			h.addTraces(&keys, "the renewed "+site, h.sh("cat "+live(site, "privkey.pem")))
		}
	})
	old = h.servesNewest(nginxPort, "c.test", "/etc/lego/certificates/c.test.crt")
	h.underLoad([]int{nginxPort}, []string{"c.test"}, func() {
		h.sh(lego + "renew --days 9999 --no-random-sleep --renew-hook /usr/share/p11accel/hooks/lego")
		if h.servesNewest(nginxPort, "c.test", "/etc/lego/certificates/c.test.crt").Equal(old) {
			t.Error("c.test was not renewed")
		}
		h.addTraces(&keys, "the renewed c.test", h.sh("cat /etc/lego/certificates/c.test.key"))
	})
	h.holdsNone("nginx", &keys)
	h.holdsNone("haproxy", &keys)
	if left := h.Run("grep -rl 'PRIVATE KEY' /etc/haproxy /etc/nginx /etc/ssl/private/www.key").Stdout; left != "" {
		t.Errorf("these still hold a key: %v", strings.Fields(left))
	}

	h.refused("p11accel setup haproxy --undo", "and 197 more", "--backup")
	// Nothing that the package leaves behind fails a renewal.
	mustHold(t, h.sh("apt-get -q remove -y p11accel"), "nginx and haproxy will not start or reload")
	mustLack(t, h.sh(certbot+"renew --force-renewal --no-random-sleep-on-renew --cert-name b.test"), "error")
}
