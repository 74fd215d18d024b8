package daemon

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// notify does nothing outside systemd, and has nobody to tell if it fails.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }

func notifyReady()    { notify(systemd.SdNotifyReady) }
func notifyStopping() { notify(systemd.SdNotifyStopping) }

func notifyReloading() { notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec()) }

// feedWatchdog reports in only while the workers that read requests still turn.
// A token that is down is not a reason to restart the daemon.
func (d *daemon) feedWatchdog(ctx context.Context) {
	interval, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		d.log.Warn("ignoring systemd's watchdog", "error", err)
	}
	for interval > 0 && d.engine.Ping(ctx) == nil {
		notify(systemd.SdNotifyWatchdog)
		time.Sleep(interval / 3)
	}
}
