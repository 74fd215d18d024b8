package kstat

import "strings"

// nShield is Entrust's HSM. Each module counts its replies to commands of every kind.
var nShield = profile{
	name:     "nshield",
	command:  []string{"/opt/nfast/bin/stattree"},
	parse:    parseNShield,
	counters: map[string]string{familyAll: "ReplyCount"},
}

// parseNShield reads only what lies directly under ModuleJobStats. The host's
// server and each connection to it have a ReplyCount too, which no module need have moved.
func parseNShield(text string, _ Spec) ([]Row, error) {
	var rows []Row
	module, inJobs := -1, false
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		switch {
		case len(fields) == 0:
		case strings.HasPrefix(fields[0], "+"):
			if inJobs = strings.Trim(fields[0], "+#:") == "ModuleJobStats"; inJobs {
				module++
			}
		case inJobs && len(fields) == 2 && len(fields[0]) > 1 && fields[0][0] == '-':
			value, err := parseCount(fields[1])
			if err == nil {
				rows = append(rows, deviceRow("nshield", module, fields[0][1:], value))
			} else if fields[0] == "-ReplyCount" {
				return nil, err
			}
		}
	}
	return rows, nil
}
