package kstat

import (
	"regexp"
	"strings"
)

// qat is Intel QuickAssist. Its firmware counts requests of every kind for
// each acceleration engine, and the driver asks for them when the file opens.
var qat = profile{
	name:     "qat",
	path:     "/sys/kernel/debug/qat_*/fw_counters",
	parse:    parseQAT,
	counters: map[string]string{familyAll: "Responses"},
}

var (
	qatHeading = regexp.MustCompile(`^AE\s+Requests\s+Responses$|FW Statistics`)
	// Linux's driver prints a row for each engine, and Intel's a box.
	qatLinuxRow = regexp.MustCompile(`^\d+:\s+(\S+)\s+(\S+)$`)
	qatIntelRow = regexp.MustCompile(`Firmware (Requests|Responses)\s*\[AE\s*\d+\]:\s*([^\s|]*)`)
)

// parseQAT sums each device's engines.
func parseQAT(text string, _ Spec) ([]Row, error) {
	var devices []map[string]uint64
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		var found [][2]string // label and number
		if qatHeading.MatchString(line) {
			devices = append(devices, map[string]uint64{})
		} else if m := qatLinuxRow.FindStringSubmatch(line); m != nil {
			found = [][2]string{{"Requests", m[1]}, {"Responses", m[2]}}
		} else if m := qatIntelRow.FindStringSubmatch(line); m != nil {
			found = [][2]string{{m[1], m[2]}}
		}
		if len(devices) == 0 {
			continue
		}
		for _, count := range found {
			value, err := parseCount(count[1])
			if err != nil {
				return nil, err
			}
			devices[len(devices)-1][count[0]] += value
		}
	}
	var rows []Row
	for instance, sums := range devices {
		for _, label := range []string{"Requests", "Responses"} {
			if sum, ok := sums[label]; ok {
				rows = append(rows, deviceRow("qat", instance, label, sum))
			}
		}
	}
	return rows, nil
}
