package toolkit

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var (
	// enteredFile matches the preprocessor's mark where it enters a file, and whether that is the system's.
	enteredFile = regexp.MustCompile(`^# \d+ "(/.*)" 1( 3)?`)
	cEscape     = regexp.MustCompile(`\\([0-7]{3}|.)`)
	namedHeader = regexp.MustCompile(`include\s*(?:\(\s*<|\(?\s*")([^>"\n]+)`)
)

// noteIncludes notes each file in the preprocessor's output. That does not tell where else it looked. So
// it is taken to have tried each of the user's folders, with each name that a file may have been included by.
func (u *unit) noteIncludes(searched []string, preprocessed []byte) {
	files := map[string]bool{}
	for line := range bytes.Lines(preprocessed) {
		if bytes.HasPrefix(line, []byte("# ")) {
			if match := enteredFile.FindSubmatch(line); match != nil {
				files[unescape(string(match[1]))] = match[2] != nil
			}
		}
	}
	if len(files) == 0 {
		u.lookups = nil
	}
	names := map[string]bool{}
	noteNamed := func(dir, text string) {
		for _, match := range namedHeader.FindAllStringSubmatch(text, -1) {
			if filepath.IsAbs(match[1]) {
				u.noteLookup(match[1], false)
			} else {
				names[match[1]] = true
				u.noteLookup(dir+"/"+match[1], false)
			}
		}
	}
	noteNamed(searched[0], u.Code)
	for path, system := range files {
		u.noteLookup(path, true)
		for _, name, more := strings.Cut(path, "/"); more; _, name, more = strings.Cut(name, "/") {
			names[strings.TrimLeft(name, "/")] = true
		}
		if !system {
			text, _ := os.ReadFile(path)
			noteNamed(path[:strings.LastIndexByte(path, '/')], string(text))
		}
	}
	for _, dir := range searched {
		for name := range names {
			// Paths are not cleaned, since ".." may follow a symbolic link.
			if first, _, _ := strings.Cut(name, "/"); !exists(dir + "/" + first) {
				name = first
			}
			u.noteLookup(dir+"/"+name, false)
		}
	}
}

func unescape(text string) string {
	return cEscape.ReplaceAllStringFunc(text, func(escape string) string {
		if code, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
			return string([]byte{byte(code)})
		}
		return strings.NewReplacer("n", "\n", "r", "\r", "t", "\t").Replace(escape[1:])
	})
}
