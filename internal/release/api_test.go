package release

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// goCommand has no cgo, which the public packages promise to do without.
func (b build) goCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = b.source, append(os.Environ(), "CGO_ENABLED=0")
	return cmd
}

// apiFacts describes all that the public packages export, as the compiler sees it.
func apiFacts(t *testing.T, caller, _ build) facts {
	f := facts{}
	for _, path := range []string{"github.com/p11accel/p11accel/engine/op", "github.com/p11accel/p11accel/ipc/client"} {
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
			return os.Open(strings.TrimSpace(output(t, caller.goCommand("list", "-export", "-f", "{{.Export}}", path))))
		}).Import(path)
		check(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				f.addObject(pkg.Name()+"."+name, object)
			}
		}
	}
	return f
}

func (f facts) addObject(name string, object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		f.add("%s is a constant %s of %s", name, spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		f.add("%s is a variable %s", name, spell(object.Type()))
	case *types.Func:
		f.add("%s is a %s", name, spell(object.Type()))
	case *types.TypeName:
		f.addType(name, object.Type())
	}
}

func (f facts) addType(name string, t types.Type) {
	if structure, ok := t.Underlying().(*types.Struct); ok {
		f.add("%s is a struct", name)
		open := false
		for field := range structure.Fields() {
			if field.Exported() {
				open = true
				f.add("%s has the field %s %s", name, field.Name(), spell(field.Type()))
			}
		}
		// A new field can break ==. Opaque types are only ever held by pointer.
		if open && types.Comparable(t) {
			f.add("%s is comparable", name)
		}
	} else {
		f.add("%s is a type of %s", name, spell(t.Underlying()))
	}
	for receiver, t := range map[string]types.Type{name: t, name + "'s pointer": types.NewPointer(t)} {
		for method := range types.NewMethodSet(t).Methods() {
			if method.Obj().Exported() {
				f.add("%s has the method %s %s", receiver, method.Obj().Name(), spell(method.Type()))
			}
		}
	}
}

// spell leaves out the names of parameters, which callers do not depend on.
func spell(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var list []*types.Var
			for v := range tuple.Variables() {
				list = append(list, types.NewParam(token.NoPos, nil, "", v.Type()))
			}
			return types.NewTuple(list...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}

// programFacts builds a program that was written against the release, and runs it.
func programFacts(t *testing.T, caller, daemon build) facts {
	source, err := filepath.Abs("testdata/program/main.go")
	check(t, err)
	program := filepath.Join(t.TempDir(), "program")
	output(t, caller.goCommand("build", "-buildvcs=false", "-o", program, source))
	f := facts{}
	for line := range strings.Lines(output(t, caller.beside(serveStored(t, daemon).Daemon, program))) {
		f.add("%s", strings.TrimSuffix(line, "\n"))
	}
	return f
}
