package config

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
)

const (
	maxSocketPath = 107 // sockaddr_un, less its NUL
	// unitCredentials is where systemd puts the unit's LoadCredential files.
	unitCredentials = "/run/credentials/p11accel.service"
)

// A validator applies the rules that a value's type does not express, fills
// in the defaults that depend on other settings, and makes paths absolute.
type validator struct {
	*report
	dir string // of the file
}

func (v validator) validate(c *Config) {
	if c.Version != formatVersion {
		v.errorf("version", "there is no format version %d: write %d", c.Version, formatVersion)
	}
	v.sockets(c)
	if v.path("state_dir", &c.StateDir); c.StateDir == "" {
		c.StateDir = defaultStateDir()
	}
	v.oneOf("policy", &c.Policy, "ordered", "balanced", "fastest")
	v.oneOf("offload", &c.Offload, OffloadAlways, OffloadWhenFaster)
	if strings.EqualFold(c.Log.Level, "warning") {
		c.Log.Level = "warn"
	}
	v.oneOf("log.level", &c.Log.Level, "trace", "debug", "info", "warn", "error")
	v.oneOf("log.format", &c.Log.Format, "text", "json")
	v.oneOf("log.key_use", &c.Log.KeyUse, KeyUseSummary, KeyUseAll, KeyUseOff)
	v.address("metrics.listen", c.Metrics.Listen, 9611)
	v.duration("timeout", c.Timeout)
	if c.OutageWait != 0 {
		v.duration("outage_wait", c.OutageWait)
	}
	if c.KeepRetired < time.Second || c.KeepRetired > 8760*time.Hour {
		v.errorf("keep_retired", "%s is out of range: give 1s to 8760h", c.KeepRetired)
	}
	v.duration("audit.interval", c.Audit.Interval)
	v.duration("audit.recheck", c.Audit.Recheck)
	v.limits(c.Limits)
	v.service(c)
	v.providers(c)
	v.keys(c)
	v.hardware(c)
}

func (v validator) sockets(c *Config) {
	v.socketPath("socket", &c.Socket)
	seen := map[string]setting{c.Socket: "socket"}
	for i := range c.Listeners {
		l, s := &c.Listeners[i], setting("listeners").index(i)
		l.Mode, l.Group = cmp.Or(l.Mode, c.SocketMode), cmp.Or(l.Group, c.SocketGroup)
		v.require(s.field("path"), l.Path, "say where the socket is to be")
		v.socketPath(s.field("path"), &l.Path)
		v.unique(s.field("path"), l.Path, seen)
	}
}

func (v validator) socketPath(s setting, path *string) {
	if strings.HasPrefix(*path, "@") || strings.HasPrefix(*path, "unix:") || strings.Contains(*path, "://") {
		v.errorf(s, "%q is not a file's path: the daemon listens only on Unix sockets in the file system", *path)
	}
	if v.path(s, path); len(*path) > maxSocketPath {
		v.errorf(s, "%s has %d bytes, and a socket's path may have %d: choose a shorter one", *path, len(*path), maxSocketPath)
	}
}

var credentialPath = regexp.MustCompile(`^(\$CREDENTIALS_DIRECTORY|\$\{CREDENTIALS_DIRECTORY\})/(.*)`)

func (v validator) path(s setting, path *string) {
	var credential []string
	if strings.HasPrefix(*path, "$") {
		credential = credentialPath.FindStringSubmatch(*path)
	}
	switch {
	case *path == "":
	case credential != nil:
		*path = filepath.Join(cmp.Or(os.Getenv("CREDENTIALS_DIRECTORY"), unitCredentials), credential[2])
	case strings.HasPrefix(*path, "pkcs11:"):
		v.errorf(s, "this is a pkcs11: URI, not a path: name a key in a token with uri")
	case strings.Contains(*path, "-----BEGIN"):
		v.errorf(s, "this is a file's contents, not its path: save it to a file and name that")
	case strings.ContainsAny((*path)[:1], "~$"):
		v.errorf(s, "%q is not expanded: write the path in full; only $CREDENTIALS_DIRECTORY is known", *path)
	case !filepath.IsAbs(*path):
		*path = filepath.Join(v.dir, *path)
	}
}

func (v validator) require(s setting, value, fix string) {
	if value == "" {
		v.errorf(s, "missing: %s", fix)
	}
}

func (v validator) unique(s setting, value string, seen map[string]setting) {
	if first, taken := seen[value]; taken && value != "" {
		v.errorf(s, "%q is already used at line %d: choose another", value, v.line(first))
	} else {
		seen[value] = s
	}
}

// oneOf takes a choice in any case, and leaves it in lower case.
func (v validator) oneOf(s setting, value *string, choices ...string) {
	if lower := strings.ToLower(*value); slices.Contains(choices, lower) {
		*value = lower
	} else {
		v.errorf(s, "unknown value %.40q: %s", *value, choose(*value, choices))
	}
}

func (v validator) duration(s setting, d time.Duration) {
	if d < time.Millisecond || d > 24*time.Hour {
		v.errorf(s, "%s is out of range: give 1ms to 24h", d)
	}
}

func (v validator) address(s setting, address string, usualPort int) {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil && address != "" {
		v.errorf(s, "%.60q is not HOST:PORT: write it as 127.0.0.1:%d, or :%[2]d for every interface", address, usualPort)
	}
}

func (v validator) limits(l Limits) {
	if _, err := keyring.ParseRate(l.RatePerUser); err != nil {
		v.errorf("limits.rate_per_user", "%v", err)
	}
	for _, limit := range []struct {
		name           string
		total, perUser int64
	}{
		{"connections", int64(l.Connections), int64(l.ConnectionsPerUser)},
		{"keys", int64(l.Keys), int64(l.KeysPerUser)},
		{"streams", int64(l.Streams), int64(l.StreamsPerUser)},
		{"queue", int64(l.Queue), int64(l.QueuePerUser)},
		{"shared_memory", l.SharedMemory, l.SharedMemoryPerUser},
	} {
		const zero = "0 would refuse everyone, and does not mean unlimited: give a higher limit"
		total := setting("limits").field(limit.name)
		perUser := total + "_per_user"
		if limit.total == 0 {
			v.errorf(total, zero)
		} else if limit.perUser > limit.total && v.has(perUser) {
			v.warnf(perUser, "it is above %s, which is %d and applies first: raise that too", total, limit.total)
		}
		if limit.perUser == 0 {
			v.errorf(perUser, zero)
		}
	}
}

func (v validator) hardware(c *Config) {
	if !c.RequireHardware {
		return
	}
	if !c.Audit.Enabled {
		v.errorf("audit.enabled", "require_hardware takes its verdicts from the audit: leave the audit on")
	}
	counted := func(p Provider) bool {
		return p.Type == TypeRemote || p.Type != TypeCPU && len(p.Counters)+len(p.Profiles) > 0
	}
	if !slices.ContainsFunc(c.Providers, counted) {
		v.warnf("require_hardware", "no provider could ever qualify as hardware, so every request would be refused: give a pkcs11 or openssl provider a profile or counters")
		return
	}
	withCounters := c.providersThat(counted)
	for i, k := range c.Keys {
		if !withCounters.serves(k) {
			v.warnf(setting("keys").index(i), "require_hardware would refuse every use of key %q: none of its providers has counters", k.Name)
		}
	}
}
