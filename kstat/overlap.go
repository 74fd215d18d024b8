package kstat

import (
	"path/filepath"
	"slices"
	"strings"
)

// Overlaps reports whether two providers read any of the same files or commands.
func (d *Devices) Overlaps(other *Devices) bool {
	return slices.ContainsFunc(d.list, func(ours *device) bool {
		return slices.ContainsFunc(other.list, func(theirs *device) bool {
			return ours.source.includes(theirs.source) || theirs.source.includes(ours.source)
		})
	})
}

// Includes reports whether everything that moves other moves c too.
func (c *Counter) Includes(other *Counter) bool {
	if !selectsAllOf(c.Name, other.Name) {
		return false
	}
	for _, theirs := range other.devices {
		if !slices.ContainsFunc(c.devices, func(ours *device) bool {
			return ours.source.includes(theirs.source) && ours.spec.Handler == theirs.spec.Handler && ours.spec.Pattern == theirs.spec.Pattern
		}) {
			return false
		}
	}
	return true
}

// selectsAllOf compares two counters' names as selectors, in which an empty field matches all.
func selectsAllOf(wide, narrow string) bool {
	return slices.EqualFunc(strings.SplitN(wide, ":", 4), strings.SplitN(narrow, ":", 4), func(w, n string) bool { return w == "" || w == n })
}

// includes reports whether s reads all that other does, as a glob reads a file that it matches.
func (s *source) includes(other *source) bool {
	if s.path == "" || other.path == "" {
		return slices.Equal(s.command, other.command)
	}
	ours, theirs := filepath.Clean(s.path), filepath.Clean(other.path)
	matches, _ := filepath.Match(ours, theirs) // a valid Spec has no bad glob
	return matches || ours == theirs
}
