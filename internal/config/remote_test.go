package config

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const poolEntry = "providers: [{name: pool, type: remote, certificate: c, key: k, ca: a, "

func TestRemoteSettings(t *testing.T) {
	dir := t.TempDir()
	c := mustLoad(t, dir, poolEntry+`servers: "[::1]:9612"}]
remote: {listen: ":9612", certificate: tls.crt, key: tls.key, client_ca: ca.crt}
keys: [{remote: "*"}, {remote: www}, {name: shop, remote: www}]`)
	equal(t, c.Remote.ClientCA, filepath.Join(dir, "ca.crt"))
	equal(t, c.Providers[0].Servers, []string{"[::1]:9612"})
	equal(t, []string{c.Keys[0].Name, c.Keys[1].Name, c.Keys[1].Location()}, []string{"www", "shop", "remote:www"})
	equal(t, len(c.Wildcards), 1)
}

func TestRemoteMistakes(t *testing.T) {
	const pool = poolEntry + "servers: a:1}]\n"
	for _, c := range [][2]string{
		{poolEntry + "}]", "list the servers"},
		{poolEntry + "servers: signer}]", "not HOST:PORT"},
		{poolEntry + "servers: 'https://signer:1'}]", "not HOST:PORT"},
		{poolEntry + "servers: a:0}]", "not HOST:PORT"},
		{poolEntry + "servers: [a:1, a:1]}]", "already used"},
		{poolEntry + "servers: a:1, profile: qat}]", "the device's own host"},
		{pool, "no such file"},
		{"providers: [{name: a, type: cpu, ca: b}]", "only a provider of type remote"},
		{"remote: {listen: ':1', certificate: c, key: k}", "clients' certificates"},
		{"remote: {listen: ':1', certificate: /bin/sh, key: /bin/sh, client_ca: /bin/sh}", "not a certificate and its key"},
		{"remote: {certificate: c}", "until listen is set"},
		{"keys: [{remote: www}]", "none of the key's providers has type remote"},
		{pool + "keys: [{remote: www, file: f}]", "keep one"},
		{pool + "keys: [{name: all, remote: '*'}]", "keep their own names"},
		{pool + "keys: [{remote: '*', allow: {clients: [edge]}}]", "does not pass on"},
	} {
		problems := Check(write(t, t.TempDir(), "p11accel.yaml", c[0]))
		if !slices.ContainsFunc(problems, func(p Problem) bool { return strings.Contains(p.Message, c[1]) }) {
			t.Errorf("%s: got %v; want %q", c[0], problems, c[1])
		}
	}
}
