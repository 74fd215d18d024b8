package daemon

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/hex"
	"os/user"
	"slices"
	"strconv"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
)

func (d *daemon) showKey(_ context.Context, s *engine.Session, name string) (k control.KeyDetail, err error) {
	<-d.settled
	caller := s.Caller()
	entries := d.engine.Keys.List(caller)
	i := slices.IndexFunc(entries, func(e keyring.Entry) bool { return e.Info.Name == name })
	if i < 0 {
		return k, op.ErrUnknownKey.Errorf("no key named %.128q that %s may use: see `p11accel key list`", name, caller)
	}
	entry, use := entries[i], entries[i].Usage
	k = control.KeyDetail{Key: keyRow(entry, caller), Providers: entry.Rules.Providers, Rate: entry.Rules.Rate.String(),
		Certificate: describeCertificate(entry.Info), Versions: []control.KeyVersion{}, Holders: d.holders(name, caller),
		Use: control.KeyUse{Name: name, OK: use.OK, Refused: use.Refused, Failed: use.Failed, Last: use.Last}}
	if rule, restricted := entry.Info.Key.PSS(); restricted {
		k.Restriction = rule.String()
	}
	if caller.Admin() {
		k.Allow, k.Paths = describeAllow(entry.Rules.Allow), d.pathsOf(entry)
	}
	holders, retired := d.engine.Holders(name), d.state.Retired()[name]
	for _, v := range d.engine.Keys.Versions(name) {
		row := control.KeyVersion{Current: v.Current, Type: v.Key.String(), Fingerprint: fingerprint(v.KeyInfo)}
		if caller.Admin() {
			row.Location = v.Origin.Location
		}
		for _, h := range holders {
			if bytes.Equal(h.ID, v.ID) && caller.Sees(h.Principal) {
				row.Holders++
			}
		}
		for _, old := range retired {
			if last, err := old.LastHeld(); err == nil && !v.Current && bytes.Equal(retiredID(old), v.ID) {
				row.KeptUntil = last.Add(d.config().KeepRetired)
			}
		}
		k.Versions = append(k.Versions, row)
	}
	return k, nil
}

// fingerprint is empty for a key with no public half, whose id is no value to publish.
func fingerprint(info op.KeyInfo) string {
	if info.SPKI == nil {
		return ""
	}
	return hex.EncodeToString(info.ID)
}

// holders lists those that the asker may see.
func (d *daemon) holders(name string, asker keyring.Principal) []control.Holder {
	rows, versions := []control.Holder{}, d.engine.Keys.Versions(name)
	for _, h := range d.engine.Holders(name) {
		if !asker.Sees(h.Principal) {
			continue
		}
		row := control.Holder{PID: h.PID, User: h.String(), Client: h.Client}
		if h.ClientNames() == nil {
			row.User = config.UserName(h.UID())
		}
		for _, v := range versions {
			if bytes.Equal(v.ID, h.ID) {
				row.Current, row.Fingerprint = v.Current, fingerprint(v.KeyInfo)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func describeAllow(allow *keyring.Allow) *control.Allow {
	if allow == nil {
		return &control.Allow{AnyUser: true}
	}
	row := new(control.Allow)
	for _, uid := range allow.Users {
		row.Users = append(row.Users, config.UserName(uid))
	}
	for _, gid := range allow.Groups {
		name := strconv.FormatUint(uint64(gid), 10)
		if group, err := user.LookupGroupId(name); err == nil {
			name = group.Name
		}
		row.Groups = append(row.Groups, name)
	}
	for _, pattern := range allow.Clients {
		row.Clients = append(row.Clients, string(pattern))
	}
	return row
}

func describeCertificate(info op.KeyInfo) *control.Certificate {
	if info.Certificate == nil {
		return nil
	}
	row := &control.Certificate{Chain: max(1, len(info.Chain))}
	if c, err := x509.ParseCertificate(info.Certificate); err == nil {
		row.Subject, row.Names, row.NotAfter = c.Subject.String(), c.DNSNames, c.NotAfter
	}
	return row
}
