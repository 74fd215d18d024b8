package daemon

import (
	"context"
	"encoding/hex"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/ipc/control"
)

func (d *daemon) listKeys(_ context.Context, s *engine.Session, _ control.None) ([]control.Key, error) {
	<-d.settled
	rows := []control.Key{}
	for _, k := range d.engine.Keys.List(s.Caller()) {
		rows = append(rows, keyRow(k, s.Caller()))
	}
	return rows, nil
}

func keyRow(k keyring.Entry, caller keyring.Principal) control.Key {
	info := k.Info
	row := control.Key{Name: info.Name, Bits: info.Key.Bits, Uses: info.Uses.Names(), Managed: k.Origin.Stored}
	if info.Key.Type != 0 {
		row.Type = info.Key.String()
	}
	if info.SPKI != nil {
		row.Fingerprint = hex.EncodeToString(info.ID)
	}
	if caller.Admin() {
		row.Location = k.Origin.Location
	}
	if k.Problem != nil {
		row.Problem = k.Problem.Error()
	}
	return row
}
