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

// passages returns the names in code spans of each part of the reference: a table's row with its
// continuations, or a paragraph.
func passages(page string) (all []map[string]bool) {
	page = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(page, "")
	for _, passage := range regexp.MustCompile(`\n\n|\n\| [^|]`).Split(strings.ReplaceAll(page, "\n| `", "\n|  `"), -1) {
		names := map[string]bool{}
		for _, span := range regexp.MustCompile("`[^`]+`").FindAllString(passage, -1) {
			for _, word := range regexp.MustCompile(`\w+`).FindAllString(span, -1) {
				names[word], names[strings.ToUpper(word[:1])+word[1:]] = true, true // a variable names its type
			}
		}
		all = append(all, names)
	}
	return all
}

func TestTheReferenceNamesEverythingExported(t *testing.T) {
	defer reportPanic(t)
	tree := sourceTree(t)
	page, api := passages(string(must(fs.ReadFile(tree, "docs/go-api.md")))), declarations(tree)
	expect := func(names ...string) {
		if !slices.ContainsFunc(page, func(listed map[string]bool) bool {
			return !slices.ContainsFunc(names, func(name string) bool { return !listed[name] })
		}) {
			t.Errorf("no row or paragraph of docs/go-api.md has %s", strings.Join(names, " with "))
		}
	}
	values, funcs := slices.Concat(api.Consts, api.Vars), api.Funcs
	for _, each := range api.Types {
		expect(each.Name)
		values, funcs = slices.Concat(values, each.Consts, each.Vars), slices.Concat(funcs, each.Funcs)
		for _, method := range each.Methods {
			if !slices.Contains([]string{"String", "Error", "Unwrap"}, method.Name) { // Go's own interfaces
				expect(each.Name, method.Name)
			}
		}
	}
	for _, value := range values {
		for _, name := range value.Names {
			expect(name)
		}
	}
	for _, each := range funcs {
		expect(each.Name)
	}
	if len(funcs) == 0 {
		t.Error("found no names to check")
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
