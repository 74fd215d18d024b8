package daemon

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
)

// A managed key's name is also a file's, and a label on a token.
var managedName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

func (d *daemon) listKeys(ctx context.Context, s *engine.Session, _ control.None) ([]control.Key, error) {
	d.findMissingKeys(ctx)
	return d.keyRows(s.Caller()), nil
}

// findMissingKeys looks again for keys whose token may have come back.
func (d *daemon) findMissingKeys(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	d.engine.FindKeys(ctx, false)
}

func (d *daemon) keyRows(caller engine.Caller) []control.Key {
	rows, origins := []control.Key{}, d.current.Load().keys.origins
	for _, k := range d.engine.Keys(caller) {
		info, from := k.Info, origins[k.Info.Name]
		row := control.Key{Name: info.Name, Bits: info.Key.Bits, Uses: info.Uses.Names(), Managed: from.managed}
		if info.Key.Type != 0 {
			row.Type = info.Key.String()
		}
		if info.SPKI != nil {
			row.Fingerprint = hex.EncodeToString(info.ID)
		}
		if caller.Admin {
			row.Location = from.location
		}
		if k.Problem != nil {
			row.Problem = k.Problem.Error()
		}
		rows = append(rows, row)
	}
	for name, from := range origins {
		if from.problem != nil && caller.Admin {
			problem := fmt.Sprintf("key %q cannot be loaded: %v", name, from.problem)
			rows = append(rows, control.Key{Name: name, Uses: []string{}, Location: from.location, Managed: true, Problem: problem})
		}
	}
	slices.SortFunc(rows, func(a, b control.Key) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

// addKey generates or imports a key: on a token if the provider is one, and
// otherwise in the state folder.
func (d *daemon) addKey(ctx context.Context, s *engine.Session, k control.NewKey) (control.Key, error) {
	defer k.Key.Wipe()
	// A caller that leaves halfway must not leave a key on a token that nothing names.
	ctx = context.WithoutCancel(ctx)
	cfg := d.current.Load().cfg
	record := keyRecord{Version: stateVersion, Uses: k.Uses.Names(), Users: k.Users, Groups: k.Groups, Certificate: k.Certificate}
	draft, err := record.access(k.Name)
	if err == nil {
		err = d.checkNameFree(k.Name)
	}
	if err == nil && len(k.Key.Private) > 0 {
		err = setMaterial(&draft, k.Key, cfg)
	} else if err == nil {
		err = engine.CheckSpec(provider.KeySpec{Type: k.Key.Type, Bits: k.Key.Bits}, cfg.Legacy)
	}
	defer wipeKeys([]engine.KeyDef{draft})
	if err != nil {
		return control.Key{}, err
	}

	name := cmp.Or(k.Provider, cfg.Providers[0].Name)
	p, err := d.engine.Provider(name)
	if err != nil {
		return control.Key{}, err
	}
	spec := provider.KeySpec{Type: k.Key.Type, Bits: k.Key.Bits}
	store, onToken := p.(provider.KeyStore)
	if onToken {
		record.URI, err = store.NewLocator(ctx, k.Name, k.Key.Type)
	}
	switch {
	case err != nil:
	case !onToken:
		record.PEM, err = pemOf(draft.Material, spec)
	case draft.Material != nil:
		err = store.ImportKey(ctx, record.URI, *draft.Material)
	default:
		err = store.GenerateKey(ctx, record.URI, spec)
	}
	if err != nil {
		return control.Key{}, fmt.Errorf("cannot make key %q on %s: %w", k.Name, name, err)
	}
	if onToken {
		record.Provider = name
	}
	if err := d.publishKey(k.Name, record); err != nil {
		if onToken {
			err = errors.Join(err, store.DeleteKey(ctx, record.URI))
		}
		return control.Key{}, err
	}
	d.log.Info("key added", "key", k.Name, "provider", name, "by", userName(s.Caller().UID))
	rows, _ := d.listKeys(ctx, s, control.None{})
	if i := slices.IndexFunc(rows, func(row control.Key) bool { return row.Name == k.Name }); i >= 0 {
		return rows[i], nil
	}
	return control.Key{}, op.ErrUnknownKey.Errorf("key %q was deleted as soon as it was made", k.Name)
}

func pemOf(material *op.Key, spec provider.KeySpec) (string, error) {
	if material == nil {
		generated, err := cpu.Generate(spec)
		if err != nil {
			return "", err
		}
		defer generated.Wipe()
		material = &generated
	}
	encoded, err := keyfile.Marshal(*material)
	defer clear(encoded)
	return string(encoded), err
}

func (d *daemon) checkNameFree(name string) error {
	if !managedName.MatchString(name) {
		return op.ErrInvalid.Errorf("%.80q cannot name a key: use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	from, taken := d.current.Load().keys.origins[name]
	switch {
	case taken && from.managed:
		return op.ErrExists.Errorf("key %q already exists: choose another name, or run `p11accel key delete %s` first", name, name)
	case taken:
		return op.ErrExists.Errorf("key %q already exists in the configuration: choose another name", name)
	}
	return d.state.unusable
}

// publishKey stores a record and makes its key usable.
func (d *daemon) publishKey(name string, record keyRecord) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if err := d.checkNameFree(name); err != nil { // making the key took time
		return err
	}
	now := d.current.Load()
	def, err := record.define(name, now.cfg)
	if err == nil {
		err = createRecord(d.state.keyPath(name), record)
	}
	if err != nil {
		wipeKeys([]engine.KeyDef{def})
		return fmt.Errorf("cannot record key %q: %w", name, err)
	}
	d.engine.SetKey(def)
	d.current.Store(&setup{now.cfg, now.keys.with(name, &origin{location: record.location(d.state, name), managed: true})})
	return nil
}

func (d *daemon) deleteKey(ctx context.Context, s *engine.Session, r control.Removal) (none control.None, err error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	now := d.current.Load()
	from, known := now.keys.origins[r.Name]
	switch {
	case !known:
		return none, op.ErrUnknownKey.Errorf("no key named %.128q: see `p11accel key list`", r.Name)
	case !from.managed:
		return none, op.ErrInvalid.Errorf("key %q comes from %s: remove it there and reload; its file or token is left alone", r.Name, now.cfg.File)
	}
	record, err := d.state.readKey(r.Name)
	if err == nil && record.URI != "" && !r.Forget {
		err = d.deleteFromToken(context.WithoutCancel(ctx), record, now.cfg)
	}
	if err != nil && !r.Forget {
		return none, fmt.Errorf("cannot delete key %q: %w; --forget drops only its name", r.Name, err)
	}
	if err := d.state.removeKey(r.Name); err != nil && !errors.Is(err, os.ErrNotExist) {
		return none, err
	}
	d.engine.RemoveKey(r.Name)
	d.current.Store(&setup{now.cfg, now.keys.with(r.Name, nil)})
	d.log.Info("key deleted", "key", r.Name, "by", userName(s.Caller().UID))
	return none, nil
}

func (d *daemon) deleteFromToken(ctx context.Context, record keyRecord, cfg *config.Config) error {
	holders, err := record.holders(cfg)
	if err != nil {
		return err
	}
	p, err := d.engine.Provider(holders[0])
	if err != nil {
		return err
	}
	store, ok := p.(provider.KeyStore)
	if !ok {
		return op.ErrUnsupported.Errorf("%s stores no keys", holders[0])
	}
	return store.DeleteKey(ctx, record.URI)
}
