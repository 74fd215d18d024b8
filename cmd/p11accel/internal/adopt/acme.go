package adopt

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
)

// An ACME client reads its keys again and writes new ones over them, so its files stay as they are.

func exists(parts ...string) bool {
	_, err := os.Lstat(filepath.Join(parts...))
	return err == nil
}

var (
	certbotKey    = regexp.MustCompile(`/(live/[^/]+/privkey|archive/[^/]+/privkey\d+)\.pem$`)
	dehydratedKey = regexp.MustCompile(`^privkey-\d+\.pem$`)
	formerKey     = regexp.MustCompile(`/(accounts|archives?|backup|keys|ca)/|/privkey-\d+\.pem$|/privkey\.roll\.pem$|/account[^/]*$|\.key\.next$`)
)

// acmeClient tells from its layout whose folder a file is in. Any of them can be given another root.
func acmeClient(path string) string {
	folder, name := filepath.Dir(path), filepath.Base(path)
	stem := filepath.Join(folder, strings.TrimSuffix(name, filepath.Ext(name)))
	settings, _ := regular.ReadFile(stem+".conf", maxFile) // only acme.sh has one
	switch {
	case certbotKey.MatchString(path):
		return "certbot"
	case dehydratedKey.MatchString(filepath.Base(resolve(path))) && filepath.Dir(resolve(path)) == folder:
		return "dehydrated"
	case filepath.Base(folder) == "certificates" && (exists(stem+".json") || exists(stem+".issuer.crt")):
		return "lego"
	case bytes.Contains(settings, []byte("Le_Domain=")):
		return "acme.sh"
	}
	for below, root := name, folder; root != "/"; below, root = filepath.Base(root), filepath.Dir(root) {
		in := func(names ...string) bool { return slices.Contains(names, below) }
		switch {
		case in("live", "archive", "keys", "accounts") && exists(root, "live") && exists(root, "archive"):
			return "certbot"
		case filepath.Base(root) == ".lego", in("certificates", "accounts", "archives") && exists(root, "certificates") && exists(root, "accounts"):
			return "lego"
		case in("certs", "accounts", "archive") && exists(root, "certs") && (exists(root, "accounts") || exists(root, "domains.txt")):
			return "dehydrated"
		case filepath.Base(root) == ".acme.sh", exists(root, "account.conf") && exists(root, "ca"):
			return "acme.sh"
		}
	}
	return ""
}

// acmeOwner follows path's links up to the first that is an ACME client's, which is the one that the client repoints.
func acmeOwner(path string) (own, client string) {
	for range 40 {
		if !filepath.IsAbs(path) {
			break
		}
		path = resolveFolder(path)
		target, err := os.Readlink(path)
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if client = acmeClient(path); client != "" {
			// A link that an operator added beside the client's own, such as fullchain.pem.key, leads on to it.
			if err != nil || filepath.Dir(target) != filepath.Dir(path) || dehydratedKey.MatchString(filepath.Base(target)) {
				return path, client
			}
		} else if err != nil {
			break
		}
		path = target
	}
	return "", ""
}

// isCurrent reports whether an ACME client's file is a certificate's present key, and no account's or former one.
func isCurrent(path string) bool {
	parts := strings.Split(path, "/")
	return !formerKey.MatchString("/"+strings.Join(parts[max(0, len(parts)-3):], "/")) && acmeCertificate(path) != ""
}

// acmeCertificate returns the client's file with the whole chain of a key.
func acmeCertificate(key string) string {
	folder := filepath.Dir(key)
	for _, path := range []string{strings.TrimSuffix(key, filepath.Ext(key)) + ".crt", folder + "/fullchain.pem", folder + "/fullchain.cer", folder + "/cert.pem"} {
		if exists(path) {
			return path
		}
	}
	return ""
}

// usualKeys are where the clients keep their present keys unless they are told otherwise.
var usualKeys = []string{
	"/etc/letsencrypt/live/*/privkey.pem", "/var/lib/dehydrated/certs/*/privkey.pem", "/root/.acme.sh/*/*.key",
	"/etc/lego/certificates/*.key", "/var/lib/lego/certificates/*.key", "/root/.lego/certificates/*.key",
}

// A lineage is one certificate that an ACME client renews.
type lineage struct {
	source control.Source
	leaf   *x509.Certificate
}

func findLineages() (all []lineage) {
	for _, pattern := range usualKeys {
		keys, _ := filepath.Glob(pattern) // the pattern is sound
		for _, key := range keys {
			own, _ := acmeOwner(key)
			source := control.Source{Key: own, Certificate: acmeCertificate(own)}
			chain, err := keyfile.ReadCertificates(source.Certificate, keyfile.Options{})
			if own == "" || err != nil {
				continue
			}
			if leaf, err := x509.ParseCertificate(chain[0]); err == nil {
				all = append(all, lineage{source, leaf})
			}
		}
	}
	return all
}

// copiedFrom finds the lineage that a file with a key and its certificate was put together from, as is usual for HAProxy.
// The names must agree too, since one key may serve several sites.
func (a *adoption) copiedFrom(certificates keyfile.Certificates) (control.Source, bool) {
	if len(certificates) > 0 {
		if leaf, err := x509.ParseCertificate(certificates[0]); err == nil {
			for _, l := range a.lineages() {
				if bytes.Equal(l.leaf.RawSubjectPublicKeyInfo, leaf.RawSubjectPublicKeyInfo) && slices.Equal(l.leaf.DNSNames, leaf.DNSNames) {
					return l.source, true
				}
			}
		}
	}
	return control.Source{}, false
}

// A move leads a reader of an ACME client's key to a reference elsewhere.
type move struct {
	path   string // of the reference; until the key has a name, only its folder is known
	folder string
	chain  bool // the file holds the certificates too
	link   bool // it takes the place of a link of the operator's

	use  *use // whose line is edited, unless nil
	edit *proxyconf.Edit
}

// isOwnLink reports whether path is a link from outside an ACME client's folders.
func isOwnLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil && acmeClient(resolveFolder(path)) == ""
}

// planMoves works out how each reader that was asked for will come to a reference.
func (a *adoption) planMoves(it *item) error {
	if len(it.given) == 0 {
		it.uses = slices.DeleteFunc(it.uses, func(u use) bool { return !u.asked })
	}
	combined := certificateMarker.Match(it.text)
	for i, u := range it.uses {
		c := u.proxy.config
		if (c.Program == proxyconf.HAProxy || u.key.Listed) && isOwnLink(u.key.Path) {
			it.moves = append(it.moves, move{path: u.key.Path, chain: combined, link: true})
			continue
		}
		m := move{folder: a.References, use: &it.uses[i]}
		if m.folder == "" {
			m.folder = filepath.Join(filepath.Dir(c.Path), "p11accel")
		}
		_, err := c.MoveKey(u.key, m.folder)
		if m.chain = errors.Is(err, proxyconf.ErrFollowsCertificate); m.chain {
			_, err = c.MoveCertificate(u.key, m.folder)
		}
		if err != nil {
			return fmt.Errorf("it is %s's, and %s cannot be pointed elsewhere, since %w: "+
				"have %s read a folder of your own with a link to each file, and run this again", it.ACME, u.key.Word.Place, err, c.Program)
		}
		it.moves = append(it.moves, m)
	}
	if len(it.uses) > 0 {
		return nil
	}
	for _, path := range it.given {
		if isOwnLink(path) {
			it.moves = append(it.moves, move{path: path, chain: combined, link: true})
		}
	}
	switch {
	case len(it.moves) > 0:
	case a.References == "":
		return fmt.Errorf("it is %s's, so it stays: adopt the proxy's configuration, which is then edited, or name a folder for the reference with --references", it.ACME)
	default:
		it.moves = []move{{folder: a.References, chain: combined}}
		a.note("Point the proxy at the references in %s, in place of %s's own keys.", a.References, it.ACME)
	}
	return nil
}

// place finishes a move once its key has a name.
func (m *move) place(name string) (err error) {
	if m.link {
		return nil
	}
	if m.path = filepath.Join(m.folder, name+".key"); m.chain {
		m.path = filepath.Join(m.folder, name+".pem")
	}
	if m.path, err = filepath.Abs(m.path); err != nil || m.use == nil {
		return err
	}
	edit := m.use.proxy.config.MoveKey
	if m.chain {
		edit = m.use.proxy.config.MoveCertificate
	}
	made, err := edit(m.use.key, m.path)
	m.edit = &made
	return err
}

const hookFolder = "/usr/share/p11accel/hooks/"

// noteHook warns that a renewal which the daemon does not hear of would leave a certificate without its key.
func (a *adoption) noteHook(it *item) {
	client := acmeClient(it.source.Key)
	if it.ACME == "" {
		a.note("Some files were copies of %s's, and `p11accel key renew` now keeps them up to date. Remove any hook that copies them, or it will put the private keys back.", client)
	}
	if client == "certbot" {
		hooks, _ := filepath.Glob(filepath.Join(it.source.Key, "../../../renewal-hooks/deploy/*")) // a bad pattern finds none
		for _, hook := range hooks {
			if text, _ := regular.ReadFile(hook, maxFile); bytes.Contains(text, []byte("p11accel")) {
				return
			}
		}
	}
	hook := map[string]string{"certbot": "--deploy-hook " + hookFolder + "certbot", "lego": "--renew-hook " + hookFolder + "lego"}[client]
	a.note("%s must now run `p11accel key renew FOLDER` after each renewal, or the new certificate will not match its key. Give it the hook `%s`.",
		client, cmp.Or(hook, hookFolder+"renew FOLDER"))
}
