package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"slices"
	"strings"
)

// A function is the typed Python form of one of bind's. Its types are read from the Go body: the
// result from what it returns, and a JSON parameter from the decode that reads it.
type function struct {
	Name, Result      string
	Params, Arguments []string
	Route             string // the helper of _native.py that makes the call
	Job, Reply        bool
}

// noResult lists what returns only success or failure, or the result of a closure that is read too.
var noResult = []string{
	"status", "statusOK", "statusOf", "failed", "queued", "synchronize", "within", "startJob", "tryThenStartJob",
}

func (b *ffi) addPython(decl *ast.FuncDecl, signature *types.Signature) error {
	f := function{Name: decl.Name.Name, Result: "None", Route: "call"}
	decoded, results := map[string]types.Type{}, []string{}
	ast.Inspect(decl.Body, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.CallExpr:
			f.Job = f.Job || strings.HasSuffix(callee(node), "tartJob")
			if callee(node) == "decode" {
				decoded[types.ExprString(node.Args[0])] = b.info.TypeOf(node)
			}
		case *ast.ReturnStmt:
			if len(node.Results) != 1 || slices.Contains(noResult, callee(node.Results[0])) {
				break
			}
			switch value := node.Results[0]; {
			case callee(value) == "reply":
				replied := b.info.TypeOf(value.(*ast.CallExpr).Args[0])
				if both, ok := replied.(*types.Tuple); ok {
					replied = both.At(0).Type()
				}
				f.Reply, results = true, append(results, b.pythonType(replied, f.Name+"Reply", false))
			case callee(value) == "truth":
				results = append(results, "bool")
			case types.AssignableTo(b.info.TypeOf(value), types.Typ[types.Int64]):
				results = append(results, "int")
			}
		}
		return true
	})
	if results = slices.Compact(results); len(results) > 1 {
		return fmt.Errorf("%s must have one type of result, not %s", f.Name, strings.Join(results, " and "))
	} else if len(results) == 1 {
		f.Result = results[0]
	}
	params := slices.Collect(signature.Params().Variables())
	if marked(decl.Doc, "wait") {
		f.Route, params = "wait", params[:len(params)-1]
	} else if marked(decl.Doc, "acquire") {
		f.Route = "acquire"
	}
	for _, param := range params {
		t, name, argument := param.Type(), snake(param.Name()), snake(param.Name())
		if json, ok := decoded[param.Name()]; ok {
			t, argument = json, "dumps("+name+")"
		}
		f.Params = append(f.Params, name+": "+b.pythonType(t, f.Name+"Request", true))
		f.Arguments = append(f.Arguments, argument)
	}
	b.Functions = append(b.Functions, f)
	return nil
}

// callee returns the name of the function that an expression calls, or else its own text.
func callee(expr ast.Expr) string {
	if call, ok := expr.(*ast.CallExpr); ok {
		expr = call.Fun
	}
	name, _, _ := strings.Cut(types.ExprString(expr), "[")
	return name
}

// pythonType returns the type of t's JSON, as Python sends or receives it. name is for a struct that has none.
func (b *ffi) pythonType(t types.Type, name string, sent bool) string {
	if named, ok := types.Unalias(t).(*types.Named); ok {
		name = strings.ToUpper(named.Obj().Name()[:1]) + named.Obj().Name()[1:]
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return b.pythonType(t.Elem(), name, sent) + " | None"
	case *types.Map:
		return "dict[str, " + b.pythonType(t.Elem(), name, sent) + "]"
	case *types.Struct:
		if dict := fmt.Sprintf("%s = TypedDict(%[1]q, {%s})", name, strings.Join(b.keys(t, name, sent), ", ")); !slices.Contains(b.Dicts, dict) {
			b.Dicts = append(b.Dicts, dict)
		}
		return name
	case interface{ Elem() types.Type }: // an array or a slice
		if types.Identical(t.Elem(), types.Typ[types.Byte]) {
			return "str" // in base64
		}
		item := b.pythonType(t.Elem(), name, sent)
		if _, mayBeNil := t.(*types.Slice); mayBeNil && !sent {
			return "list[" + item + "] | None"
		}
		return "Sequence[" + item + "]"
	}
	return map[types.BasicInfo]string{types.IsBoolean: "bool", types.IsInteger: "int", types.IsFloat: "float",
		types.IsString: "str"}[t.Underlying().(*types.Basic).Info()&^(types.IsUnsigned|types.IsUntyped)]
}

func (b *ffi) keys(t *types.Struct, name string, sent bool) (keys []string) {
	for f := range t.Fields() {
		if inner, ok := f.Type().Underlying().(*types.Struct); ok && f.Embedded() {
			keys = append(keys, b.keys(inner, name, sent)...)
		} else if f.Exported() {
			keys = append(keys, fmt.Sprintf("%q: %s", f.Name(), b.pythonType(f.Type(), name+f.Name(), sent)))
		}
	}
	return keys
}
