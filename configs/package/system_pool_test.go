//go:build system

package packaging

import (
	"regexp"
	"strings"
	"testing"
)

// The host is its own pool, at an address that the sandbox does not count as loopback.
func TestSystemPoolIsSetUpAsTheCASays(t *testing.T) {
	h := boot(t)
	h.sh(install + "\nip address add 192.0.2.1/32 dev lo")
	printed := h.sh("p11accel ca /root/fleet --server 192.0.2.1 --client edge.example.net")
	commands := regexp.MustCompile(`(?m)^  sudo (.*)$`).FindAllStringSubmatch(strings.ReplaceAll(printed, "&& sudo", "&&"), -1)
	settings := regexp.MustCompile(`(?ms)^(remote|providers):\n.*?\n\n`).FindAllString(printed, -1)
	if len(commands) != 4 || len(settings) != 2 {
		t.Fatalf("it printed:\n%s", printed)
	}
	h.sh("cd /root/fleet/servers/192.0.2.1\n" + commands[0][1])
	h.sh("cd /root/fleet/clients/edge.example.net\n" + commands[1][1])
	h.write("/etc/p11accel/p11accel.yaml", strings.Join(settings, "")+"  - {name: far, remote: www}\n")
	h.sh("systemctl restart p11accel\np11accel key generate www --type p256 --provider cpu --allow-client edge.example.net")
	h.refused("p11accel doctor", "forbids without the drop-in remote.conf")

	h.sh(commands[2][1] + "\n" + commands[3][1])
	h.await(func() error { return h.Run("p11accel key csr far --subject /CN=www | openssl req -verify -noout").Err })
	mustHold(t, h.sh("p11accel kstat -p p11accel:0:pool:ecdsasign"), "ecdsasign")
	mustHold(t, h.sh("p11accel doctor"), "server 192.0.2.1:9612 accepts this host", "has the drop-ins")
}
