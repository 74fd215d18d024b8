package proxyconf

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	private   = "-----BEGIN PRIVATE KEY-----\n"
	reference = "-----BEGIN P11ACCEL KEY-----\n"
)

// read writes the files, in which @ is their folder, and reads "main".
func read(t *testing.T, files map[string]string, env ...string) (*Config, string) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "@/", dir+"/")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, err := Read(dir+"/main", Options{Dir: dir + "/cwd", Env: env})
	if err != nil {
		t.Fatal(err)
	}
	return c, dir
}

// expect compares the program, its user, and for each key its form, certificate and the bytes that name it.
func expect(t *testing.T, c *Config, dir, want string) {
	t.Helper()
	got := fmt.Sprintf("\n%s %s:%s %s\n", c.Program, c.User, c.Group, c.Chroot)
	for _, k := range c.Keys {
		text, _ := os.ReadFile(k.Word.Place.File)
		got += fmt.Sprintf("%s %s | %s | %s %s\n", k.Form, k, k.Certificate, k.Word.Place, text[k.Word.Place.Start:k.Word.Place.End])
	}
	for _, p := range c.Problems {
		got += p.Error() + "\n"
	}
	if got = strings.ReplaceAll(strings.ReplaceAll(got, dir+"/", ""), " \n", "\n"); got != want {
		t.Errorf("got%swant%s", got, want)
	}
}

func TestNginx(t *testing.T) {
	c, dir := read(t, map[string]string{
		"main": "\uFEFFuser www-data web; events {} # ssl_certificate_key no;\r\n" + `http {
  map $a $b { user x; ssl_certificate_key y; }
  ssl_certificate_key shared#1.key;
  init_by_lua_block { s = "}" -- it's {
    t = { [[}]] } }
  include sites/*; include absent; include main;
}`,
		"sites/.swap": "ssl_certificate_key hidden;",
		"sites/a": `server { ssl_certificate_key
  "a b;\".key"; ssl_certificate a.crt; ssl_certificate @/b.crt; ssl_certificate_key 'b.ref';
  location ~ ^/${x}a { proxy_ssl_certificate_key engine:p11accel:up; } }
server { ssl_certificate c.crt; }
server { ssl_certificate_key store:pkcs11:object=a?pin-value=1; ssl_certificate_key $ssl_server_name.key; ssl_certificate_key data:$k; }
server { ssl_certificate v/$host.crt; ssl_certificate_key v/${host}.key; }`,
		"v/a.key": private, "v/a.crt": "", "v/stray.key": private,
		"b.ref": reference,
	})
	expect(t, c, dir, `
nginx www-data:web
file shared#1.key |  | main:4 shared#1.key
file a b;".key | a.crt | sites/a:2 "a b;\".key"
reference b.ref | b.crt | sites/a:2 'b.ref'
engine p11accel:up |  | sites/a:3 engine:p11accel:up
file shared#1.key | c.crt | main:4 shared#1.key
uri pkcs11:object=a?pin-value=... |  | sites/a:5 store:pkcs11:object=a?pin-value=1
variable $ssl_server_name.key |  | sites/a:5 $ssl_server_name.key
inline data: |  | sites/a:5 data:$k
file v/a.key | v/a.crt | sites/a:6 v/${host}.key
main:7: stat absent: no such file or directory
main:7: main includes itself
`)
}

func TestHAProxy(t *testing.T) {
	c, dir := read(t, map[string]string{
		"main": `global
  user haproxy
  gid 99
  chroot @/jail
  crt-base @/ssl
  presetenv SITE no
  ssl-load-extra-del-ext
userlist people
  user alice
crt-store web
  key-base @/private
  load crt "s.crt" key s.key alias s
frontend www
  bind :443 ssl crt all/ crt "${SITE}"' 1'.pem crt "@web/s" crt-list list crt both # crt no
backend app
  server crt 127.0.0.1:1 ssl crt client\ a.pem`,
		"cwd/list":          "# none\n\nl.pem [alpn h2] l.example\r\n",
		"ssl/all/a.pem":     private,
		"ssl/all/a.pem.key": private,
		"ssl/all/b.crt":     "", "ssl/all/b.key": reference, "ssl/all/b.crt.ocsp": "", "ssl/all/.c.pem": private, "ssl/all/sub/d.pem": private,
		"ssl/s.crt": "", "ssl/l.pem": "", "ssl/l.pem.key": private, "ssl/both.rsa": private, "ssl/both.ecdsa": reference + private,
	}, "SITE=shop")
	expect(t, c, dir, `
haproxy haproxy:99 jail
file private/s.key | ssl/s.crt | main:12 s.key
file ssl/all/a.pem | ssl/all/a.pem | main:14 all/
reference ssl/all/b.key | ssl/all/b.crt | main:14 all/
file ssl/shop 1.pem | ssl/shop 1.pem | main:14 "${SITE}"' 1'.pem
file ssl/l.pem.key | ssl/l.pem | cwd/list:3 l.pem
reference ssl/both.ecdsa | ssl/both.ecdsa | main:14 both
file ssl/both.rsa | ssl/both.rsa | main:14 both
file ssl/client a.pem | ssl/client a.pem | main:16 client\ a.pem
`)
}

func TestApache(t *testing.T) {
	c, dir := read(t, map[string]string{
		"envvars": "export APACHE_RUN_USER=www-data\n",
		"main":    "ServerRoot \"@/root\"\nUser ${APACHE_RUN_USER}\nGroup #33\nDefine D ssl\nIncludeOptional none.conf\nInclude sites\n",
		"root/sites/deep/a.conf": `<IfModule ssl_module>
<VirtualHost *:443>
  # SSLCertificateKeyFile no
  sslcertificatefile ${D}/a.crt
  SSLCertificateKeyFile \
     "${D}/a b.key"
  SSLCertificateFile both.pem
</VirtualHost>
</IfModule>
<VirtualHost *:444>
  SSLCertificateKeyFile pkcs11:object=b
  SSLCertificateKeyFile ${UNSET}.key
  SSLProxyMachineCertificateFile client.pem
</VirtualHost>`,
	})
	expect(t, c, dir, `
apache www-data:33
file root/client.pem | root/client.pem | root/sites/deep/a.conf:13 client.pem
file root/ssl/a b.key | root/ssl/a.crt | root/sites/deep/a.conf:5 "${D}/a b.key"
file root/both.pem | root/both.pem | root/sites/deep/a.conf:7 both.pem
uri pkcs11:object=b |  | root/sites/deep/a.conf:11 pkcs11:object=b
variable ${UNSET}.key |  | root/sites/deep/a.conf:12 ${UNSET}.key
`)
	if !c.Keys[0].NoReferences || !c.Keys[1].Conditional || c.Keys[3].Conditional {
		t.Errorf("got %+v", c.Keys)
	}
}

func TestStunnel(t *testing.T) {
	c, dir := read(t, map[string]string{
		"main":       "setuid = stunnel4\nsetgid=p11accel\nengine = p11accel\ncert = all #1.pem\n; key = no\n[a]\naccept = 1\ninclude = @/more\n",
		"more/b.txt": "[b]\r\nKEY =  @/b.key \r\n[c]\nengineNum = 1\nkey = www\n",
	})
	expect(t, c, dir, `
stunnel stunnel4:p11accel
file cwd/all #1.pem | cwd/all #1.pem | main:4 all #1.pem
file b.key | cwd/all #1.pem | more/b.txt:2 b.key
engine p11accel:www | cwd/all #1.pem | more/b.txt:5 www
`)
}

func TestALineThatLooksLikeAnotherProgramsMisleadsNobody(t *testing.T) {
	for text, want := range map[string]Program{
		"frontend a\n  use_backend b if is-http { path /b }\n": HAProxy,
		"http {\n  map $a $b {\n    backend one;\n  }\n}\n":    Nginx,
		"# server {\nSSLEngine on\n":                           Apache,
		private:                                                "",
	} {
		if got := Detect([]byte(text)); got != want {
			t.Errorf("%q is taken for %q", text, got)
		}
	}
}

func TestAMovedKeyIsReadFromItsNewPlace(t *testing.T) {
	const path = `/new "place"\#.ref`
	for _, text := range []string{
		"http { server { ssl_certificate a; ssl_certificate_key 'k'; } server { ssl_certificate b; ssl_certificate_key k;} }",
		"<VirtualHost *>\nSSLCertificateFile both\n</VirtualHost>\n<VirtualHost *>\nSSLCertificateFile a\nSSLCertificateKeyFile k\n</VirtualHost>\n",
		"cert = both\n[a]\n[b]\n",
		"crt-store s\n load crt a key k\n load crt b\n",
	} {
		c, dir := read(t, map[string]string{"main": text, "cwd/a": "", "cwd/b": "", "cwd/b.key": private})
		var edits []Edit
		for _, k := range c.Keys {
			edit, err := c.MoveKey(k, path)
			if err != nil {
				t.Fatal(err)
			}
			edits = append(edits, edit)
		}
		edited, err := Apply([]byte(text), edits)
		if err != nil {
			t.Fatal(err)
		}
		after, other := read(t, map[string]string{"main": string(edited), "cwd/a": "", "cwd/b": ""})
		if len(after.Keys) != 2 {
			t.Fatalf("%s has %d keys", edited, len(after.Keys))
		}
		for i, k := range after.Keys {
			if k.Path != path || strings.TrimPrefix(k.Certificate, other) != strings.TrimPrefix(c.Keys[i].Certificate, dir) {
				t.Errorf("%s has %+v", edited, k)
			}
		}
	}
}

// FuzzPlaces holds every dialect to places that lie inside the text.
func FuzzPlaces(f *testing.F) {
	f.Add("\uFEFFhttp { a_by_lua_block { '\\")
	f.Add("global\n setenv A \"${B-\\x4}\\\n")
	f.Add("<\n</\n<VirtualHost \\\r\n 'a\\\n=\n[\n")
	path := filepath.Join(f.TempDir(), "main")
	f.Fuzz(func(t *testing.T, text string) {
		// Paths would lead to the host's own files.
		text = strings.NewReplacer("/", "_", "..", "__", `\x2`, "___").Replace(text)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, d := range dialects {
			c, err := Read(path, Options{Program: d.program, Dir: filepath.Dir(path)})
			if err != nil {
				t.Fatal(err)
			}
			for _, directive := range c.Directives {
				for _, w := range directive.Words {
					if p := w.Place; p.Start < directive.Place.Start || p.End < p.Start || p.End > directive.Place.End || p.End > len(text) {
						t.Errorf("%s: %+v", d.program, directive)
					}
				}
			}
		}
	})
}
