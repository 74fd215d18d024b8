package kstat

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// WriteParsable prints rows as `kstat -p` does.
func WriteParsable(w io.Writer, rows []Row) error {
	return writeLines(w, rows, func(r Row) string { return r.ID() + "\t" + r.Value })
}

// WriteColons prints rows as `kstat -C` does.
func WriteColons(w io.Writer, rows []Row) error {
	return writeLines(w, rows, func(r Row) string { return r.ID() + ":" + r.Value })
}

// WriteNames prints rows as `kstat -l` does.
func WriteNames(w io.Writer, rows []Row) error { return writeLines(w, rows, Row.ID) }

func writeLines(w io.Writer, rows []Row, line func(Row) string) error {
	var b strings.Builder
	for _, r := range rows {
		b.WriteString(line(r) + "\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// WriteBlocks prints sorted rows in kstat's default layout, where the class
// belongs to the heading and is not a statistic.
func WriteBlocks(w io.Writer, rows []Row) error {
	var b strings.Builder
	for i, r := range rows {
		if i == 0 || rows[i-1].group() != r.group() {
			fmt.Fprintf(&b, "module: %-30s  instance: %d\n", r.Module, r.Instance)
			fmt.Fprintf(&b, "name:   %-30s  class:    %s\n", r.Name, r.Class)
		}
		if r.Statistic != "class" {
			fmt.Fprintf(&b, "\t%-30s  %s\n", r.Statistic, r.Value)
		}
		if i == len(rows)-1 || rows[i+1].group() != r.group() {
			b.WriteByte('\n')
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// JSONValue gives a row's value as a JSON number if it is one, and otherwise as a string.
func (r Row) JSONValue() json.RawMessage {
	if _, err := strconv.ParseFloat(r.Value, 64); err == nil && json.Valid([]byte(r.Value)) {
		return json.RawMessage(r.Value)
	}
	quoted, _ := json.Marshal(r.Value) // a string always can be
	return quoted
}

// WriteObjects prints sorted rows as illumos's `kstat -j` does, with an object for each
// kstat. Each has its snaptime even if that was not selected, so all must hold every row read.
func WriteObjects(w io.Writer, rows, all []Row) error {
	const namedValues = 1 // KSTAT_TYPE_NAMED
	type object struct {
		Module    string                     `json:"module"`
		Instance  int                        `json:"instance"`
		Name      string                     `json:"name"`
		Class     string                     `json:"class"`
		Type      int                        `json:"type"`
		Snaptime  json.RawMessage            `json:"snaptime"`
		Simulated bool                       `json:"simulated,omitempty"`
		Data      map[string]json.RawMessage `json:"data"`
	}
	snaptimes := map[kstatID]json.RawMessage{}
	for _, r := range all {
		if r.Statistic == "snaptime" {
			snaptimes[r.kstat()] = r.JSONValue()
		}
	}
	objects := []object{}
	for i, r := range rows {
		if i == 0 || rows[i-1].kstat() != r.kstat() {
			snaptime, ok := snaptimes[r.kstat()]
			if !ok {
				snaptime = json.RawMessage("0")
			}
			objects = append(objects, object{r.Module, r.Instance, r.Name, r.Class, namedValues, snaptime, r.Simulated, map[string]json.RawMessage{}})
		}
		if r.Statistic != "class" {
			objects[len(objects)-1].Data[r.Statistic] = r.JSONValue()
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "\t")
	return encoder.Encode(objects)
}
