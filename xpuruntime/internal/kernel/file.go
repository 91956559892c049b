package kernel

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// ReadUnit reads no more of a file than Compile needs to see that it is too long.
func ReadUnit(path string) (driver.Unit, error) {
	file, err := os.Open(path)
	if err != nil {
		return driver.Unit{}, err
	}
	defer file.Close()
	code, err := io.ReadAll(io.LimitReader(file, MaxSourceBytes+1))
	if err == nil {
		path, err = filepath.Abs(path)
	}
	return driver.Unit{Code: string(code), Path: path}, err
}

var (
	pathOption    = regexp.MustCompile(`(?s)^( *(?:-I[ =]*|(?:--include-path|--pre-include|-include|-isystem)(?:[ =]+|$)))(.*)`)
	quotedInclude = regexp.MustCompile(`#\s*include\s*[^\s<]`)
)

// anchored returns the source for a backend, which resolves relative paths against the working directory.
// What is not in source.Dir, as on another machine, is still looked for there.
func anchored(source driver.Source) driver.Source {
	dir := source.Dir
	source.Dir = ""
	then, err := os.Stat(dir)
	if now, _ := os.Stat("."); err != nil || os.SameFile(then, now) {
		return source
	}
	if !filepath.IsAbs(dir) {
		dir, _ = filepath.Abs(dir)
	}
	options := slices.Clone(source.Options)
	for i := 0; i < len(options); i++ {
		match := pathOption.FindStringSubmatch(options[i])
		if match == nil {
			continue
		}
		flag, path := match[1], match[2]
		if path == "" && i+1 < len(options) {
			i++
			flag, path = "", options[i]
		}
		// The path is not cleaned, since ".." may follow a symbolic link.
		if _, err := os.Stat(dir + "/" + path); err == nil && !filepath.IsAbs(path) {
			options[i] = flag + dir + "/" + path
		}
	}
	units := slices.Clone(source.AllUnits())
	for i := range units {
		if u := &units[i]; u.Path == "" && quotedInclude.MatchString(u.Code) {
			u.Path, source.Code, source.Units = dir+"/kernel.cu", "", units
			if _, err := os.Getwd(); err == nil { // it may have been removed
				options = append(options, "-I.")
			}
		}
	}
	source.Options = options
	return source
}
