package daemon

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/ipc/control"
)

// findTimeout is how long anyone waits for tokens to find their keys.
const findTimeout = 5 * time.Second

func (d *daemon) listKeys(ctx context.Context, s *engine.Session, _ control.None) ([]control.Key, error) {
	d.findKeys(ctx)
	rows := []control.Key{}
	for _, k := range d.engine.Keys.List(s.Caller()) {
		rows = append(rows, keyRow(k, s.Caller()))
	}
	return rows, nil
}

// findKeys looks for the keys that are new, or whose token may have come back.
func (d *daemon) findKeys(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	d.engine.Keys.Find(ctx)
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
