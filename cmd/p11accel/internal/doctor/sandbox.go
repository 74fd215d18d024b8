package doctor

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/internal/config"
)

const (
	unitName     = "p11accel.service"
	dropInSource = "/usr/share/p11accel/systemd"
	dropInFolder = "/etc/systemd/system/" + unitName + ".d"
)

// unitFolders are in systemd's order, the strongest first.
var unitFolders = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// A unit is a service's settings, each with every value that it was given.
type unit map[string][]string

func (u unit) last(setting string) string {
	if values := u[setting]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (u unit) on(setting string) bool {
	return slices.Contains([]string{"yes", "true", "on", "1"}, strings.ToLower(u.last(setting)))
}

// readUnit merges the service with its drop-ins. It is nil if there is no service.
func readUnit(root string) unit {
	var service string
	dropIns := map[string]string{}
	for _, folder := range slices.Backward(unitFolders) {
		path := filepath.Join(root, folder, unitName)
		if _, err := os.Stat(path); err == nil {
			service = path
		}
		paths, _ := filepath.Glob(path + ".d/*.conf") // the pattern is sound
		for _, dropIn := range paths {
			dropIns[filepath.Base(dropIn)] = dropIn
		}
	}
	if service == "" {
		return nil
	}
	u, files := unit{}, []string{service}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	for _, file := range files {
		text, _ := os.ReadFile(file) // systemd skips what it cannot read, too
		for line := range strings.Lines(string(text)) {
			if setting, value, ok := strings.Cut(line, "="); ok {
				setting = strings.TrimSpace(setting)
				u[setting] = append(u[setting], strings.TrimSpace(value))
			}
		}
	}
	return u
}

// A need is something that the hardened service forbids without a drop-in.
type need struct {
	dropIn, why string
	status      Status // if it is missing
}

// grants says, for each drop-in, whether a unit has what it gives.
var grants = map[string]func(unit) bool{
	"devices": func(u unit) bool { return !u.on("PrivateDevices") },
	"qat": func(u unit) bool {
		return !u.on("PrivateDevices") && u.last("LimitMEMLOCK") != "" && u.last("SupplementaryGroups") != ""
	},
	"nitrox": func(u unit) bool { return !u.on("PrivateDevices") },
	"afalg": func(u unit) bool {
		return u.last("RestrictAddressFamilies") == "" || strings.Contains(strings.Join(u["RestrictAddressFamilies"], " "), "AF_ALG")
	},
	"counters":    func(u unit) bool { return !u.on("NoNewPrivileges") },
	"credentials": func(u unit) bool { return u.last("LoadCredential")+u.last("LoadCredentialEncrypted") != "" },
	"worker-user": func(u unit) bool { return strings.Contains(u.last("AmbientCapabilities"), "CAP_SETUID") },
	"network": func(u unit) bool {
		return u.last("IPAddressDeny") == "" || u.last("IPAddressAllow") != "" && u.last("IPAddressAllow") != "localhost"
	},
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
	if e.cfg != nil && e.cfg.Metrics.Listen != "" {
		host, _, _ := net.SplitHostPort(e.cfg.Metrics.Listen) // the configuration loaded, so it splits
		if address, err := netip.ParseAddr(host); host != "localhost" && (err != nil || !address.IsLoopback()) {
			needs = append(needs, need{"network", "metrics are served beyond loopback", Failure})
		}
	}
	return needs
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
	u, missing := readUnit(e.unitRoot), false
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
