package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// maxFile leaves room for tens of thousands of keys.
const maxFile = 16 << 20

// Load reads a configuration file. If anything in it is wrong, the error is
// [Problems] and lists all of it. Load opens no other file: see [Check].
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
	if root == nil {
		return c, r
	}
	c.Empty = len(root.Content) == 0
	if line, version := versionOf(root); version > formatVersion {
		r.errorAt(line, "the file has format version %d, and this p11accel reads version %d: upgrade p11accel", version, formatVersion)
		return c, r
	}
	w := walker{report: r, budget: maxValues}
	tree := w.conform(root, reflect.TypeFor[Config](), "")
	if tree == nil || w.budget < 0 {
		return c, r
	}
	if err := decode(tree, c); err != nil {
		r.errorAt(0, "%v", err)
		return c, r
	}
	validator{report: r, dir: filepath.Dir(c.File)}.validate(c)
	return c, r
}

func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("the file is over %d MiB, too large to be a configuration", maxFile>>20)
	}
	return data, err
}

// versionOf looks ahead, because a newer file's other faults would mislead.
func versionOf(root *yaml.Node) (line int, version int64) {
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if root.Content[i].Value == "version" {
			version, _ = parseCount(root.Content[i+1].Value)
			return root.Content[i].Line, version
		}
	}
	return 0, formatVersion
}

func decode(tree *yaml.Node, c *Config) error {
	text, err := yaml.Marshal(tree)
	if err != nil {
		return err
	}
	v := viper.New()
	v.SetConfigType("yaml")
	if err := v.ReadConfig(bytes.NewReader(text)); err != nil {
		return err
	}
	if v.IsSet("providers") {
		c.Providers = nil // or the first would inherit from the default one
	}
	return v.Unmarshal(c)
}
