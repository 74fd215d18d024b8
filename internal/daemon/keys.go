package daemon

import (
	"context"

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
	if row.Can, row.Fingerprint = row.Uses, fingerprint(info); info.Key.Type != 0 {
		row.Type, row.Can = info.Key.String(), append([]string{}, (info.Uses&usefulFor(info.Key)&^k.Forbidden()).Names()...)
	}
	if caller.Admin() {
		row.Location = k.Origin.Location
	}
	if k.Problem != nil {
		row.Problem = k.Problem.Error()
	}
	return row
}
