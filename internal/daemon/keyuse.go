package daemon

import (
	"context"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/keylog"
	"github.com/p11accel/p11accel/ipc/control"
)

// newKeyLog has a logger of its own, since log.key_use and not log.level says what it writes.
func (d *daemon) newKeyLog(settings config.Log) *keylog.Log {
	settings.Level = "info"
	return keylog.New(newLogger(settings), d.names.lookUp)
}

func (d *daemon) witness(cfg *config.Config) engine.Witness {
	if cfg.Log.KeyUse == config.KeyUseOff {
		return nil
	}
	return d.keyLog
}

func (d *daemon) listKeyUse(_ context.Context, s *engine.Session, _ control.None) ([]control.KeyUse, error) {
	return d.keyUse(s.Caller(), false), nil
}

func (d *daemon) keyUse(who keyring.Principal, idle bool) []control.KeyUse {
	all := []control.KeyUse{}
	for _, u := range d.engine.Keys.Usages(who, idle) {
		all = append(all, control.KeyUse(u))
	}
	return all
}
