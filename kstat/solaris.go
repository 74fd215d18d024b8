package kstat

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var (
	moduleHeading = regexp.MustCompile(`^module:\s+(\S+)\s+instance:\s+(\d+)$`)
	nameHeading   = regexp.MustCompile(`^name:\s+(.+?)\s+class:\s*(.*)$`)
	// A name may hold colons; a statistic does not.
	parsableID = regexp.MustCompile(`^([^:\s]+):(\d+):(.+):([^:]+)$`)
)

// parseSolaris reads either layout of Solaris's kstat. It passes over other
// lines, such as a login banner or a time stamp.
func parseSolaris(text string, _ Spec) ([]Row, error) {
	var rows []Row
	var block Row // the heading in force in the default layout
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if m := moduleHeading.FindStringSubmatch(line); m != nil {
			block = Row{}
			if instance, err := strconv.Atoi(m[2]); err == nil {
				block = Row{Module: printable(m[1]), Instance: instance}
			}
		} else if m := nameHeading.FindStringSubmatch(line); m != nil && block.Module != "" {
			block.Name, block.Class = printable(m[1]), printable(m[2])
		} else if row, ok := parseParsable(line); ok {
			rows = append(rows, row)
		} else if line == "" {
			block = Row{}
		} else if block.Name != "" {
			row := block
			row.Statistic, row.Value = cutStatistic(line)
			rows = append(rows, row)
		}
	}
	if err := new(rowCount).add(rows); err != nil {
		return nil, err
	}
	spreadClasses(rows)
	return rows, nil
}

// parseParsable reads a line of `kstat -p`, which is split at its first TAB.
// Pasted output may have spaces there instead.
func parseParsable(line string) (Row, bool) {
	id, value, ok := strings.Cut(line, "\t")
	if !ok {
		id, value, _ = strings.Cut(line, " ")
	}
	m := parsableID.FindStringSubmatch(id)
	if m == nil {
		return Row{}, false
	}
	instance, err := strconv.Atoi(m[2])
	return Row{
		Module: printable(m[1]), Instance: instance, Name: printable(m[3]),
		Statistic: printable(m[4]), Value: printable(strings.TrimSpace(value)),
	}, err == nil
}

// cutStatistic splits a line of the default layout. Two spaces follow the
// name, which may itself hold single ones.
func cutStatistic(line string) (statistic, value string) {
	end := strings.Index(line, "  ")
	if end < 0 {
		end = strings.IndexFunc(line, unicode.IsSpace)
	}
	if end < 0 {
		end = len(line)
	}
	return printable(line[:end]), printable(strings.TrimSpace(line[end:]))
}

// spreadClasses gives each row the class that `kstat -p` prints as a row.
func spreadClasses(rows []Row) {
	classes := map[string]string{}
	for _, r := range rows {
		if r.Statistic == "class" {
			classes[r.group()] = r.Value
		}
	}
	for i, r := range rows {
		rows[i].Class = cmp.Or(r.Class, classes[r.group()], deviceClass)
	}
}
