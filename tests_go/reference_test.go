package conformance

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// declarations parses the public package.
func declarations(tree fs.FS) *doc.Package {
	var files []*ast.File
	positions := token.NewFileSet()
	for _, file := range must(fs.Glob(tree, "xpuruntime/*.go")) {
		if !strings.HasSuffix(file, "_test.go") {
			files = append(files, must(parser.ParseFile(positions, file, must(fs.ReadFile(tree, file)), parser.ParseComments)))
		}
	}
	return must(doc.NewFromFiles(positions, files, modulePrefix+"xpuruntime"))
}

// comments returns the doc comment of each exported name, and of each method as "Type.Method".
func comments(api *doc.Package) map[string]string {
	all := map[string]string{}
	values, funcs := slices.Concat(api.Consts, api.Vars), api.Funcs
	for _, each := range api.Types {
		all[each.Name] = each.Doc
		values, funcs = slices.Concat(values, each.Consts, each.Vars), slices.Concat(funcs, each.Funcs)
		for _, method := range each.Methods {
			if !slices.Contains([]string{"String", "Error", "Unwrap"}, method.Name) { // Go's own interfaces
				all[each.Name+"."+method.Name] = method.Doc
			}
		}
	}
	for _, value := range values {
		for _, name := range value.Names {
			all[name] = value.Doc
		}
	}
	for _, each := range funcs {
		all[each.Name] = each.Doc
	}
	return all
}

func TestEverythingExportedHasADocComment(t *testing.T) {
	defer reportPanic(t)
	all := comments(declarations(sourceTree(t)))
	if _, found := all["Stream.Launch"]; !found {
		t.Error("found no names to check")
	}
	for name, comment := range all {
		if comment == "" {
			t.Errorf("%s has no doc comment", name)
		}
	}
}

func TestTheGoPageNamesOnlyWhatProgramsMayRelyOn(t *testing.T) {
	defer reportPanic(t)
	tree := sourceTree(t)
	all := comments(declarations(tree))
	_, guide, _ := strings.Cut(string(must(fs.ReadFile(tree, "docs/go-api.md"))), "## Where to start")
	spans := regexp.MustCompile("`([\\w.]+)`").FindAllStringSubmatch(guide, -1)
	if len(spans) == 0 {
		t.Error("found no names to check")
	}
	for _, span := range spans {
		if comment, found := all[span[1]]; !found || strings.Contains(comment, "For bindings.") {
			t.Errorf("docs/go-api.md names %s, which is absent or for bindings", span[1])
		}
	}
}

// A handle is defined as an internal type, whose fields and embedded methods would show through.
func TestAHandleHasOnlyTheMethodsThatGoDocShows(t *testing.T) {
	defer reportPanic(t)
	declared := map[string]int{}
	for _, each := range declarations(sourceTree(t)).Types {
		declared[each.Name] = len(each.Methods)
	}
	for _, handle := range []any{
		new(xr.Account), new(xr.Arg), new(xr.Buffer), new(xr.Device), new(xr.DType), new(xr.Event), new(xr.Export), new(xr.External), new(xr.Gate),
		new(xr.GraphCapture), new(xr.GraphPool), new(xr.HostView), new(xr.Kernel), new(xr.MemoryManager), new(xr.Module),
		new(xr.Param), new(xr.Profile), new(xr.Stream),
	} {
		pointer := reflect.TypeOf(handle)
		name := pointer.Elem().Name()
		if pointer.NumMethod() != declared[name] {
			t.Errorf("%s has %d methods, and go doc shows %d", name, pointer.NumMethod(), declared[name])
		}
		if slices.ContainsFunc(reflect.VisibleFields(pointer.Elem()), reflect.StructField.IsExported) {
			t.Errorf("%s shows a field", name)
		}
	}
}
