package service

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// UnitName is the packaged service.
const UnitName = "p11accel.service"

// UnitFolders are in systemd's order, the strongest first.
var UnitFolders = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// A Unit is a service's settings, each with every value that it was given.
type Unit map[string][]string

// Last returns the value in force of a setting that takes one.
func (u Unit) Last(setting string) string {
	if values := u[setting]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// On reports whether a setting is true.
func (u Unit) On(setting string) bool {
	return slices.Contains([]string{"yes", "true", "on", "1"}, strings.ToLower(u.Last(setting)))
}

// ReadUnit merges the service with its drop-ins. It is nil if there is no service.
func ReadUnit(root string) Unit {
	var service string
	dropIns := map[string]string{}
	for _, folder := range slices.Backward(UnitFolders) {
		path := filepath.Join(root, folder, UnitName)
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
	u, files := Unit{}, []string{service}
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

// words returns a setting that adds up over lines, and that an empty line resets.
func (u Unit) words(setting string) (all []string) {
	for _, value := range u[setting] {
		if all = append(all, strings.Fields(value)...); value == "" {
			all = nil
		}
	}
	return all
}

// hidden returns the folders whose contents the service cannot see, each with the setting that does it.
func (u Unit) hidden() map[string]string {
	hidden := map[string]string{}
	if u.On("ProtectHome") || u.Last("ProtectHome") == "tmpfs" {
		hidden["/home"], hidden["/root"], hidden["/run/user"] = "ProtectHome", "ProtectHome", "ProtectHome"
	}
	if u.On("PrivateTmp") {
		hidden["/tmp"], hidden["/var/tmp"] = "PrivateTmp", "PrivateTmp"
	}
	for _, path := range u.words("InaccessiblePaths") {
		hidden[strings.TrimLeft(path, "-+")] = "InaccessiblePaths"
	}
	return hidden
}
