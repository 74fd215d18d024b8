package kstat

import (
	"errors"
	"regexp"
)

// kcf is Solaris's kernel framework, which counts the requests of every kind
// that each of its providers completed. Software providers are listed too, and
// work in software may draw on n2rng, so only the accelerators are summed.
var kcf = profile{
	name:     "kcf",
	command:  []string{"kstat", "-p", "kcf:::"},
	parse:    parseKCF,
	counters: map[string]string{familyAll: `kcf::/^(ncp|n2cp|dca)_\d+_\d+_/:kcf_ops_passed`},
}

// A hardware provider's name has its instance and id, and a software one's has neither.
var kcfHardware = regexp.MustCompile(`_\d+_\d+_`)

// parseKCF tells hidden counts from idle ones. The kernel gives a reader without
// privilege zero for all of them, where a running system has used some software provider.
func parseKCF(text string, spec Spec) ([]Row, error) {
	rows, err := parseSolaris(text, spec)
	hasSoftware := false
	for _, r := range rows {
		if r.Module != "kcf" || r.Statistic != "kcf_ops_passed" {
			continue
		}
		if r.Value != "0" {
			return rows, err
		}
		hasSoftware = hasSoftware || !kcfHardware.MatchString(r.Name)
	}
	if hasSoftware {
		return nil, errors.New("every count is 0, as it is for a user without the sys_config privilege: run kstat with that privilege")
	}
	return rows, err
}
