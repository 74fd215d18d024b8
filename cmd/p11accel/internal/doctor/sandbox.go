package doctor

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/service"
)

const (
	unitName     = service.UnitName
	dropInSource = "/usr/share/p11accel/systemd"
	dropInFolder = "/etc/systemd/system/" + unitName + ".d"
)

// A need is something that the hardened service forbids without a drop-in.
type need struct {
	dropIn, why string
	status      Status // if it is missing
}

// grants says, for each drop-in, whether a unit has what it gives.
var grants = map[string]func(service.Unit) bool{
	"devices": func(u service.Unit) bool { return !u.On("PrivateDevices") },
	"qat": func(u service.Unit) bool {
		return !u.On("PrivateDevices") && u.Last("LimitMEMLOCK") != "" && u.Last("SupplementaryGroups") != ""
	},
	"nitrox": func(u service.Unit) bool { return !u.On("PrivateDevices") },
	"afalg": func(u service.Unit) bool {
		return u.Last("RestrictAddressFamilies") == "" || strings.Contains(strings.Join(u["RestrictAddressFamilies"], " "), "AF_ALG")
	},
	"counters":    func(u service.Unit) bool { return !u.On("NoNewPrivileges") },
	"credentials": func(u service.Unit) bool { return u.Last("LoadCredential")+u.Last("LoadCredentialEncrypted") != "" },
	"worker-user": func(u service.Unit) bool { return strings.Contains(u.Last("AmbientCapabilities"), "CAP_SETUID") },
	"network":     hasNetwork,
	"remote":      hasNetwork,
}

func hasNetwork(u service.Unit) bool {
	return u.Last("IPAddressDeny") == "" || u.Last("IPAddressAllow") != "" && u.Last("IPAddressAllow") != "localhost"
}

var remoteModule = regexp.MustCompile(`(?i)\bssh\b|cloudhsm|cryptoki2|cknfast|nethsm|kms`)

func (e *exam) needs() (needs []need) {
	for _, p := range e.moduleProviders() {
		add := func(dropIn string, status Status, why string) {
			needs = append(needs, need{dropIn, p.Name + " " + why, status})
		}
		if p.User != "" {
			add("worker-user", Failure, "runs as another user")
		}
		if strings.HasPrefix(p.PINFile, "/run/credentials/") {
			add("credentials", Failure, "takes its PIN from systemd")
		}
		if dropIn := openSSLDropIn(p); dropIn != "" && !e.isUp(p) {
			add(dropIn, Failure, "needs its device")
		} else if remoteModule.MatchString(strings.Join(slices.Concat([]string{p.Module}, p.Options, p.Env), " ")) {
			add("network", Failure, "reaches its device over the network")
		} else if !e.inSoftware[p.Name] && !e.isUp(p) {
			add("devices", Warning, "may need a device node")
			add("network", Warning, "may be a network HSM")
		}
		for _, counters := range p.Counters {
			switch {
			case len(counters.Command) > 0 && filepath.Base(counters.Command[0]) == "ssh":
				add("network", Failure, "reads its counters over SSH")
			case len(counters.Command) > 0 && filepath.Base(counters.Command[0]) == "sudo":
				add("counters", Failure, "reads its counters through sudo")
			case strings.HasPrefix(counters.File(), "/sys/kernel/debug/"):
				add("counters", Failure, "has counters that only root can read, for which it needs a copy made by root, or a `counters.command` with sudo")
			}
		}
	}
	if e.cfg != nil && e.cfg.Metrics.Listen != "" && !onLoopback(e.cfg.Metrics.Listen) {
		needs = append(needs, need{"network", "metrics are served beyond loopback", Failure})
	}
	return append(needs, e.poolNeeds()...)
}

func (e *exam) isUp(p config.Provider) bool {
	if e.status != nil {
		for _, running := range e.status.Providers {
			if running.Name == p.Name {
				return running.Reason == ""
			}
		}
	}
	return false
}

func (e *exam) checkSandbox() {
	e.check = "systemd"
	u, missing := service.ReadUnit(e.unitRoot), false
	for _, n := range e.needs() {
		fix := fmt.Sprintf("install -D -m 644 -t %s %s/%s.conf && systemctl daemon-reload && systemctl restart p11accel", dropInFolder, dropInSource, n.dropIn)
		switch {
		case u == nil:
			e.report(Note, fix, "%s: under %s, that takes the drop-in %s.conf", n.why, unitName, n.dropIn)
		case !grants[n.dropIn](u):
			e.report(n.status, fix, "%s, which %s forbids without the drop-in %s.conf", n.why, unitName, n.dropIn)
			missing = true
		}
	}
	if u != nil && !missing {
		e.report(OK, "", "%s has the drop-ins that this configuration needs", unitName)
	}
}
