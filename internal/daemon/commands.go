package daemon

import (
	"context"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/control/evidence"
)

func (d *daemon) handleCommands() {
	control.Handle(d.commands, control.Status, func(_ context.Context, s *engine.Session, _ control.None) (control.DaemonStatus, error) {
		<-d.settled
		return d.status(s.Caller()), nil
	})
	control.Handle(d.commands, control.Pin, func(_ context.Context, s *engine.Session, provider string) (control.None, error) {
		return control.None{}, s.Pin(provider)
	})
	control.Handle(d.commands, control.SelfTest, d.selfTest)
	control.Handle(d.commands, control.ListKeys, d.listKeys)
	control.Handle(d.commands, control.ShowKey, d.showKey)
	control.Handle(d.commands, control.ListKeyUse, d.listKeyUse)
	control.Handle(d.commands, evidence.Kstat, d.kstat)
	d.handleVerify()
	control.Handle(d.commands, control.CPUTime, cpuTime)
	d.commands[ipc.ListLabels], d.commands[ipc.ChangeObjects] = d.listLabels, d.changeObjects

	handleAdmin(d, control.AddKey, d.addKey)
	handleAdmin(d, control.AddLimitedKey, d.addKey)
	handleAdmin(d, control.ReplaceKey, d.replaceKey)
	handleAdmin(d, control.SetKey, d.setKey)
	handleAdmin(d, control.DeleteKey, d.deleteKey)
	handleAdmin(d, control.DeleteKeyIf, d.deleteKey)
	handleAdmin(d, control.ListState, d.listState)
	handleAdmin(d, control.RestoreKey, d.restoreKey)
	handleAdmin(d, control.RestoreSecret, d.restoreSecret)
	handleAdmin(d, control.KeyPaths, d.keyPaths)
	handleAdmin(d, control.NotePaths, d.notePaths)
	d.handleProvider(control.DisableProvider, d.engine.Disable)
	d.handleProvider(control.EnableProvider, func(_ context.Context, name string) error {
		defer d.findNow()
		return d.engine.Enable(name)
	})
	d.handleProvider(control.RetryProvider, d.retryProvider)
}

// handleAdmin makes f answer c for root and the daemon's user only.
func handleAdmin[In, Out any](d *daemon, c control.Command[In, Out], f func(context.Context, *engine.Session, In) (Out, error)) {
	control.Handle(d.commands, c, func(ctx context.Context, s *engine.Session, in In) (out Out, err error) {
		if err := checkAdmin(s.Caller()); err != nil {
			return out, err
		}
		defer d.offers.wake() // a key that has gone may have hidden one of a pool's
		return f(ctx, s, in)
	})
}

func checkAdmin(caller keyring.Principal) error {
	if !caller.Admin() {
		return op.ErrDenied.Errorf("%s may not manage keys or providers: that is for root and the daemon's user", caller)
	}
	return nil
}

func (d *daemon) handleProvider(c control.Command[string, control.None], f func(ctx context.Context, name string) error) {
	handleAdmin(d, c, func(ctx context.Context, s *engine.Session, name string) (control.None, error) {
		err := f(ctx, name)
		if err == nil {
			d.log.Info(string(c), "provider", name, "by", d.names.lookUp(s.Caller().UID()))
		}
		return control.None{}, err
	})
}

func (d *daemon) retryProvider(ctx context.Context, name string) error {
	p, err := d.engine.Provider(name)
	if err != nil {
		return err
	}
	if p.Recoverer() == nil {
		return op.ErrInvalid.Errorf("%s has no PIN to try", name)
	}
	defer d.findNow()
	return p.Recoverer().Retry(ctx)
}
