package conformance

import (
	"bytes"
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

const internal = "xpuruntime/internal/"

// layers lists every package from the bottom up. Each imports only from the layers before its own.
var layers = [][]string{
	{"cgo/cuda", "cgo/cpu", "cgo/caller", "cgo/environ", "cgo/forkclose"},
	inside("access", "fault", "lock", "xslices", "interval", "site", "workers", "freelist", "arena", "schedule", "dot", "timeline", "timeslice", "cheaders", "codescan", "ptx"),
	inside("signature", "hostmem", "inbox", "subprocess", "deps", "idtable", "reclaim", "flight", "cpukernel/ptx"),
	inside("cpukernel/rewrite"),
	inside("driver", "ipc", "kernelcache", "semaphore"),
	inside("layout", "cpukernel", "toolkit"),
	inside("dtype", "hazard"),
	inside("pool", "staging", "stall"),
	inside("driver/cuda", "driver/cpu", "driver/drivertest", "driver/faulty"),
	inside("alarm", "gate"),
	inside("queue"),
	inside("callback", "profiler"),
	inside("memory"),
	inside("overlap"),
	inside("kernel", "order", "extalloc"),
	inside("submit"),
	inside("kernelcheck"),
	inside("transfer", "graph"),
	inside("share"),
	{"xpuruntime"},
	inside("bind", "bind/generate"),
	{"tests_go"},
}

func inside(names ...string) []string {
	for i := range names {
		names[i] = internal + names[i]
	}
	return names
}

// layerOf returns the layer of a package, or -1.
func layerOf(dir string) int {
	return slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, dir) })
}

func mayImport(importer, imported string) bool {
	if importer == "tests_go" {
		return imported == "xpuruntime" // conformance tests see only the public API
	}
	return layerOf(imported) >= 0 && layerOf(imported) < layerOf(importer)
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

// sourceFiles returns the Go files of each package, less its own tests.
func sourceFiles(t *testing.T, tree fs.FS) map[string][]string {
	files := map[string][]string{}
	visit := func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (strings.HasPrefix(entry.Name(), "_") || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		if dir := path.Dir(file); path.Ext(file) == ".go" && (!strings.HasSuffix(file, "_test.go") || dir == "tests_go") {
			files[dir] = append(files[dir], file)
		}
		return nil
	}
	for _, top := range []string{"cgo", "xpuruntime", "tests_go"} {
		check(fs.WalkDir(tree, top, visit))
	}
	for _, name := range slices.Concat(layers...) {
		if files[name] == nil {
			t.Errorf("there is no package %s", name)
		}
	}
	return files
}

func TestPackagesImportOnlyFromLowerLayers(t *testing.T) {
	defer reportPanic(t)
	tree := sourceTree(t)
	for importer, files := range sourceFiles(t, tree) {
		if layerOf(importer) < 0 {
			t.Errorf("%s has no layer", importer)
			continue
		}
		for _, file := range files {
			syntax := must(parser.ParseFile(token.NewFileSet(), file, must(fs.ReadFile(tree, file)), parser.ImportsOnly))
			for _, spec := range syntax.Imports {
				imported, ours := strings.CutPrefix(must(strconv.Unquote(spec.Path.Value)), modulePrefix)
				if ours && !mayImport(importer, imported) {
					t.Errorf("%s imports %s, which is not below it", file, imported)
				}
			}
		}
	}
}

func TestTheCoresPackagesStaySmall(t *testing.T) {
	defer reportPanic(t)
	tree := sourceTree(t)
	for dir, files := range sourceFiles(t, tree) {
		if layerOf(dir) < layerOf(internal+"queue") || dir == "tests_go" {
			continue
		}
		lines, limit := 0, 3000
		for _, file := range files {
			lines += bytes.Count(must(fs.ReadFile(tree, file)), []byte("\n"))
		}
		if dir == "xpuruntime" {
			if limit = 4000; len(files) > 30 {
				t.Errorf("the public package has %d files; move what is no handle down", len(files))
			}
		}
		if lines > limit {
			t.Errorf("%s has %d lines, over %d; split it", dir, lines, limit)
		}
	}
}
