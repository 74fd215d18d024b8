// Package objects_test checks the shape of the compiled C: what its files need
// from each other, and what its libraries export.
package objects_test

import (
	"debug/elf"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func build(t *testing.T) string {
	t.Helper()
	dir, err := daemontest.Make("libs")
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// globals returns the names in one of a file's symbol tables that it defines
// for others, and those that it needs from them.
func globals(t *testing.T, path string, table func(*elf.File) ([]elf.Symbol, error)) (defined, needed []string) {
	t.Helper()
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	symbols, err := table(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, symbol := range symbols {
		switch {
		case symbol.Section == elf.SHN_UNDEF:
			needed = append(needed, symbol.Name)
		case elf.ST_BIND(symbol.Info) == elf.STB_GLOBAL:
			defined = append(defined, symbol.Name)
		}
	}
	return defined, needed
}

// A graph gives, for each source file, the files that it needs and a symbol from each.
type graph map[string]map[string]string

// dependencies goes by the sources, since the build folder may keep the objects of deleted ones.
func dependencies(t *testing.T, dir string, folders []string) graph {
	t.Helper()
	definers, needs := map[string]string{}, map[string][]string{}
	for _, folder := range folders {
		paths, err := filepath.Glob(filepath.Join("../..", folder, "*.c"))
		if err != nil || len(paths) == 0 {
			t.Fatalf("no sources in %s: %v", folder, err)
		}
		for _, path := range paths {
			source := filepath.Join(folder, filepath.Base(path))
			defined, needed := globals(t, filepath.Join(dir, "obj", strings.TrimSuffix(source, "c")+"o"), (*elf.File).Symbols)
			for _, symbol := range defined {
				definers[symbol] = source
			}
			needs[source] = needed
		}
	}
	g := graph{}
	for source, symbols := range needs {
		g[source] = map[string]string{}
		for _, symbol := range symbols {
			if definer, ours := definers[symbol]; ours {
				g[source][definer] = symbol
			}
		}
	}
	return g
}

// cycle returns a path that ends where it began, or nil if there is none.
func (g graph) cycle() []string {
	cleared := map[string]bool{}
	var search func(path, next []string) []string
	search = func(path, next []string) []string {
		for _, file := range next {
			if start := slices.Index(path, file); start >= 0 {
				return append(path[start:], file)
			}
			if cleared[file] {
				continue
			}
			if found := search(append(path, file), slices.Sorted(maps.Keys(g[file]))); found != nil {
				return found
			}
			cleared[file] = true
		}
		return nil
	}
	return search(nil, slices.Sorted(maps.Keys(g)))
}

func TestCycleIsFound(t *testing.T) {
	g := graph{"a": {"b": "", "c": ""}, "b": {"c": ""}, "c": {"d": ""}}
	if got := g.cycle(); got != nil {
		t.Errorf("found %v where there is no cycle", got)
	}
	g["d"] = map[string]string{"b": ""}
	if got, want := g.cycle(), []string{"b", "c", "d", "b"}; !slices.Equal(got, want) {
		t.Errorf("found %v, want %v", got, want)
	}
}

func TestFilesDependOneWay(t *testing.T) {
	dir := build(t)
	// Each library's folders, lowest first.
	for _, folders := range [][]string{{"client", "ossl", "engine"}, {"client", "ossl", "provider"}, {"client", "pkcs11"}} {
		g := dependencies(t, dir, folders)
		if g["client/operate.c"]["client/call.c"] == "" {
			t.Fatal("a known dependency was not seen")
		}
		cycle := g.cycle()
		for i := 1; i < len(cycle); i++ {
			t.Errorf("in a cycle: %s needs %s from %s", cycle[i-1], g[cycle[i-1]][cycle[i]], cycle[i])
		}
		for source, needed := range g {
			for definer, symbol := range needed {
				if slices.Index(folders, filepath.Dir(definer)) > slices.Index(folders, filepath.Dir(source)) {
					t.Errorf("%s needs %s from %s, which is above it", source, symbol, definer)
				}
			}
		}
	}
}

func TestOnlyEntryPointsAreExported(t *testing.T) {
	dir := build(t)
	for folder, want := range map[string][]string{
		"engines-3":    {"bind_engine", "v_check"},
		"ossl-modules": {"OSSL_provider_init"},
		"pkcs11":       {"C_GetFunctionList", "C_GetInterface", "C_GetInterfaceList"},
	} {
		got, _ := globals(t, filepath.Join(dir, "lib", folder, "p11accel.so"), (*elf.File).DynamicSymbols)
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s exports %v, want %v", folder, got, want)
		}
	}
}
