package speed

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A test is one name that `openssl speed` takes, and so one row of a table.
type test struct {
	name      string
	algorithm op.Algorithm
	key       provider.KeySpec // for a public-key test
	number    int              // that OpenSSL 3.0 gives it in -mr output
	named     bool             // asked for by name, so that skipping it is a failure
}

// OpenSSL numbers alike every test that it reaches by -evp.
const (
	hmacNumber = 9
	evpNumber  = 25
)

// pairs are the public-key algorithms in the order of OpenSSL's tables, each with
// the name of its group and, by size, the number of each test that OpenSSL has.
var pairs = []struct {
	algorithm op.Algorithm
	group     string
	numbers   map[int]int
}{
	{op.RSA, "rsa", map[int]int{512: 0, 1024: 1, 2048: 2, 3072: 3, 4096: 4}},
	{op.DSA, "dsa", map[int]int{1024: 1, 2048: 2}},
	{op.ECDSA, "ecdsa", map[int]int{256: 3, 384: 4, 521: 5}},
	{op.ECDH, "ecdh", map[int]int{256: 3, 384: 4, 521: 5}},
	{op.Ed25519, "eddsa", nil},
	{op.DH, "ffdh", map[int]int{2048: 0, 3072: 1, 4096: 2}},
	{op.MLDSA44, "mldsa", nil},
	{op.MLDSA65, "mldsa", nil},
	{op.MLDSA87, "mldsa", nil},
}

// keyTests has a test of each of a's key types at its default size, and at OpenSSL's sizes.
func keyTests(a op.Algorithm, numbers map[int]int) (tests []test) {
	sizes := slices.Collect(maps.Keys(numbers))
	for _, t := range a.KeyTypes() {
		sizes = append(sizes, t.Info().DefaultBits)
	}
	slices.Sort(sizes)
	for _, bits := range slices.Compact(sizes) {
		kind := audit.Kind{Algorithm: a, Bits: bits}
		tests = append(tests, test{name: kind.String(), algorithm: a, key: kind.KeySpec(), number: numbers[bits]})
	}
	return tests
}

var bulkNumbers = map[op.Algorithm]int{
	op.MD5: 3, op.SHA1: 4, op.SHA256: 6, op.SHA512: 7, op.DESCBC: 10, op.DESEDE3CBC: 11, op.RC4: 12,
	op.AES128CBC: 19, op.AES192CBC: 20, op.AES256CBC: 21, op.RAND: 27,
}

var groups = func() map[string][]string {
	all := map[string][]string{
		"aes": {"aes-128-cbc", "aes-192-cbc", "aes-256-cbc"},
		"des": {"des-cbc", "des-ede3"},
		"sha": {"sha1", "sha256", "sha512"},
	}
	for _, p := range pairs {
		for _, t := range keyTests(p.algorithm, p.numbers) {
			all[p.group] = append(all[p.group], t.name)
		}
	}
	return all
}()

func bulkTest(a op.Algorithm) test {
	t := test{name: strings.ToLower(a.String()), algorithm: a, number: evpNumber}
	if number, ok := bulkNumbers[a]; ok {
		t.number = number
	}
	// Without -evp, OpenSSL means CBC by des-ede3.
	switch digest, isHMAC := strings.CutPrefix(t.name, "hmac-"); {
	case isHMAC:
		t.name, t.number = "hmac("+digest+")", hmacNumber
	case a == op.DESEDE3CBC:
		t.name = "des-ede3"
	case a == op.DESEDE3:
		t.name = "des-ede3-ecb"
	}
	return t
}

// catalogue lists every test, in the order of the tables.
func catalogue() []test {
	var all []test
	for _, class := range []op.Class{op.ClassDigest, op.ClassMAC, op.ClassCipher, op.ClassRandom} {
		for _, a := range op.Algorithms() {
			if a.Info().Class == class {
				all = append(all, bulkTest(a))
			}
		}
	}
	for _, p := range pairs {
		all = append(all, keyTests(p.algorithm, p.numbers)...)
	}
	return all
}

func (t test) isBulk() bool { return t.key.Type == 0 }

func findTest(name string) (test, bool) {
	if name == "hmac" {
		name = "hmac(md5)"
	}
	all := catalogue()
	i := slices.IndexFunc(all, func(t test) bool { return t.name == name })
	if i < 0 {
		i = slices.IndexFunc(all, func(t test) bool {
			return (t.isBulk() || t.key.Type.Seeded()) && strings.EqualFold(t.algorithm.String(), name)
		})
	}
	if i < 0 {
		return test{}, false
	}
	return all[i], true
}

// testsNamed resolves names of tests and of groups, dropping repeats.
func testsNamed(names []string) ([]test, error) {
	var tests []test
	for _, name := range names {
		members, isGroup := groups[strings.ToLower(name)]
		if !isGroup {
			members = []string{strings.ToLower(name)}
		}
		for _, member := range members {
			t, ok := findTest(member)
			if !ok {
				return nil, fmt.Errorf("unknown algorithm %q: choose from\n%s", name, Names())
			}
			t.named = !isGroup
			if !slices.ContainsFunc(tests, func(other test) bool { return other.name == t.name }) {
				tests = append(tests, t)
			}
		}
	}
	return tests, nil
}

func evpTest(name string) (test, error) {
	a, ok := op.ParseAlgorithm(name)
	if !ok {
		plain, _ := findTest(strings.ToLower(name))
		a = plain.algorithm
	}
	t := test{name: a.String(), algorithm: a, number: evpNumber, named: true}
	switch a.Info().Class {
	case op.ClassDigest:
		t.name = strings.ToLower(t.name)
	case op.ClassCipher:
	default:
		return t, fmt.Errorf("-evp takes a cipher or digest, such as aes-128-gcm or sha256, not %q", name)
	}
	return t, nil
}

// Names lists the algorithms for people, in indented lines.
func Names() string {
	const width = 78
	var lines []string
	line := " "
	for _, t := range catalogue() {
		// Brackets would need quoting in a shell.
		name := strings.NewReplacer("(", "-", ")", "").Replace(t.name)
		if len(line)+1+len(name) > width {
			lines, line = append(lines, line), " "
		}
		line += " " + name
	}
	return strings.Join(append(lines, line, "  or a group: "+strings.Join(slices.Sorted(maps.Keys(groups)), " ")), "\n")
}

// opensslArgs selects the same test in `openssl speed`.
func (t test) opensslArgs(size int, decrypt bool) []string {
	info := t.algorithm.Info()
	if info.TakesMu {
		return []string{info.Name}
	}
	if !t.isBulk() {
		return []string{t.name}
	}
	args := []string{"-bytes", fmt.Sprint(size)}
	if info.Legacy && info.Class == op.ClassCipher {
		args = append(args, "-provider", "default", "-provider", "legacy")
	}
	switch info.Class {
	case op.ClassRandom:
		return append(args, "rand")
	case op.ClassMAC:
		return append(args, "-hmac", strings.TrimPrefix(info.Name, "HMAC-"))
	case op.ClassCipher:
		if decrypt {
			args = append(args, "-decrypt")
		}
	}
	return append(args, "-evp", info.Name)
}

// verbs lists what the test times, in order.
func (t test) verbs(decrypt bool) []op.Verb {
	switch class := t.algorithm.Info().Class; {
	case t.algorithm.Info().Private == op.Derive:
		return []op.Verb{op.Derive}
	case class == op.ClassPublicKey:
		return []op.Verb{op.Sign, op.Verify}
	case class == op.ClassRandom:
		return []op.Verb{op.Generate}
	case class == op.ClassDigest || class == op.ClassMAC:
		return []op.Verb{op.Digest}
	case decrypt:
		return []op.Verb{op.Decrypt}
	}
	return []op.Verb{op.Encrypt}
}
