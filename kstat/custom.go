package kstat

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
)

// custom reads any device: the configuration gives its format and mapping.
var custom = profile{name: "custom", parse: parseCustom}

// The formats of the custom profile.
const (
	formatKstat  = "kstat"
	formatLabels = "labels"
	formatNumber = "number"
	formatRegex  = "regex"
)

// unnamedStatistic is the name of a number that comes without one.
const unnamedStatistic = "count"

func parseCustom(text string, spec Spec) ([]Row, error) {
	switch spec.Format {
	case formatLabels:
		return parseLabels("custom", text), nil
	case formatNumber:
		return parseNumbers("custom", unnamedStatistic, text)
	case formatRegex:
		return parseMatches(text, spec.Pattern)
	}
	return parseSolaris(text, spec)
}

// compilePattern returns the expression and the statistic that each of its
// groups yields, if any.
func compilePattern(pattern string) (*regexp.Regexp, []string, error) {
	re, err := regexp.Compile("(?m)" + pattern)
	if err != nil {
		return nil, nil, fmt.Errorf("pattern: %s", printable(err.Error()))
	}
	names := re.SubexpNames()
	if slices.ContainsFunc(names, func(name string) bool { return name != "" }) {
		return re, names, nil
	}
	if re.NumSubexp() != 1 {
		return nil, nil, errors.New(`pattern needs one group around the number, as in 'done=(\d+)', or named groups, as in 'rsa=(?P<rsa>\d+)'`)
	}
	return re, []string{"", unnamedStatistic}, nil
}

// parseMatches takes each further match of a group as another instance.
func parseMatches(text, pattern string) ([]Row, error) {
	re, names, err := compilePattern(pattern)
	if err != nil {
		return nil, err
	}
	var rows []Row
	seen := map[string]int{}
	// Each match has room for every group, and few patterns have more than four.
	most := 4 * maxRows / max(4, len(names)-1)
	matches := re.FindAllStringSubmatch(text, most+1)
	if len(matches) > most {
		return nil, errTooManyRows
	}
	for _, match := range matches {
		for i, name := range names {
			if name == "" || match[i] == "" {
				continue
			}
			value, err := parseCount(match[i])
			if err != nil {
				return nil, err
			}
			rows = append(rows, deviceRow("custom", seen[name], name, value))
			seen[name]++
		}
	}
	return rows, nil
}
