package main

import (
	"cmp"
	"crypto"
	"fmt"
	"go/ast"
	"go/build"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

const prefix = "P11A_"

// hashes are those that a request may name, which op takes from package crypto.
var hashes = []crypto.Hash{
	crypto.MD5, crypto.SHA1, crypto.SHA224, crypto.SHA256, crypto.SHA384, crypto.SHA512, crypto.MD5SHA1,
	crypto.SHA3_224, crypto.SHA3_256, crypto.SHA3_384, crypto.SHA3_512, crypto.SHA512_224, crypto.SHA512_256,
}

// A member is one constant of a C enum.
type member struct {
	Name  string
	Value int
}

// An enum is in order of value.
type enum []member

// End is the size of an array that the enum indexes.
func (e enum) End() int { return e[len(e)-1].Value + 1 }

// name returns "" for a value that has no constant.
func (e enum) name(value int) string {
	if i := slices.IndexFunc(e, func(m member) bool { return m.Value == value }); i >= 0 {
		return e[i].Name
	}
	return ""
}

var (
	wordBreak  = regexp.MustCompile(`([a-z])([A-Z])`)
	sizeBreak  = regexp.MustCompile(`([A-Z])-([0-9])`)
	separators = regexp.MustCompile(`[^A-Z0-9]+`)
)

// fromIdentifier turns ErrUnknownKey into ERR_UNKNOWN_KEY.
func fromIdentifier(name string) string {
	return strings.ToUpper(wordBreak.ReplaceAllString(name, "${1}_$2"))
}

// fromTitle turns AES-128-CBC into AES128_CBC, and ML-DSA-44 into MLDSA44.
func fromTitle(name string) string {
	name = strings.Replace(strings.ToUpper(name), "ML-", "ML", 1)
	return separators.ReplaceAllString(sizeBreak.ReplaceAllString(name, "$1$2"), "_")
}

// readEnums returns the enums by their Go type's name. Constants' names exist only in the source.
func readEnums(folder string) (map[string]enum, error) {
	scope, err := typeCheck(folder)
	if err != nil {
		return nil, err
	}
	enums := map[string]enum{}
	for _, name := range scope.Names() {
		c, ok := scope.Lookup(name).(*types.Const)
		if !ok || !c.Exported() {
			continue
		}
		if named, ok := c.Type().(*types.Named); ok && named.Obj().Pkg() == c.Pkg() && c.Val().Kind() == constant.Int {
			value, _ := constant.Int64Val(c.Val())
			kind := named.Obj().Name()
			enums[kind] = append(enums[kind], member{prefix + fromIdentifier(name), int(value)})
		}
	}

	// An identifier such as DESEDE3CBC does not show where its words end.
	enums["Algorithm"] = nil
	for _, a := range op.Algorithms() {
		enums["Algorithm"] = append(enums["Algorithm"], member{prefix + fromTitle(a.Info().Name), int(a)})
	}
	for _, h := range hashes {
		enums["Hash"] = append(enums["Hash"], member{prefix + "HASH_" + fromTitle(h.String()), int(h)})
	}
	for _, e := range enums {
		slices.SortStableFunc(e, func(a, b member) int { return cmp.Compare(a.Value, b.Value) })
	}
	return enums, nil
}

func typeCheck(folder string) (*types.Scope, error) {
	listing, err := build.ImportDir(folder, 0)
	if err != nil {
		return nil, err
	}
	positions := token.NewFileSet()
	var files []*ast.File
	for _, name := range listing.GoFiles {
		file, err := parser.ParseFile(positions, filepath.Join(folder, name), nil, 0)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	config := types.Config{Importer: importer.ForCompiler(positions, "gc", nil), IgnoreFuncBodies: true}
	checked, err := config.Check(listing.Name, positions, files, nil)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", folder, err)
	}
	return checked.Scope(), nil
}
