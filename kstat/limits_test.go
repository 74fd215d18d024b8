package kstat

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func sameWithAnyLineEnds(t *testing.T, spec Spec, text string) {
	t.Helper()
	read := func(text string) ([]Row, string) {
		r, docs := reading{device: Open([]Spec{spec}).list[0]}, []document{{"file", text}}
		err := tidy(docs)
		if err == nil {
			err = r.parse(docs)
		}
		return r.rows, fmt.Sprint(err)
	}
	// Such text may be UTF-16, in which a line feed is not one byte.
	if text = strings.TrimRight(text, "\n"); text == "" || text[0] >= 0xef {
		return
	}
	want, wantErr := read(text + "\n")
	for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
		saved := strings.ReplaceAll(text, "\n", end)
		for _, variant := range []string{saved, saved + end, "\uFEFF" + saved} {
			if got, err := read(variant); !slices.Equal(got, want) || err != wantErr {
				t.Errorf("%q gave %v, %s; want %v, %s", variant, got, err, want, wantErr)
			}
		}
	}
}

func TestAnyLineEnds(t *testing.T) {
	for _, c := range profileCases {
		sameWithAnyLineEnds(t, c.spec, lineEnds.Replace(c.text))
	}
	path := filepath.Join(t.TempDir(), "count")
	writeFile(t, path, "1\r2\r4")
	for _, spec := range []Spec{{Path: path}, {Command: []string{"cat", path}}} {
		spec.Timeout = time.Minute
		if sample, err := readSpec(t, spec); err != nil || sample.Total() != 7 {
			t.Errorf("%+v gave %v, %v", spec, sample, err)
		}
	}
}

func TestOversizedReadingsAreRefused(t *testing.T) {
	number, matches := Spec{Profile: "zcrypt"}, Spec{Profile: "custom", Format: formatRegex, Pattern: `(\d)`}
	heading := "module: " + strings.Repeat("m", 100_000) + " instance: 0\nname: n class: c\n"
	for _, c := range []struct {
		spec  Spec
		files int
		text  string
		want  error
	}{
		{number, 1, strings.Repeat("1\n", maxLines+1), errTooManyLines},
		{number, 1, strings.Repeat("1\r", maxLines+1), errTooManyLines},
		{number, 1, strings.Repeat("1\n", maxRows+1), errTooManyRows},
		{number, 3, strings.Repeat("1\n", maxRows/2), errTooManyRows},
		{number, 1, strings.Repeat("1 ", maxLine), errLongLine},
		{number, 9, "1" + strings.Repeat(" ", maxLine-2), errTooLong},
		{number, maxFiles + 1, "1", errTooManyFiles},
		{matches, 1, strings.Repeat("1", maxLine/2), errTooManyRows},
		{Spec{Profile: "ncp"}, 1, heading + strings.Repeat("a 1\n", 100), errTooManyRows},
	} {
		dir := t.TempDir()
		for i := range c.files {
			writeFile(t, filepath.Join(dir, fmt.Sprint(i)), c.text)
		}
		c.spec.Path, c.spec.Timeout = filepath.Join(dir, "*"), time.Minute
		_, err := Open([]Spec{c.spec}).Read(t.Context()).Rows()
		wantError(t, err, c.want.Error())
	}
}

func TestReadingsOfASilentPipeDoNotPileUp(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "stats")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := readSpec(t, Spec{Path: pipe, Timeout: time.Minute})
	wantError(t, err, "is empty")

	writer, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	before := runtime.NumGoroutine()
	var readers sync.WaitGroup
	for range 50 {
		readers.Go(func() {
			if _, err := Open([]Spec{{Profile: "zcrypt", Path: pipe, Timeout: 5 * time.Millisecond}}).Read(t.Context()).Rows(); err == nil {
				t.Error("a silent pipe gave counters")
			}
		})
	}
	readers.Wait()
	for deadline := time.Now().Add(30 * time.Second); runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d goroutines became %d", before, runtime.NumGoroutine())
		}
	}
}
