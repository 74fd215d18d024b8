package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/internal/plain"
)

// A Problem is one thing wrong with a configuration.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"`    // zero if it concerns the whole file
	Warning bool   `json:"warning"` // the daemon would still work
	Message string `json:"message"` // one line, safe to print
}

// Location returns FILE:LINE.
func (p Problem) Location() string {
	if p.Line == 0 {
		return plain.Text(p.File)
	}
	return fmt.Sprintf("%s:%d", plain.Text(p.File), p.Line)
}

func (p Problem) String() string {
	if p.Warning {
		return p.Location() + ": warning: " + p.Message
	}
	return p.Location() + ": " + p.Message
}

// Problems is an error with a line for each problem.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// A setting is a place in the file, such as providers[1].module.
type setting string

func (s setting) field(name string) setting {
	if s == "" {
		return setting(name)
	}
	return s + "." + setting(name)
}

func (s setting) index(i int) setting { return s + "[" + setting(strconv.Itoa(i)) + "]" }

func (s setting) parent() setting { return s[:max(0, strings.LastIndexAny(string(s), ".["))] }

func (s setting) orFile() setting { return cmp.Or(s, "the file") }

// cause drops the system call and the path from an error about a file.
func cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}
