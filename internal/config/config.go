// Package config loads the daemon's configuration. Start at [Load].
package config

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/kstat"
)

// DefaultFile is the file that the systemd unit names.
const DefaultFile = "/etc/p11accel/p11accel.yaml"

// The values of [Provider.Type].
const (
	TypeCPU     = "cpu"
	TypePKCS11  = "pkcs11"
	TypeOpenSSL = "openssl"
	TypeRemote  = "remote"
)

// The values of [Config.Offload].
const (
	OffloadAlways     = "always"
	OffloadWhenFaster = "when-faster"
)

// The values of [Log.KeyUse].
const (
	KeyUseOff     = "off"
	KeyUseSummary = "summary"
	KeyUseAll     = "all"
)

const (
	formatVersion     = 1
	defaultSocketMode = 0o660
	systemStateDir    = "/var/lib/p11accel"
)

// A Config is a checked configuration, with its defaults filled in and its
// paths made absolute.
type Config struct {
	File    string `mapstructure:"-"` // empty if no file was read
	Empty   bool   `mapstructure:"-"` // the file has no settings
	Version int    `mapstructure:"version"`

	Socket      string      `mapstructure:"socket"` // empty if unset
	SocketMode  os.FileMode `mapstructure:"socket_mode"`
	SocketGroup string      `mapstructure:"socket_group"`
	Listeners   []Listener  `mapstructure:"listeners"`
	StateDir    string      `mapstructure:"state_dir"`

	Legacy          bool          `mapstructure:"legacy"`
	Policy          string        `mapstructure:"policy"` // ordered, balanced or fastest
	Offload         string        `mapstructure:"offload"`
	RequireHardware bool          `mapstructure:"require_hardware"`
	Timeout         time.Duration `mapstructure:"timeout"` // of one request
	// OutageWait is the part of a provider's outage during which requests wait for it. Zero means that they never do.
	OutageWait time.Duration `mapstructure:"outage_wait"`
	// KeepRetired is how long a stored key that has been replaced outlasts its last holder.
	KeepRetired time.Duration `mapstructure:"keep_retired"`

	Log     Log     `mapstructure:"log"`
	Metrics Metrics `mapstructure:"metrics"`
	Remote  Remote  `mapstructure:"remote"`
	Audit   Audit   `mapstructure:"audit"`
	Limits  Limits  `mapstructure:"limits"`

	Providers []Provider `mapstructure:"providers"`
	Keys      []Key      `mapstructure:"keys"`
	// Wildcards are the entries of keys whose Remote is [EveryKey]. Keys does not have them.
	Wildcards []Key `mapstructure:"-"`

	// Warnings are about settings that work but are probably not meant.
	Warnings []string `mapstructure:"-"`
}

// KeepsWork reports whether libraries may keep the work that is not worth the trip.
func (c *Config) KeepsWork() bool { return c.Offload == OffloadWhenFaster && !c.RequireHardware }

// A Listener is a further socket, such as one inside a proxy's chroot. Its
// mode and group default to the main socket's.
type Listener struct {
	Path  string      `mapstructure:"path"`
	Mode  os.FileMode `mapstructure:"mode"`
	Group string      `mapstructure:"group"`
}

// Log says what the daemon writes to standard error.
type Log struct {
	Level  string `mapstructure:"level"`  // trace, debug, info, warn or error
	Format string `mapstructure:"format"` // text or json
	KeyUse string `mapstructure:"key_use"`
}

// Metrics says where metrics and health are served over HTTP.
type Metrics struct {
	Listen string `mapstructure:"listen"` // HOST:PORT; empty means nowhere
	Keys   bool   `mapstructure:"keys"`   // adds series that name keys
}

// Audit paces the comparison of work sent with counters risen.
type Audit struct {
	Enabled  bool          `mapstructure:"enabled"`
	Interval time.Duration `mapstructure:"interval"`
	Recheck  time.Duration `mapstructure:"recheck"`
	Grace    time.Duration `mapstructure:"grace"`
}

// Limits bound what callers may hold, in total and for each user.
type Limits struct {
	Connections         int    `mapstructure:"connections"`
	ConnectionsPerUser  int    `mapstructure:"connections_per_user"`
	Keys                int    `mapstructure:"keys"`
	KeysPerUser         int    `mapstructure:"keys_per_user"`
	Streams             int    `mapstructure:"streams"`
	StreamsPerUser      int    `mapstructure:"streams_per_user"`
	Queue               int    `mapstructure:"queue"`
	QueuePerUser        int    `mapstructure:"queue_per_user"`
	SharedMemory        int64  `mapstructure:"shared_memory"` // in bytes
	SharedMemoryPerUser int64  `mapstructure:"shared_memory_per_user"`
	RatePerUser         string `mapstructure:"rate_per_user"` // for keyring.ParseRate
}

// A Provider is the CPU, one token, one OpenSSL module, or a pool of other hosts.
type Provider struct {
	Name string `mapstructure:"name"`
	Type string `mapstructure:"type"`

	Kernel string `mapstructure:"kernel"` // auto, ifma or scalar; empty for a token

	Module      string        `mapstructure:"module"`
	Token       string        `mapstructure:"token"` // a label or a pkcs11: URI
	PINFile     string        `mapstructure:"pin_file"`
	InitString  string        `mapstructure:"init_string"`
	User        string        `mapstructure:"user"`         // that the worker runs as
	Env         []string      `mapstructure:"env"`          // NAME=value, for the worker
	Sessions    int           `mapstructure:"sessions"`     // zero means the default
	Workers     int           `mapstructure:"workers"`      // processes; zero means one
	HangTimeout time.Duration `mapstructure:"hang_timeout"` // zero means the default

	Engine   string   `mapstructure:"engine"`   // an OpenSSL ENGINE's id or path
	Provider string   `mapstructure:"provider"` // or an OpenSSL provider's
	Options  []string `mapstructure:"options"`  // NAME=value, in order
	Held     []string `mapstructure:"-"`        // the load of each key that it may hold

	Servers     []string `mapstructure:"servers"`     // HOST:PORT
	ServerName  string   `mapstructure:"server_name"` // in their certificates, if it is not each one's HOST
	Certificate string   `mapstructure:"certificate"` // this host's
	Key         string   `mapstructure:"key"`
	CA          string   `mapstructure:"ca"`

	// Profiles is the setting as written. Loading merges it into Counters.
	Profiles []string     `mapstructure:"profile"`
	Counters []kstat.Spec `mapstructure:"counters"`
}

// A Key is a named key, in a token (URI), in an OpenSSL module (Load), in a pool (Remote) or in a file.
type Key struct {
	Name           string `mapstructure:"name"`
	URI            string `mapstructure:"uri"`
	Load           string `mapstructure:"load"`
	Remote         string `mapstructure:"remote"`
	File           string `mapstructure:"file"`
	PassphraseFile string `mapstructure:"passphrase_file"`
	Certificate    string `mapstructure:"certificate"`
	// Type is set only for a file that holds a bare secret key.
	Type      string   `mapstructure:"type"`
	Providers []string `mapstructure:"providers"` // empty means all
	Allow     *Allow   `mapstructure:"allow"`     // nil admits whoever can open the socket
	Uses      op.Uses  `mapstructure:"uses"`
	Rate      string   `mapstructure:"rate"` // for keyring.ParseRate
}

// Allow lists who may use a key: accounts by name or by number, and other hosts by the names in their certificates.
type Allow struct {
	Users   []string `mapstructure:"users"`
	Groups  []string `mapstructure:"groups"`
	Clients []string `mapstructure:"clients"`
}

// Default returns the configuration that holds when there is no file.
func Default() *Config {
	return &Config{
		Version:     formatVersion,
		SocketMode:  defaultSocketMode,
		StateDir:    defaultStateDir(),
		Policy:      "ordered",
		Offload:     OffloadAlways,
		Timeout:     15 * time.Second,
		OutageWait:  10 * time.Second,
		KeepRetired: 24 * time.Hour,
		Log:         Log{Level: "info", Format: "text", KeyUse: KeyUseOff},
		Audit:       Audit{Enabled: true, Interval: 5 * time.Second, Recheck: 10 * time.Minute, Grace: 2 * time.Minute},
		Limits: Limits{
			Connections: 16384, ConnectionsPerUser: 8192,
			Keys: 65536, KeysPerUser: 32768,
			Streams: 65536, StreamsPerUser: 16384,
			Queue: 32768, QueuePerUser: 16384,
			SharedMemory: 4 << 30, SharedMemoryPerUser: 2 << 30,
		},
		Providers: []Provider{{Name: "cpu", Type: TypeCPU, Kernel: "auto"}},
	}
}

func defaultStateDir() string {
	// systemd joins several state folders with colons.
	if dir, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":"); filepath.IsAbs(dir) {
		return dir
	}
	home, _ := os.UserHomeDir()
	base := cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state"))
	if os.Geteuid() == 0 || !filepath.IsAbs(base) {
		return systemStateDir
	}
	return filepath.Join(base, "p11accel")
}
