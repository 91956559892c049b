package conformance

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const modulePrefix = "github.com/xpuruntime/xpuruntime/"

// algorithms stands for every package directly under internal that layers does not name. They
// may use one another.
const algorithms = "xpuruntime/internal/*"

// layers lists the packages from the bottom up. Each imports only from the layers before its own.
var layers = [][]string{
	{"cgo/cuda", "cgo/cpu", "cgo/caller", "cgo/environ"},
	{"xpuruntime/internal/access", "xpuruntime/internal/fault"},
	{"xpuruntime/internal/signature"},
	{"xpuruntime/internal/driver"},
	{algorithms},
	{"xpuruntime/internal/driver/cuda", "xpuruntime/internal/driver/cpu", "xpuruntime/internal/driver/drivertest", "xpuruntime/internal/driver/faulty"},
	{"xpuruntime"},
	{"xpuruntime/internal/bind"},
}

// layerOf returns the layer of a package or of its nearest listed parent, or -1.
func layerOf(dir string) int {
	for ; dir != "."; dir = path.Dir(dir) {
		for _, name := range []string{dir, path.Dir(dir) + "/*"} {
			if layer := slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, name) }); layer >= 0 {
				return layer
			}
		}
	}
	return -1
}

func mayImport(importer, imported string) bool {
	from, to := layerOf(importer), layerOf(imported)
	if from < 0 {
		return imported == "xpuruntime" // conformance tests and examples see only the public API
	}
	return to >= 0 && (to < from || to == from && (layers[from][0] == algorithms || strings.HasPrefix(imported, importer+"/")))
}

func sourceTree(t *testing.T) fs.FS {
	for _, root := range []string{"..", "."} {
		if _, err := os.Stat(root + "/xpuruntime/internal/driver"); err == nil {
			return os.DirFS(root)
		}
	}
	t.Skip("the test binary is running outside the source tree")
	return nil
}

func TestPackagesImportOnlyFromLowerLayers(t *testing.T) {
	defer reportPanic(t)
	tree, checked := sourceTree(t), 0
	visit := func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (strings.HasPrefix(entry.Name(), "_") || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		importer := path.Dir(file)
		if path.Ext(file) != ".go" || strings.HasSuffix(file, "_test.go") && importer != "tests_go" {
			return nil
		}
		syntax := must(parser.ParseFile(token.NewFileSet(), file, must(fs.ReadFile(tree, file)), parser.ImportsOnly))
		for _, spec := range syntax.Imports {
			if imported, ours := strings.CutPrefix(must(strconv.Unquote(spec.Path.Value)), modulePrefix); ours {
				checked++
				if !mayImport(importer, imported) {
					t.Errorf("%s imports %s, which is not below it", file, imported)
				}
			}
		}
		return nil
	}
	for _, top := range []string{"cgo", "xpuruntime", "tests_go"} {
		check(fs.WalkDir(tree, top, visit))
	}
	if checked == 0 {
		t.Error("found no imports to check")
	}
}
