//go:build system

package packaging

import (
	"strings"
	"testing"
)

// The release's own way was the ENGINE in nginx, with a named key.
func TestSystemUpgradeRemoveAndPurge(t *testing.T) {
	h := boot(t)
	plainly := h.sh(bystanders)
	const cnf = "md5sum /etc/ssl/openssl.cnf"
	originalCnf := h.sh(cnf)
	certificate, key := h.issue(t, www, newRSA(t))
	h.write("/etc/ssl/www.crt", certificate)
	h.write("/root/www.key", key)
	h.write("/etc/haproxy/certs/www.pem", certificate+key)
	h.append("/etc/haproxy/haproxy.cfg", haproxyFrontend)
	h.write("/etc/nginx/modules-enabled/90-p11accel.conf", "ssl_engine p11accel;\n")
	h.write("/etc/nginx/conf.d/www.conf", nginxSite(www, "/etc/ssl/www.crt", "engine:p11accel:www"))
	h.sh(installRelease + `; usermod -aG p11accel www-data
		p11accel key import www /root/www.key --allow-user www-data; p11accel key generate other --type p256
		echo 'policy: ordered' >>/etc/p11accel/p11accel.yaml; systemctl start nginx haproxy`)
	h.offloads(nginxPort, www)
	const stored = "p11accel key ref www; p11accel key ref other; cat /etc/p11accel/p11accel.yaml; md5sum /var/lib/p11accel/keys/*"
	kept := h.sh(stored)

	h.underLoad([]int{nginxPort}, []string{www}, func() {
		h.sh("dpkg --force-confold -i /mnt/build/dist/p11accel_*.deb")
		h.sh("cmp /mnt/build/bin/p11accel /proc/$(systemctl show --value -p MainPID p11accel)/exe")
		if h.sh(stored) != kept {
			t.Error("the upgrade changed a key or the configuration")
		}
		// The ENGINE goes on working beside the provider, and a reference file can take its key's place.
		h.sh("p11accel setup nginx; p11accel setup haproxy")
		h.offloads(nginxPort, www)
		h.sh(`p11accel key ref www >/etc/nginx/www.key; sed -i 's|engine:p11accel:www|/etc/nginx/www.key|' /etc/nginx/conf.d/www.conf
			nginx -t; rm /etc/nginx/modules-enabled/90-p11accel.conf; systemctl reload nginx`)
	})
	h.sh("systemctl restart nginx; a2enmod ssl; echo 'SSLCryptoDevice p11accel' >/etc/apache2/conf-enabled/engine.conf; apachectl configtest")

	// What the removal says is what happens.
	said := h.sh("apt-get -q remove -y p11accel")
	mustHold(t, said, "nginx uses keys that only p11accel has: /etc/nginx/www.key", "nginx will not start or reload",
		"install the package again", "haproxy will go on working", "the configuration of apache loads p11accel itself")
	h.sh("! systemctl --quiet is-active p11accel.socket p11accel.service p11accel-var-lib-haproxy.socket")
	h.refused("nginx -t", "www.key")
	h.refused("apachectl configtest", "SSLCryptoDevice")
	h.sh("systemctl restart haproxy")
	h.serves(www, haproxyPort)
	if got := h.sh(bystanders); got != plainly {
		t.Errorf("without the package, other programs printed %q", got)
	}

	h.sh(install + "; nginx -t; systemctl restart haproxy")
	h.offloads(nginxPort, www)
	h.offloads(haproxyPort, www)

	mustHold(t, h.sh("apt-get -q purge -y p11accel"), "Keys and state are still in /var/lib/p11accel")
	if left := h.sh("find /etc -path '*p11accel*'; systemctl --failed --no-legend"); strings.TrimSpace(left) != "" || h.sh(cnf) != originalCnf {
		t.Errorf("the purge left openssl.cnf changed, or these:\n%s", left)
	}
	h.sh("systemctl restart haproxy")
	h.serves(www, haproxyPort)

	// Even then the keys come back, and setup puts back what the purge took.
	h.sh(install + "; p11accel setup nginx; p11accel setup haproxy; nginx -t")
	h.offloads(nginxPort, www)
	h.offloads(haproxyPort, www)
}

func TestSystemUnits(t *testing.T) {
	h := boot(t)
	certificate, key := h.issue(t, www, newRSA(t))
	h.write("/root/www.key", key)
	h.append("/etc/haproxy/haproxy.cfg", haproxyFrontend)
	h.write("/etc/haproxy/certs/www.pem", certificate)
	h.sh(install + `; p11accel key import www /root/www.key --allow-user haproxy; p11accel key ref www >>/etc/haproxy/certs/www.pem
		p11accel setup haproxy; systemctl start haproxy`)
	h.offloads(haproxyPort, www)

	const sandboxed = `pid=$(systemctl show --value -p MainPID p11accel)
		grep -E '^(Uid|CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/$pid/status; grep 'core file' /proc/$pid/limits | tr -s ' '
		stat -c '%n %U %a' /var/lib/p11accel /run/p11accel{,/p11accel.sock,/p11accel.sock.start}
		for place in /etc /usr /var/lib/haproxy /var/lib/p11accel /run/p11accel/p11accel.sock.start; do
			if nsenter -t $pid -m test -w $place; then echo "writes $place"; fi
		done
		echo "home: $(nsenter -t $pid -m ls /root | wc -l)"`
	sandbox := h.sh(sandboxed)
	mustHold(t, sandbox, "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "core file size 0 0",
		"/var/lib/p11accel p11accel 700\n", "/run/p11accel root 755\n", "/run/p11accel/p11accel.sock p11accel 660\n",
		"\nwrites /var/lib/p11accel\nwrites /run/p11accel/p11accel.sock.start\nhome: 0\n")
	mustLack(t, sandbox, "Uid:\t0", "writes /etc", "writes /usr", "writes /var/lib/haproxy")

	// The sockets outlive the daemon however it goes, so callers only wait.
	const sockets = "stat -c '%i %y' {/var/lib/haproxy,}/run/p11accel/p11accel.sock"
	same := h.sh(sockets)
	h.underLoad([]int{haproxyPort}, []string{www}, func() {
		h.sh("systemctl restart p11accel; systemctl reload p11accel; systemctl kill --signal=KILL p11accel")
		h.await(func() error {
			return h.Run("test $(systemctl show --value -p NRestarts p11accel) = 1; p11accel status").Err
		})
		mustHold(t, h.sh(sockets), same)
		h.sh("systemctl restart p11accel.socket; p11accel status")
	})
	h.sh("systemctl start p11accel")
	mustHold(t, h.sh(sandboxed), sandbox)
	mustHold(t, h.sh("p11accel status"), "listening on /run/p11accel/p11accel.sock, /var/lib/haproxy/run/p11accel/p11accel.sock")

	// A daemon that cannot start leaves its reason in the runtime folder, which outlasts each attempt.
	h.append("/etc/p11accel/p11accel.yaml", "nonsense: 1\n")
	h.sh("! systemctl restart p11accel")
	h.await(func() error { return h.Run("p11accel status 2>&1 | grep nonsense").Err })
	h.sh("grep -rq nonsense /run/p11accel/p11accel.sock.start; sed -i /^nonsense/d /etc/p11accel/p11accel.yaml")
	h.await(func() error { return h.Run("p11accel status").Err })

	// As at boot, /run is empty and everything starts at once.
	h.sh("systemctl stop haproxy p11accel.socket p11accel.service; rm -r /run/p11accel; systemctl start sockets.target p11accel.socket haproxy")
	h.offloads(haproxyPort, www)
	mustHold(t, h.sh(sandboxed), sandbox)
}
