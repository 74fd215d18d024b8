package daemon

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
)

// maxLabel bounds an object's id and a certificate's label, which every search of the module fetches.
const maxLabel = 255

func (d *daemon) listLabels(_ context.Context, s *engine.Session, _ []byte) ([]byte, error) {
	<-d.settled
	var list ipc.LabelList
	for name, labels := range d.engine.Keys.Labels(s.Caller()) {
		list = append(list, ipc.Labels{Name: name, ObjectID: []byte(labels.ID), CertificateLabel: []byte(labels.Certificate)})
	}
	slices.SortFunc(list, func(a, b ipc.Labels) int { return cmp.Compare(a.Name, b.Name) })
	return list.Encode(), nil
}

// changeObjects does for the PKCS#11 module what `key generate`, `key import` and `key set` do.
func (d *daemon) changeObjects(ctx context.Context, s *engine.Session, argument []byte) ([]byte, error) {
	var c ipc.ObjectChange
	if err := checkAdmin(s.Caller()); err != nil {
		return nil, err
	}
	if ipc.Decode(argument, &c) != nil {
		return nil, op.ErrInvalid.Errorf("the argument of %s is malformed", ipc.ChangeObjects)
	}
	if len(c.ObjectID) > maxLabel || len(c.CertificateLabel) > maxLabel || !utf8.Valid(c.CertificateLabel) {
		return nil, op.ErrInvalid.Errorf("an id has at most %d bytes, and a label as many in UTF-8", maxLabel)
	}
	if c.Action == ipc.AddKey {
		if c.Key.Type.Algorithm() == 0 {
			return nil, op.ErrInvalid.Errorf("%s keys are not pairs: use `p11accel key import` or `p11accel key generate`", c.Key.Type)
		}
		_, err := d.addLabelledKey(ctx, s, control.NewKey{Name: c.Name, Key: c.Key, Uses: c.Uses}, &state.Labels{ID: bytes.Clone(c.ObjectID)})
		return nil, err
	}

	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return nil, err
	}
	c.Certificate, c.ObjectID = bytes.Clone(c.Certificate), bytes.Clone(c.ObjectID) // the frame is wiped, and these are kept
	switch c.Action {
	case ipc.Relabel:
		return nil, d.editObjects(ctx, s, c.Name, c.KeyID, func(r *state.Record, _ op.Key) error {
			if c.ObjectID != nil {
				r.Labels.ID = c.ObjectID
			}
			r.Labels.Certificate = cmp.Or(string(c.CertificateLabel), r.Labels.Certificate)
			return nil
		})
	case ipc.DropCertificate:
		return nil, d.editObjects(ctx, s, c.Name, c.KeyID, func(r *state.Record, _ op.Key) error {
			r.SetCertificates(nil)
			r.Labels.Certificate = ""
			return nil
		})
	case ipc.AddCertificate:
		return nil, d.addCertificate(ctx, s, c)
	}
	return nil, op.ErrUnsupported.Errorf("this daemon has no action %d on objects: restart it if it was upgraded", c.Action)
}

// editObjects changes the record of the version with this id. d.keyCommand is held.
func (d *daemon) editObjects(ctx context.Context, s *engine.Session, name string, id []byte, edit func(*state.Record, op.Key) error) error {
	entry, r, err := d.storedKey(ctx, name)
	defer r.Wipe()
	if err != nil {
		return err
	}
	if entry.Info.ID == nil || !bytes.Equal(entry.Info.ID, id) {
		return op.ErrKeyChanged.Errorf("key %q has been replaced: search for it again", name)
	}
	r.Labels = cmp.Or(r.Labels, new(state.Labels))
	if err = edit(&r, entry.Info.Key); err == nil {
		d.changing.Lock()
		defer d.changing.Unlock()
		err = d.install(name, r, func() error { return d.state.Rewrite(name, r) })
	}
	if err != nil {
		return fmt.Errorf("cannot change key %q: %w", name, err)
	}
	d.log.Info("key changed", "key", name, "by", config.UserName(s.Caller().UID()))
	return nil
}

// addCertificate gives a certificate to the key that it is for, in place of any other. Java stores
// a chain from the leaf up, so one that is for no key joins each chain that it continues.
func (d *daemon) addCertificate(ctx context.Context, s *engine.Session, c ipc.ObjectChange) error {
	keys := d.engine.Keys.List(keyring.Daemon())
	if owner, found := certifiedKey(keys, c); found {
		return d.editObjects(ctx, s, owner.Name, owner.ID, func(r *state.Record, public op.Key) error {
			issuers := slices.DeleteFunc(r.Certificates(), func(der []byte) bool { return keyfile.Certifies(der, public) })
			own, err := keyfile.Certificates(append(issuers, c.Certificate)).For(public)
			r.SetCertificates(own)
			r.Labels.Certificate = cmp.Or(string(c.CertificateLabel), r.Labels.Certificate)
			return err
		})
	}

	err := op.ErrInvalid.Errorf("the certificate is for no named key, and issued none that was stored through PKCS#11: store the key first")
	for _, k := range keys {
		if k.Origin.Labels == nil || k.Info.Certificate == nil {
			continue
		}
		chain, _ := keyfile.Certificates(slices.Concat(k.Info.Chain, [][]byte{c.Certificate})).For(k.Info.Key)
		if !slices.ContainsFunc(chain, func(der []byte) bool { return bytes.Equal(der, c.Certificate) }) {
			continue
		}
		if err = d.editObjects(ctx, s, k.Info.Name, k.Info.ID, func(r *state.Record, _ op.Key) error {
			r.SetCertificates(chain)
			return nil
		}); err != nil {
			break
		}
	}
	return err
}

// certifiedKey finds a certificate's key. Among several names for it, the labels choose, and then a stored key comes first.
func certifiedKey(keys []keyring.Entry, c ipc.ObjectChange) (owner op.KeyInfo, found bool) {
	public, ok := keyfile.CertifiedKey(c.Certificate)
	stored := false
	for _, k := range keys {
		if !ok || !k.Info.Key.SamePublic(public) {
			continue
		}
		if labels := k.Origin.Labels; k.Info.Name == string(c.CertificateLabel) || labels != nil && labels.ID != "" && labels.ID == string(c.ObjectID) {
			return k.Info, true
		}
		if !found || k.Origin.Stored && !stored {
			owner, found, stored = k.Info, true, k.Origin.Stored
		}
	}
	return owner, found
}
