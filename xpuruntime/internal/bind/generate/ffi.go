package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/types"
	"slices"

	"golang.org/x/tools/go/packages"
)

// An ffi is all that C and Python must agree on with Go.
type ffi struct {
	Path      string
	Constants []constant
	Structs   []structure
	Entries   []entry // which C calls
	Cold      []entry // which gopy exports
	Functions []function
	Dicts     []string // the TypedDicts of their JSON

	info *types.Info
}

type constant struct{ Name, Value string }

type structure struct {
	Name   string
	Fields []field
}

type field struct {
	Name   string
	Length int64 // 0 unless it is an array
}

type entry struct {
	Name        string
	Params      []string
	Declaration string // of those, with their types
	Wait, Void  bool
}

// Operands lists the parameters of a wait, less its slice of time.
func (e entry) Operands() []string { return e.Params[:len(e.Params)-1] }

func readFFI(pattern string) (*ffi, error) {
	mode := packages.NeedName | packages.NeedSyntax | packages.NeedTypes | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Mode: mode}, pattern)
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 || len(loaded) != 1 {
		return nil, fmt.Errorf("%s is not one package that compiles", pattern)
	}
	b, scope := &ffi{Path: loaded[0].PkgPath, info: loaded[0].TypesInfo}, loaded[0].Types.Scope()
	for _, file := range loaded[0].Syntax {
		for _, decl := range file.Decls {
			switch decl := decl.(type) {
			case *ast.FuncDecl:
				err = errors.Join(err, b.addFunction(decl, scope))
			case *ast.GenDecl:
				err = errors.Join(err, b.addShared(decl, scope))
			}
		}
	}
	return b, err
}

func marked(doc *ast.CommentGroup, directive string) bool {
	return doc != nil && slices.ContainsFunc(doc.List, func(c *ast.Comment) bool { return c.Text == "//bind:"+directive })
}

func isInt64(t types.Type) bool { return types.Identical(t, types.Typ[types.Int64]) }

func (b *ffi) addFunction(decl *ast.FuncDecl, scope *types.Scope) error {
	if decl.Recv != nil || !decl.Name.IsExported() || marked(decl.Doc, "unwrapped") {
		return nil
	}
	signature := scope.Lookup(decl.Name.Name).(*types.Func).Signature()
	results := signature.Results()
	e := entry{Name: decl.Name.Name, Declaration: signature.Params().String(), Wait: marked(decl.Doc, "wait"), Void: results.Len() == 0}
	if !e.Void && (results.Len() > 1 || !isInt64(results.At(0).Type())) {
		return fmt.Errorf("%s must return one int64, or nothing", e.Name)
	}
	direct := e.Wait || marked(decl.Doc, "entry")
	for param := range signature.Params().Variables() {
		if direct && !isInt64(param.Type()) {
			return fmt.Errorf("%s: parameter %s must be an int64", e.Name, param.Name())
		}
		e.Params = append(e.Params, param.Name())
	}
	if !direct {
		b.Cold = append(b.Cold, e)
		return b.addPython(decl, signature)
	}
	if e.Wait && (len(e.Params) == 0 || e.Params[len(e.Params)-1] != "slice") {
		return fmt.Errorf("%s is a wait, so its last parameter must be slice", e.Name)
	}
	if b.Entries = append(b.Entries, e); e.Wait {
		return b.addPython(decl, signature)
	}
	return nil
}

func (b *ffi) addShared(decl *ast.GenDecl, scope *types.Scope) error {
	if !marked(decl.Doc, "shared") {
		return nil
	}
	for _, spec := range decl.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			for _, name := range spec.Names {
				c, ok := scope.Lookup(name.Name).(*types.Const)
				if !ok {
					return fmt.Errorf("%s is shared, so it must be a constant", name.Name)
				}
				b.Constants = append(b.Constants, constant{c.Name(), c.Val().ExactString()})
			}
		case *ast.TypeSpec:
			if err := b.addStruct(scope.Lookup(spec.Name.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// addStruct accepts only int64 fields and arrays of them, which both languages lay out alike.
func (b *ffi) addStruct(named types.Object) error {
	fields, ok := named.Type().Underlying().(*types.Struct)
	if !ok {
		return fmt.Errorf("%s is shared, so it must be a struct", named.Name())
	}
	s := structure{Name: named.Name()}
	for f := range fields.Fields() {
		item, length := f.Type(), int64(0)
		if array, ok := item.(*types.Array); ok {
			item, length = array.Elem(), array.Len()
		}
		if !isInt64(item) {
			return fmt.Errorf("%s.%s must be an int64 or an array of them", s.Name, f.Name())
		}
		s.Fields = append(s.Fields, field{f.Name(), length})
	}
	b.Structs = append(b.Structs, s)
	return nil
}
