package cpukernel

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
)

// unlistable makes an error of what looks for a file with no trace in the preprocessor's output.
const unlistable = "#pragma GCC poison __has_include __has_include_next __has_embed\n"

// With -dI the preprocessor prints each directive that it follows, with its macros expanded. Its line
// markers say where it enters a file (1) and returns from one (2).
var traceLine = regexp.MustCompile(`(?m)^#(?:(?:include|include_next|import) ("[^"\n]+"|<[^>\n]+>)| \d+ (".*") ([12])( 3)?)`)

// noteLookups reads in the preprocessor's trace which headers a unit includes, and adds every path at
// which a file could change that.
func (b *builder) noteLookups(u *unit, trace string) {
	if b.lookups == nil {
		return
	}
	lookups, including := b.lookups, []string{u.file}
	for _, header := range b.options.preIncludes {
		b.note(lookups, b.inWorkingDir(header), false)
	}
	for _, line := range traceLine.FindAllStringSubmatch(trace, -1) {
		switch header, file, flag := line[1], line[2], line[3]; {
		case header != "":
			for _, path := range b.candidates(u, header, including[len(including)-1]) {
				b.note(lookups, path, false)
			}
		case flag == "1":
			path, err := strconv.Unquote(file)
			if err != nil || b.hosted && line[4] == "" && filepath.IsAbs(path) && fileIsUnlistable(path) {
				b.lookups = nil
				return
			}
			b.note(lookups, path, true)
			including = append(including, path)
		case len(including) > 1:
			including = including[:len(including)-1]
		}
	}
}

// The system's headers use those words too, so a hosted build looks for them in the user's files.
var unlistableWord = regexp.MustCompile(`__has_(include|embed)`)

func fileIsUnlistable(path string) bool {
	text, err := os.ReadFile(path)
	return err != nil || unlistableWord.Match(text)
}

// candidates lists the places of a header, given with its quotes or brackets. Those in the built-in
// headers name only each other.
func (b *builder) candidates(u *unit, header, includer string) (paths []string) {
	name, dirs := header[1:len(header)-1], b.options.includeDirs
	switch {
	case strings.HasPrefix(strings.TrimPrefix(includer, "./"), builtinDir):
		return nil
	case filepath.IsAbs(name):
		return []string{name}
	case header[0] == '"':
		// Paths are not cleaned, since ".." may follow a symbolic link.
		beside, _ := filepath.Split(includer)
		paths = append(paths, beside+name)
		if u.searchesAll || includer == u.file {
			dirs = slices.Concat([]string{b.folder(u)}, dirs)
		}
	}
	for _, dir := range dirs {
		paths = append(paths, dir+string(os.PathSeparator)+name)
	}
	return paths
}

// note adds a path, unless it lies in the build's own folder.
func (b *builder) note(lookups kernelcache.Lookups, path string, read bool) {
	if filepath.IsLocal(path) {
		return
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(b.dir, path)
	}
	lookups[path] = lookups[path] || read
	// A later build may have another working directory.
	if relative, inside := strings.CutPrefix(path, b.workingDir+string(os.PathSeparator)); inside {
		lookups[relative] = lookups[path]
	}
}
