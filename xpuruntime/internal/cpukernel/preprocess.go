package cpukernel

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
)

// namesMarker comes before the wanted names, which follow the source so that its macros apply to them.
const namesMarker = "__xr_wanted_names"

var (
	directiveLine = regexp.MustCompile(`(?m)^#.*$`)
	includeLine   = regexp.MustCompile(`(?m)^#(?:include|include_next|import) ["<]([^">\n]+).*$`)
)

// preprocess gives each unit its text. The build becomes a hosted one if our own headers do not suffice.
func (b *builder) preprocess() error {
	b.lookups, b.preprocessorLog = kernelcache.Lookups{}, ""
	for _, u := range b.units {
		run := b.preprocessAlone
		if b.hosted {
			run = b.preprocessHosted
		}
		text, err := run(u)
		if err != nil && !b.hosted && b.ctx.Err() == nil && missingHeader(err.Error()) != "" {
			b.hosted = true
			return b.preprocess()
		}
		if err != nil {
			return b.compileError(err)
		}
		text, names, _ := strings.Cut(text, namesMarker)
		u.text, u.names = text, strings.Split(strings.Join(strings.Fields(directiveLine.ReplaceAllString(names, "")), " "), ";")
	}
	return nil
}

func (b *builder) preprocessAlone(u *unit) (string, error) {
	flags, inputs := b.preprocessorFlags(u), []string{"-include", preambleFile, u.file}
	traced := make(chan struct{})
	go func() {
		defer close(traced)
		trace, _, err := b.run(flags, []string{"-dI", "-w", "-include", unlistableFile}, inputs)
		if err != nil {
			b.lookups = nil
		}
		b.noteLookups(u, trace)
	}()
	text, said, err := b.run(flags, inputs)
	<-traced
	b.preprocessorLog += said
	return text, err
}

// preprocessHosted starts again whenever it comes upon a header that needs a stand-in.
func (b *builder) preprocessHosted(u *unit) (string, error) {
	// Those that the source itself names need no run to find, which takes seconds if PyTorch's are installed.
	if _, err := b.addStandIns(includedBy(u.Code)); err != nil {
		return "", err
	}
	for {
		trace, said, err := b.run(b.preprocessorFlags(u), []string{"-dI", "-include", preambleFile, u.file})
		added, writeErr := b.addStandIns(append(includedBy(trace), missingHeader(said)))
		switch {
		case writeErr != nil:
			return "", writeErr
		case added:
			continue
		case unlistableWord.MatchString(u.Code + b.options.preamble):
			b.lookups = nil
		}
		b.noteLookups(u, trace)
		b.preprocessorLog += said
		return includeLine.ReplaceAllString(trace, ""), err
	}
}

// folder is where a unit's own includes in quotes are looked for first.
func (b *builder) folder(u *unit) string {
	if u.Path == "" {
		return b.workingDir
	}
	return filepath.Dir(u.Path)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// preIncludes looks for each in the working directory, and then on the search path. What they
// include in turn is not looked for in the former.
func (b *builder) preIncludes() (lines string) {
	for _, header := range b.options.preIncludes {
		if isFile(b.inWorkingDir(header)) {
			lines += `#include "` + b.inWorkingDir(header) + "\"\n"
		} else {
			lines += "#include <" + header + ">\n"
		}
	}
	return lines
}

// inWorkingDir does not clean the path, since ".." may follow a symbolic link.
func (b *builder) inWorkingDir(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return b.workingDir + string(os.PathSeparator) + path
}

func includedBy(text string) (headers []string) {
	for _, line := range includeLine.FindAllStringSubmatch(text, -1) {
		headers = append(headers, line[1])
	}
	return headers
}

// withoutUnusedSections spares the compiler each part of the built-in headers that lies between
// `#pragma xpuruntime if "pattern"` and `#pragma xpuruntime endif`, unless the code after it matches.
// A pattern that starts with "!" must not match.
func withoutUnusedSections(text string) string {
	before, rest, found := strings.Cut(text, `#pragma xpuruntime if "`)
	if !found {
		return text
	}
	pattern, rest, _ := strings.Cut(rest, `"`)
	section, after, _ := strings.Cut(rest, "#pragma xpuruntime endif")
	after = withoutUnusedSections(after)
	pattern, negated := strings.CutPrefix(pattern, "!")
	if matches, _ := regexp.MatchString(pattern, after); matches == negated {
		section = ""
	}
	return before + section + after
}
