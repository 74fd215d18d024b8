//go:build system

package packaging

import (
	"crypto/tls"
	"fmt"
	"sync"
	"testing"
	"time"
)

const (
	www = "www.test"
	// snapshot prints every file of /etc, less the backups that the account tools keep.
	snapshot = `find /etc /var/lib/haproxy /var/lib/stunnel4 ! -name '*-' ! -type l -printf '%p %U:%G %m\n' | sort
		find /etc -type f ! -name '*-' -exec md5sum {} + | sort -k2; ls -d /var/lib/p11accel*`
	// bystanders use OpenSSL with keys of their own, and must see no difference.
	bystanders = `exec 2>&1; cd /tmp
		openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x -keyout own.key -out own.crt 2>/dev/null
		echo hello | openssl dgst -sign own.key | wc -c
		setpriv --reuid nobody --regid nogroup --clear-groups python3 -c 'import hashlib, ssl; ssl.create_default_context(); print(hashlib.sha256().name)'
		openssl verify -CAfile own.crt own.crt`
)

var proxies = []struct {
	name string
	port int
}{{"nginx", nginxPort}, {"haproxy", haproxyPort}, {"apache", apachePort}, {"stunnel", stunnelPort}}

// serveEverywhere has all four proxies serve one site from files of their own, and installs the package.
func (h *host) serveEverywhere() {
	certificate, key := h.issue(h.t, www, newRSA(h.t))
	h.write("/etc/ssl/www.crt", certificate)
	h.write("/etc/ssl/www.key", key)
	for _, path := range []string{"/etc/nginx/www.key", "/etc/apache2/www.key", "/etc/stunnel/www.key"} {
		h.write(path, key)
	}
	h.write("/etc/nginx/conf.d/www.conf", nginxSite(www, "/etc/ssl/www.crt", "/etc/nginx/www.key"))
	h.write("/etc/haproxy/certs/www.pem", certificate+key)
	h.append("/etc/haproxy/haproxy.cfg", haproxyFrontend)
	h.write("/etc/apache2/ports.conf", "Listen 8444\nServerName www.test\n")
	h.write("/etc/apache2/sites-enabled/www.conf",
		"<VirtualHost *:8444>\nSSLEngine on\nSSLCertificateFile /etc/ssl/www.crt\nSSLCertificateKeyFile /etc/apache2/www.key\n</VirtualHost>\n")
	// One tunnel is in a chroot, and the other is not.
	tunnel := "setuid = stunnel4\nsetgid = stunnel4\n%s\n[www]\naccept = %d\nconnect = 127.0.0.1:80\ncert = /etc/ssl/www.crt\nkey = /etc/stunnel/www.key\n"
	h.write("/etc/stunnel/open.conf", fmt.Sprintf(tunnel, "pid = /run/stunnel4/open.pid", stunnelPort))
	h.write("/etc/stunnel/jailed.conf", fmt.Sprintf(tunnel, "chroot = /var/lib/stunnel4\npid = /jailed.pid", stunnelPort+1))
	h.sh("a2enmod ssl; systemctl start nginx haproxy apache2 stunnel4")
	h.serves(www, nginxPort, haproxyPort, apachePort, stunnelPort, stunnelPort+1)
	mustHold(h.t, h.sh(install), "p11accel setup nginx")
}

func (h *host) unchanged(before, what string) {
	h.t.Helper()
	h.write("/tmp/before", before)
	h.write("/tmp/after", h.sh(snapshot))
	if r := h.Run("diff /tmp/before /tmp/after"); r.Err != nil {
		h.t.Fatalf("%s changed the host:\n%s", what, r.Stdout)
	}
}

func TestSystemSetupAndUndo(t *testing.T) {
	h := boot(t)
	h.serveEverywhere()
	original, plainly := h.sh(snapshot), h.sh(bystanders)

	mustHold(t, h.sh("setpriv --reuid nobody --regid nogroup --clear-groups p11accel setup haproxy --dry-run"),
		"Edit /etc/ssl/openssl.cnf", "+ programs = haproxy", "ssl-mode-async", "ListenStream=/var/lib/haproxy/run/p11accel/p11accel.sock")
	h.refused("setpriv --reuid nobody --regid nogroup --clear-groups p11accel setup nginx", "as root")
	mustHold(t, h.sh("p11accel setup nginx --undo"), "nothing to undo")
	h.unchanged(original, "a dry run")

	h.write("/etc/nginx/conf.d/broken.conf", "nonsense;\n")
	h.refused("p11accel setup nginx", `unknown directive "nonsense"`, "put back", "fails without these changes too")
	h.sh("rm /etc/nginx/conf.d/broken.conf")
	h.unchanged(original, "a setup that failed its test")

	// This one passes the test, and then does not start.
	h.write("/etc/systemd/system/apache2.service.d/fussy.conf", "[Service]\nExecStartPre=/bin/sh -c '! grep -q p11accel /etc/ssl/openssl.cnf'\n")
	h.refused("systemctl daemon-reload; p11accel setup apache", "systemctl restart", "put back")
	h.sh("rm -r /etc/systemd/system/apache2.service.d; systemctl daemon-reload")
	h.unchanged(original, "a setup that failed its restart")
	h.serves(www, apachePort)

	h.underLoad([]int{nginxPort, haproxyPort}, []string{www}, func() { h.sh("p11accel setup nginx; p11accel setup haproxy") })
	h.sh("p11accel setup apache; p11accel setup stunnel")
	const runs = "systemctl show -p InvocationID apache2 stunnel4 p11accel; cat /run/nginx.pid"
	set, running := h.sh(snapshot), h.sh(runs)
	for _, p := range proxies {
		h.offloads(p.port, www)
		mustHold(t, h.sh("p11accel setup "+p.name), "already set up")
	}
	h.offloads(stunnelPort+1, www)
	h.unchanged(set, "a second setup")
	mustHold(t, h.sh(runs), running)
	mustHold(t, h.sh("p11accel doctor /etc/nginx/nginx.conf /etc/haproxy/haproxy.cfg /etc/apache2/apache2.conf /etc/stunnel/*.conf"), "0 failures")

	// Other programs are not offloaded, and neither they nor the proxies need the daemon for keys of their own.
	before := h.rsaOperations()
	if got := h.sh(bystanders); got != plainly || h.rsaOperations() != before {
		t.Errorf("other programs were offloaded, or printed %q", got)
	}
	h.sh("systemctl stop p11accel.socket; systemctl restart nginx haproxy apache2 stunnel4")
	if got := h.sh(bystanders); got != plainly {
		t.Errorf("without the daemon, other programs printed %q", got)
	}
	h.serves(www, nginxPort, haproxyPort, apachePort, stunnelPort, stunnelPort+1)
	h.sh("systemctl start p11accel.socket")
	h.offloads(haproxyPort, www)

	// Each proxy takes a reference file, also in a test from a plain shell, and is then not left stranded.
	h.sh(`p11accel key import www /etc/ssl/www.key --allow-user www-data --allow-user haproxy --allow-user stunnel4
		p11accel key ref www | tee /etc/{nginx,apache2,stunnel}/www.key | cat /etc/ssl/www.crt - >/etc/haproxy/certs/www.pem
		nginx -t; haproxy -c -f /etc/haproxy/haproxy.cfg; apachectl configtest
		systemctl reload nginx haproxy apache2; systemctl restart stunnel4`)
	for _, p := range proxies {
		h.offloads(p.port, www)
		h.refused("p11accel setup "+p.name+" --undo", "nothing was changed", "/www.")
	}
	h.offloads(stunnelPort+1, www)
	h.sh("tee /etc/{nginx,apache2,stunnel}/www.key </etc/ssl/www.key | cat /etc/ssl/www.crt - >/etc/haproxy/certs/www.pem")

	// Undoing one proxy leaves the others, one of which has the same user, and leaves the operator's edits.
	h.sh(`sed -i 's/^\tssl-mode-async/&\n\ttune.ssl.cachesize 999/' /etc/haproxy/haproxy.cfg; echo '# mine' >>/etc/ssl/openssl.cnf`)
	h.underLoad([]int{nginxPort, haproxyPort}, []string{www}, func() { h.sh("p11accel setup nginx --undo; p11accel setup haproxy --undo") })
	h.sh("systemctl restart apache2")
	h.offloads(apachePort, www)
	h.offloads(stunnelPort+1, www)
	h.sh(`p11accel setup apache --undo; p11accel setup stunnel --undo
		grep -x '	tune.ssl.cachesize 999' /etc/haproxy/haproxy.cfg; grep -x '# mine' /etc/ssl/openssl.cnf
		sed -i '/cachesize 999/d; /^# mine$/d' /etc/haproxy/haproxy.cfg /etc/ssl/openssl.cnf`)
	h.unchanged(original, "setup with its undo")
	h.serves(www, nginxPort, haproxyPort, apachePort, stunnelPort, stunnelPort+1)
}

func TestSystemHAProxyFillsItsMaxconnWithoutAChroot(t *testing.T) {
	const maxconn = 150
	h := boot(t)
	certificate, key := h.issue(t, www, newRSA(t))
	h.write("/etc/haproxy/certs/www.pem", certificate+key)
	// Each connection takes two of HAProxy's own descriptors.
	h.write("/etc/haproxy/haproxy.cfg", fmt.Sprintf(`global
  user haproxy
  group haproxy
  maxconn %d
listen www
  timeout client 5m
  timeout server 5m
  timeout connect 5m
  bind :8443 ssl crt /etc/haproxy/certs/
  server nginx 127.0.0.1:80
`, maxconn))
	h.sh("systemctl start nginx haproxy;" + install)
	mustHold(t, h.sh("p11accel setup haproxy"), "group p11accel", "maxpipes")
	h.offloads(haproxyPort, www)

	before := h.rsaOperations()
	var clients sync.WaitGroup
	for range maxconn {
		clients.Go(func() {
			conn, err := h.Dial(haproxyPort)
			if err == nil {
				t.Cleanup(func() { conn.Close() }) // so all are open at once
				_ = conn.SetDeadline(time.Now().Add(patience))
				client := tls.Client(conn, &tls.Config{ServerName: www, RootCAs: h.roots})
				if _, err = client.Write([]byte("HEAD / HTTP/1.1\r\nHost: www\r\n\r\n")); err == nil {
					_, err = client.Read(make([]byte, 1))
				}
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	if rise := h.rsaOperations() - before; rise != maxconn {
		t.Errorf("%d handshakes made %d operations", maxconn, rise)
	}
}
