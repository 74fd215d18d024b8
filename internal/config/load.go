package config

import (
	"path/filepath"
	"reflect"
)

// Load reads a configuration file. If anything in it is wrong, the error is
// [Problems] and lists it, up to a limit. Load waits only so long for a pipe or
// a device, and opens no other file: see [Check].
func Load(path string) (*Config, error) {
	c, r := load(path)
	var faults Problems
	for _, p := range r.sorted() {
		if p.Warning {
			c.Warnings = append(c.Warnings, p.Location()+": "+p.Message)
		} else {
			faults = append(faults, p)
		}
	}
	if len(faults) > 0 {
		return nil, faults
	}
	c.setWildcardsApart()
	return c, nil
}

// load has four stages:
//
//	parse     turns bytes, however they were saved, into a YAML tree
//	conform   checks the tree's names and values against Config's fields
//	decode    has viper lay what passed over the defaults
//	validate  applies the rules that span settings, and resolves paths
//
// viper alone would not do: it forgets lines, stops at the first fault, and
// lets YAML turn the label 007 into 7.
func load(path string) (*Config, *report) {
	c, r := Default(), newReport(path)
	data, err := read(path)
	if err == nil {
		c.File, err = filepath.Abs(path)
	}
	if err != nil {
		r.errorAt(0, "%v", cause(err))
		return c, r
	}
	root := parse(data, r)
	if root.kind == absent {
		return c, r
	}
	c.Empty = len(root.content) == 0
	if line, version := versionOf(root); version > formatVersion {
		r.errorAt(line, "the file has format version %d, and this p11accel reads version %d: upgrade p11accel", version, formatVersion)
		return c, r
	}
	w := walker{report: r, budget: otherBudget}
	tree := w.conform(root, reflect.TypeFor[Config](), "")
	if tree.kind == absent || r.stopped {
		return c, r
	}
	if err := decode(tree, c); err != nil {
		r.errorAt(0, "%v", err)
		return c, r
	}
	c.Keys = w.keys
	validator{report: r, dir: filepath.Dir(c.File)}.validate(c)
	return c, r
}

// versionOf looks ahead, because a newer file's other faults would mislead.
func versionOf(root node) (line int, version int64) {
	for i := 0; root.kind == mappingNode && i < len(root.content); i += 2 {
		if root.content[i].value == "version" {
			version, _ = parseCount(root.content[i+1].value)
			return int(root.content[i].line), version
		}
	}
	return 0, formatVersion
}
