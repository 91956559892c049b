package cpukernel

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

var preprocessFlags = strings.Fields(`-E -x c++ -nostdinc -U_FORTIFY_SOURCE
	-D__CUDACC__ -D__CUDACC_RTC__ -D__CUDA_ARCH__=900 -D__CUDA_ARCH_LIST__=900 -D__NVCC__
	-D__CUDACC_VER_MAJOR__=12 -D__CUDACC_VER_MINOR__=0 -D__CUDACC_VER_BUILD__=0 -D__XPURUNTIME_CPU__`)

var escapePath = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace

// translationUnit puts the built-in headers and the options before the source, and its entries after.
func translationUnit(dir string, source driver.Source, o options) string {
	startOf := func(name string) string {
		return fmt.Sprintf("#line 1 \"%s\"\n", escapePath(filepath.Join(dir, name)))
	}
	return startOf(preambleFile) + "#include <xpuruntime/device.h>\n" + o.preamble +
		"#include <assert.h>\n" + o.preIncludes +
		startOf(sourceFile) + strings.TrimPrefix(source.Code, "\ufeff") + "\n\n#include <" + filepath.Base(entriesFile) + ">\n"
}

// preprocess reads the source from standard input, in the working directory. As in NVRTC, the
// source's own quoted includes are then looked for there, and those of its headers are not.
func (b *builder) preprocess(extraFlags ...string) (string, error) {
	// A pipe would never end if a forked child held it open.
	unit, err := os.Open(filepath.Join(b.dir, unitFile))
	if err != nil {
		return "", noRoomToBuild(err)
	}
	defer unit.Close()
	own := b.dir + string(filepath.Separator)
	paths := []string{"-fmacro-prefix-map=" + own + "=", "-I" + own + includeDir}
	for _, dir := range b.options.includeDirs {
		paths = append(paths, "-I"+dir)
	}
	call := invocation{dir: b.workingDir, tempDir: b.dir, input: unit}
	text, err := b.tools.run(b.ctx, call, slices.Concat(b.flags, preprocessFlags, paths, extraFlags, []string{"-"})...)
	if err != nil {
		return "", b.failure(errors.New(strings.ReplaceAll(err.Error(), own, "")))
	}
	return b.withStablePaths(text), nil
}

var lineMarker = regexp.MustCompile(`(?m)^# \d+ "(.*)"( 1)?`)

// withStablePaths names the build's own files from its folder, where the compiler runs, and all
// others from the root.
func (b *builder) withStablePaths(text string) string {
	var stable strings.Builder
	done, relative := 0, map[string]bool{}
	for _, at := range lineMarker.FindAllStringSubmatchIndex(text, -1) {
		path, entered := text[at[2]:at[3]], at[4] >= 0
		// Compilers escape the rest of the folder's path differently.
		if _, own, found := strings.Cut(path, filepath.Base(b.dir)+"/"); found {
			path = own
		} else if path == "<stdin>" {
			path = sourceFile
		} else if relative[path] || entered && !filepath.IsAbs(path) && !strings.HasPrefix(path, "<") {
			relative[path] = true
			path = escapePath(b.workingDir) + "/" + path
		}
		stable.WriteString(text[done:at[2]])
		stable.WriteString(path)
		done = at[3]
	}
	return stable.String() + text[done:]
}
