package daemon

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
)

// stateVersion is the format of state.json and of each file in keys/.
const stateVersion = 1

var errNewerState = errors.New("was written by a newer p11accel")

// A stateFolder holds what outlives the daemon. Its files are only ever
// created whole or removed, never rewritten.
type stateFolder struct {
	path   string
	secret [32]byte
	// unusable is set when a daemon with no configuration file has nowhere to
	// keep state. It can still serve transparent keys.
	unusable error
}

type stateRecord struct {
	Version int    `json:"version"`
	Secret  []byte `json:"secret"`
}

// A keyRecord is a key that `key generate` or `key import` made.
type keyRecord struct {
	Version     int      `json:"version"`
	Uses        []string `json:"uses"`
	Users       []string `json:"users,omitempty"`
	Groups      []string `json:"groups,omitempty"`
	Certificate []byte   `json:"certificate,omitempty"`
	// Either the key is on a token, or it is here.
	Provider string `json:"provider,omitempty"`
	URI      string `json:"uri,omitempty"`
	PEM      string `json:"pem,omitempty"`
}

func openStateFolder(cfg *config.Config) (*stateFolder, error) {
	s := &stateFolder{path: cfg.StateDir}
	rand.Read(s.secret[:])
	path := filepath.Join(s.path, "state.json")
	record, err := readRecord[stateRecord](path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createRecord(path, stateRecord{stateVersion, s.secret[:]}); err == nil || errors.Is(err, fs.ErrExist) {
			record, err = readRecord[stateRecord](path)
		}
	}
	if _, inaccessible := errors.AsType[*fs.PathError](err); inaccessible {
		err = fmt.Errorf("cannot use the state folder %s: %w; let this user write there, or set state_dir", s.path, err)
		if cfg.File == "" {
			s.unusable = err
			return s, nil
		}
	}
	if err == nil && copy(s.secret[:], record.Secret) != len(s.secret) {
		err = errDamaged(path)
	}
	return s, err
}

func errDamaged(path string) error {
	return fmt.Errorf("%s is damaged: restore it from a backup, or remove it", path)
}

func readRecord[T stateRecord | keyRecord](path string) (record T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return record, err
	}
	defer clear(data)
	var head struct{ Version int }
	if json.Unmarshal(data, &head) == nil && head.Version > stateVersion {
		return record, fmt.Errorf("%s %w (format %d; this one reads up to %d): upgrade p11accel", path, errNewerState, head.Version, stateVersion)
	}
	if head.Version < 1 || json.Unmarshal(data, &record) != nil {
		return record, errDamaged(path)
	}
	return record, nil
}

// createRecord makes a whole, durable file or none, and never replaces one.
func createRecord[T stateRecord | keyRecord](path string, record T) error {
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	defer clear(data)
	folder := filepath.Dir(path)
	if err := makeReachable(filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder, ".draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = fmt.Fprintf(draft, "%s\n", data)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); err != nil {
		return err
	}
	return syncFolder(folder)
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

func (s *stateFolder) keyPath(name string) string { return filepath.Join(s.path, "keys", name+".json") }

func (s *stateFolder) keyNames() (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(s.path, "keys"))
	if absent := s.unusable != nil || errors.Is(err, fs.ErrNotExist); absent {
		return nil, nil
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			names = append(names, name)
		}
	}
	return names, err
}

func (s *stateFolder) readKey(name string) (keyRecord, error) {
	return readRecord[keyRecord](s.keyPath(name))
}

func (s *stateFolder) removeKey(name string) error {
	if err := os.Remove(s.keyPath(name)); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(s.keyPath(name)))
}

func (r keyRecord) location(s *stateFolder, name string) string {
	if r.URI != "" {
		return r.URI
	}
	return s.keyPath(name)
}

// access returns the part of the record's definition that says who may do what.
func (r keyRecord) access(name string) (def engine.KeyDef, err error) {
	def = engine.KeyDef{Name: name, Certificate: r.Certificate}
	if def.Uses, err = op.ParseUses(r.Uses); err == nil && len(r.Users)+len(r.Groups) > 0 {
		def.Allow, err = resolveAllow(&config.Allow{Users: r.Users, Groups: r.Groups})
	}
	return def, err
}

func (r keyRecord) define(name string, cfg *config.Config) (engine.KeyDef, error) {
	def, err := r.access(name)
	if err != nil {
		return def, err
	}
	if def.Locator = r.URI; r.URI != "" {
		def.Holders, err = r.holders(cfg)
		return def, err
	}
	material, err := keyfile.Parse([]byte(r.PEM), keyfile.Options{})
	if err == nil {
		err = setMaterial(&def, material, cfg)
	}
	return def, err
}

// holders is the provider that the key was made on or, if that has been
// renamed, any that has its token.
func (r keyRecord) holders(cfg *config.Config) ([]string, error) {
	if same, err := holdersOf(cfg, engine.KeyDef{Locator: r.URI, Providers: []string{r.Provider}}); err == nil {
		return same, nil
	}
	return holdersOf(cfg, engine.KeyDef{Locator: r.URI})
}
