package kernelcache

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"
)

// Lookups holds each path at which a compiler looked for a file. One that it read is true. A relative
// path stands for that path from whichever is the working directory.
type Lookups map[string]bool

// An input is what lay at one of those paths.
type input struct {
	path   string
	digest string // of the contents, or absent, directory or unreadable
	stamp  string // while the file has this, its contents need not be read
}

const (
	absent     = "absent"
	directory  = "directory"
	unreadable = "unreadable"

	// timeResolution is the coarsest that a file system has. A file that changed more lately than
	// this could change again and keep its times.
	timeResolution = 2 * time.Second
)

// current returns what lies at the input's path now, and when that last changed.
func (old input) current() (now input, changed time.Time) {
	now = input{path: old.path, digest: unreadable}
	info, err := os.Stat(old.path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		now.digest = absent
	} else if err == nil && info.IsDir() {
		now.digest = directory
	}
	if err != nil || !info.Mode().IsRegular() {
		return now, changed
	}
	stat := info.Sys().(*syscall.Stat_t)
	if changed = time.Unix(stat.Ctim.Unix()); time.Since(changed) > timeResolution {
		now.stamp = fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
	}
	if now.stamp != "" && now.stamp == old.stamp {
		now.digest = old.digest
	} else if text, err := os.ReadFile(old.path); err == nil {
		now.digest = fmt.Sprintf("%x", sha256.Sum256(text))
	}
	return now, changed
}

// inputsOf describes what a build saw, unless that may have changed since it began.
func inputsOf(lookups Lookups, began time.Time) (inputs []input, known bool) {
	missing := map[string]bool{}
	for path, read := range lookups {
		now, changed := input{path: path}.current()
		if now.digest == unreadable || read && now.digest == absent || changed.After(began) {
			return nil, false
		}
		if now.digest == absent {
			missing[firstMissing(path)] = true
		} else {
			inputs = append(inputs, now)
		}
	}
	for path := range missing {
		inputs = append(inputs, input{path: path, digest: absent})
	}
	return inputs, true
}

// firstMissing shortens a path that leads nowhere, so that one check covers all under a missing folder.
func firstMissing(path string) string {
	if cut := strings.LastIndexByte(path, os.PathSeparator); cut > 0 {
		if _, err := os.Stat(path[:cut]); errors.Is(err, fs.ErrNotExist) {
			return firstMissing(path[:cut])
		}
	}
	return path
}

// changes lists the inputs that differ now, each with its new digest.
func changes(inputs []input) (list []string) {
	for _, old := range inputs {
		if now, _ := old.current(); now.digest != old.digest {
			list = append(list, now.path, now.digest)
		}
	}
	return list
}

// encodeEntry puts the inputs before the data. A NUL ends each field, and an empty path the list.
func encodeEntry(inputs []input, data []byte) (entry []byte) {
	for _, in := range inputs {
		entry = fmt.Appendf(entry, "%s\x00%s\x00%s\x00", in.path, in.digest, in.stamp)
	}
	return append(append(entry, 0), data...)
}

func decodeEntry(entry []byte) (inputs []input, data []byte) {
	next := func() string {
		field, rest, _ := bytes.Cut(entry, []byte{0})
		entry = rest
		return string(field)
	}
	for path := next(); path != ""; path = next() {
		inputs = append(inputs, input{path, next(), next()})
	}
	return inputs, entry
}
