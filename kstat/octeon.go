package kstat

import "strings"

// octeon is the CPT block of Marvell's OCTEON TX2 and 10, in the folder
// octeontx2 or cn10k. A second block is cpt1. Each request is one instruction.
var octeon = profile{
	name:     "octeon",
	path:     "/sys/kernel/debug/*/cpt*/cpt_pc",
	parse:    parseOCTEON,
	counters: map[string]string{familyAll: "CPT_instruction_requests"},
}

// parseOCTEON reads lines of a label and a number, with no colon between them.
func parseOCTEON(text string, _ Spec) ([]Row, error) {
	var rows []Row
	seen := map[string]int{}
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 3 || fields[0] != "CPT" {
			continue
		}
		value, err := parseCount(fields[len(fields)-1])
		if err != nil {
			return nil, err
		}
		name := statisticName(strings.Join(fields[:len(fields)-1], " "))
		rows = append(rows, deviceRow("octeon", seen[name], name, value))
		seen[name]++
	}
	return rows, nil
}
