package kstat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A profile describes one kind of device. To add a device, write a file like
// zcrypt.go and list its profile below.
type profile struct {
	name string
	// Either path, a glob, or command says where the counters usually are, if there is such a place.
	path    string
	command []string
	// parse turns one file, or a command's output, into rows. The text may
	// cover several devices, as when a command prints several files.
	parse func(text string, spec Spec) ([]Row, error)
	// counters maps a statistic of the daemon's, or a family, to a selector or
	// a bare statistic. The rows that match are summed.
	counters map[string]string
	// weak marks counters that can miss work which the device did do.
	weak bool
	// gap explains the work that has no counter.
	gap string
}

var profiles = []*profile{
	&ncp, &n2cp, &n2rng, &dca, &kcf, &nitrox, &nitroxSDK, &qat, &ccp, &caam, &octeon, &zcrypt, &luna, &nShield, &interrupts, &custom,
}

// Profiles lists the names of the device profiles.
func Profiles() []string {
	names := make([]string, len(profiles))
	for i, p := range profiles {
		names[i] = p.name
	}
	return names
}

func findProfile(name string) (*profile, error) {
	i := slices.IndexFunc(profiles, func(p *profile) bool { return p.name == name })
	if i < 0 {
		return nil, fmt.Errorf("unknown profile %q: use one of %s", name, strings.Join(Profiles(), ", "))
	}
	return profiles[i], nil
}

// deviceRow makes a row for a device that has no kstats of its own.
func deviceRow(module string, instance int, label string, value uint64) Row {
	return Row{
		Module: module, Instance: instance, Name: module + strconv.Itoa(instance), Class: deviceClass,
		Statistic: statisticName(label), Value: strconv.FormatUint(value, 10),
	}
}

// statisticName makes a device's label usable in a selector.
func statisticName(label string) string {
	return printable(strings.Join(strings.Fields(strings.ReplaceAll(label, ":", " ")), "_"))
}

// parseCount reads a decimal counter. A negative one is an unsigned counter
// that its driver printed as signed, in the narrowest width that fits.
func parseCount(s string) (uint64, error) {
	if n, err := strconv.ParseUint(s, 10, 64); err == nil {
		return n, nil
	}
	if n, err := strconv.ParseInt(s, 10, 32); err == nil {
		return uint64(uint32(n)), nil
	}
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return uint64(n), nil
	}
	return 0, fmt.Errorf("%s is not a whole number", excerpt(s))
}

// cutLabel splits a "label: number" line.
func cutLabel(line string) (label string, value uint64, ok bool) {
	i := strings.LastIndexByte(line, ':')
	if i < 0 {
		return "", 0, false
	}
	label = strings.TrimSpace(line[:i])
	value, err := parseCount(strings.TrimSpace(line[i+1:]))
	return label, value, err == nil && statisticName(label) != ""
}

// parseLabels reads "label: number" lines and ignores the rest. A label that
// comes again belongs to the next instance.
func parseLabels(module, text string) []Row {
	var rows []Row
	seen := map[string]int{}
	for line := range strings.Lines(text) {
		if label, value, ok := cutLabel(line); ok {
			name := statisticName(label)
			rows = append(rows, deviceRow(module, seen[name], name, value))
			seen[name]++
		}
	}
	return rows
}

// parseNumbers reads one bare number for each instance.
func parseNumbers(module, statistic, text string) ([]Row, error) {
	var rows []Row
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		value, err := parseCount(line)
		if err != nil {
			return nil, err
		}
		rows = append(rows, deviceRow(module, len(rows), statistic, value))
	}
	return rows, nil
}

// renumbered moves a row made by deviceRow to another instance.
func (r Row) renumbered(instance int) Row {
	r.Instance, r.Name = instance, r.Module+strconv.Itoa(instance)
	return r
}
