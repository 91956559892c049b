package driver

import (
	"embed"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Recipe is the code here that decides what a build gives, for the key of a cache.
//
//go:embed source.go
var Recipe embed.FS

// Source is CUDA C++, which may have host code, and the kernels wanted from it.
type Source struct {
	Code    string
	Units   []Unit   // linked with each other, and with Code if there is any
	Names   []string // C++ expressions, such as "scale<float>"; none means every kernel that is no template
	Options []string // NVRTC's spelling, such as "-DN=4" or "--use_fast_math"
	Dir     string   // where relative paths of headers are tried first; by default the working directory
}

// A Unit is one translation unit.
type Unit struct {
	// Code goes to the compiler as it is, so it need not be UTF-8. A later edit of the file does not change it.
	Code string
	// Path is the absolute path of the file that Code came from, or "". Messages name it, and its folder
	// is searched first for an #include in quotes.
	Path string
}

// AllUnits returns the translation units, of which there is at least one.
func (s Source) AllUnits() []Unit {
	if s.Code == "" && len(s.Units) > 0 {
		return s.Units
	}
	return append([]Unit{{Code: s.Code}}, s.Units...)
}

// Check refuses what would mean something else once it is pasted into generated code, or passed to C.
func (s Source) Check() error {
	if strings.ContainsRune(strings.Join(s.Options, ""), 0) {
		return fault.New(fault.Value, "an option holds a NUL character; remove it")
	}
	for _, unit := range s.AllUnits() {
		switch {
		case unit.Path != "" && (!filepath.IsAbs(unit.Path) || strings.ContainsRune(unit.Path, 0)):
			return fault.New(fault.Value, "%q is not the absolute path of a file", unit.Path)
		case unit.Path != "" && strings.ContainsRune(unit.Code, 0):
			return fault.New(fault.Value, "%s holds a NUL byte, as UTF-16 and binary files do; save it as UTF-8", unit.Path)
		case strings.ContainsRune(unit.Code, 0):
			return fault.New(fault.Value, "the source holds a NUL character; remove it")
		}
	}
	for _, name := range s.Names {
		if err := signature.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

var (
	escapeString    = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "??", `?\?`)
	quotedInclude   = regexp.MustCompile(`(#[ \t]*include[ \t]*)"([^"/\r\n][^"\r\n]*)"`)
	computedInclude = regexp.MustCompile(`#[ \t]*include[ \t]*[^\s"<]|__has_include`)
)

// Relocated returns text that stands for the unit in a build's own folder, as if it lay in the absolute
// folder, under any name given. A copy gets the full paths of the headers beside it, since -iquote would serve
// their own includes too. It needs that option only for names that cannot be spelled out.
func (u Unit) Relocated(folder, name string) (text string, needsIquote bool) {
	if u.isSaved() {
		return `#include "` + u.Path + `"`, false
	}
	code := strings.TrimPrefix(u.Code, "\ufeff") // a byte-order mark is one only at the very start
	if needsIquote = computedInclude.MatchString(code) || !isIncludable(folder); !needsIquote {
		code = quotedInclude.ReplaceAllStringFunc(code, func(directive string) string {
			found := quotedInclude.FindStringSubmatch(directive)
			path := folder + "/" + found[2] // not cleaned, since ".." may follow a symbolic link
			if info, err := os.Stat(path); err == nil && !info.IsDir() {
				return found[1] + `"` + path + `"`
			}
			return directive
		})
	}
	if name != "" {
		code = `#line 1 "` + escapeString.Replace(name) + "\"\n" + code
	}
	return code, needsIquote
}

func isIncludable(path string) bool { return !strings.ContainsAny(path, "\"\r\n") }

// isSaved reports whether an #include of the unit's path gives its code.
func (u Unit) isSaved() bool {
	if info, err := os.Stat(u.Path); err != nil || !info.Mode().IsRegular() || !isIncludable(u.Path) {
		return false
	}
	saved, err := os.ReadFile(u.Path)
	return err == nil && string(saved) == u.Code
}
