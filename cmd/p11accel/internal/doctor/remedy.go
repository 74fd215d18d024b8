package doctor

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/internal/config"
)

const (
	reloadFix = "run `systemctl reload p11accel`"
	logFix    = "run `journalctl -u p11accel`"
)

func (e *exam) configFile() string {
	if e.cfg != nil {
		return cmp.Or(e.cfg.File, config.DefaultFile)
	}
	return config.DefaultFile
}

var plainWord = regexp.MustCompile(`^[\w/.,:@+=-]+$`)

// shellWord quotes a name or a path for a command that the operator may paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// remedies give the fix for each kind of line in the daemon's status. The first that matches wins,
// and in its fix $1 is the name that the line has and $FILE is the configuration.
var remedies = []struct {
	line *regexp.Regexp
	fix  string
}{
	{regexp.MustCompile(`^provider (\S+) is disabled`), "run `p11accel provider enable $1`"},
	{regexp.MustCompile(`^provider \S+ is down: server |^provider \S+: server \S+ is (up|down)|no server offers|key "[^"]+"[^:]*: \S+: server \S+: `), "see what the check `remote` says of each server; the daemon tries them again by itself"},
	{regexp.MustCompile(`servers disagree about key "([^"]+)"`), "run `p11accel key show $1` on each server, and `p11accel key import $1 FILE --replace` on those that have the wrong one"},
	{regexp.MustCompile(`^provider (\S+) is down.*\bPIN\b`), "write the token's PIN in the provider's `pin_file`, then run `p11accel provider retry $1`"},
	{regexp.MustCompile(`^provider (\S+) is down`), "bring the device back and run `p11accel provider retry $1`; or correct its entry in $FILE, then " + reloadFix},
	{regexp.MustCompile(`^provider (\S+) is up`), "run `p11accel engine -t $1`"},
	{regexp.MustCompile(`^provider (\S+): the verdict`), "run `p11accel verify --provider $1`"},
	{regexp.MustCompile(`key "([^"]+)" cannot serve TLS 1.3`), "run `p11accel key generate NAME --type p256` for a key that can, or limit the proxy to TLS 1.2"},
	{regexp.MustCompile(`^provider (\S+): .*legacy: true`), "write `legacy: true` in $FILE, or remove provider $1 from it; then " + reloadFix},
	{regexp.MustCompile(`^provider (\S+): `), "run `p11accel engine -v $1`, which shows what it offers and why"},
	{regexp.MustCompile(`^require_hardware refuses key "([^"]+)"`), "run `p11accel verify --key $1`"},
	{regexp.MustCompile(`require_hardware`), "run `p11accel verify`"},
	{regexp.MustCompile(`^the last reload failed`), "run `p11accel config check --config $FILE`, change the lines that it names, then " + reloadFix},
	{regexp.MustCompile(`limit of open files`), "run `systemctl edit p11accel`, set `LimitNOFILE` to that number under [Service], then run `systemctl restart p11accel`"},
	{regexp.MustCompile(`^the state folder needs mending`), "run doctor as root"},
	{regexp.MustCompile(`state\.json|secret for implicit rejection`), "put state.json back in the state folder from a backup, then " + reloadFix},
	{regexp.MustCompile(`^named keys cannot be added`), "set `state_dir` in $FILE to a folder that this daemon alone uses and may write to, then run `systemctl restart p11accel`"},
	{regexp.MustCompile(`key "([^"]+)".*\(process \d+ of`), "reload the program with that process id, so that it reads its key again"},
	{regexp.MustCompile(`key "([^"]+)"`), "run `p11accel key show $1`; then run `p11accel key restore BACKUP --identity FILE` or `p11accel key delete $1`, or for a key in $FILE correct its entry and " + reloadFix},
	{regexp.MustCompile(`\bkeys\b`), "run `p11accel key list`, which has each key's problem"},
	{regexp.MustCompile(`socket`), "run `systemctl restart p11accel.socket p11accel`, which makes the sockets anew"},
}

var faultOfKey = regexp.MustCompile(`^key "([^"]+)" (?:cannot be loaded|is kept, but)`)

// relay passes on a line of the daemon's status with its fix, unless an earlier check has said the same.
func (e *exam) relay(status Status, line string) {
	// The daemon puts a provider's or a line's name in front.
	said := slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Status == status && strings.HasSuffix(line, f.Message) })
	if key := faultOfKey.FindStringSubmatch(line); said || key != nil && e.misconfigured[key[1]] {
		return
	}
	e.report(status, e.remedy(line), "%s", line)
}

func (e *exam) remedy(line string) string {
	for _, r := range remedies {
		if match := r.line.FindStringSubmatch(line); match != nil {
			return strings.NewReplacer("$1", shellWord(match[len(match)-1]), "$FILE", shellWord(e.configFile())).Replace(r.fix)
		}
	}
	return logFix + " for the daemon's account of it"
}
