package cpukernel

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// These read the lines of g++, clang++ and their linkers.
var (
	firstError = regexp.MustCompile(`(?m)^(.+?):\d+:\d+: error: (.*)$`) // the file and the text
	notFound   = regexp.MustCompile(`(?m)error: (?:(.+): No such file or directory|'(.+)' file not found)`)
	undeclared = regexp.MustCompile(`'(\w+)' was not declared|undeclared identifier '(\w+)'`)
	unresolved = regexp.MustCompile("(?m)undefined (?:reference to [`'](.+)'|(?:hidden )?symbol: (.+))$")

	anyWord        = regexp.MustCompile(`\w+`)
	functionName   = regexp.MustCompile(`^(?:[^(]*? )?(?:\w+::)*(\w+)(?:<.*>)?(?:\(|$)`)
	standardHeader = regexp.MustCompile(`^(c(math|stdlib|stdio|string)|iostream|vector|string|algorithm|type_traits|features\.h)$`)
)

// notInLibrary matches the use of something that our version of a toolkit's library does not have.
var notInLibrary = func() *regexp.Regexp {
	const library = `((?:cub|cuda|nvcuda|cooperative_groups)(?:::\w+)*)`
	return regexp.MustCompile(`(?m)^(.+?:\d+):\d+: error: (?:(?:no \w+ named )?'(\w+)' (?:is not a member of|in namespace) '` +
		library + `'|'` + library + `' has not been declared)`)
}()

// undeduced matches the use of an auto function that has no body. Its groups are the place and the function.
var undeduced = regexp.MustCompile(`(?m)^(.+?:\d+):\d+: error: (?:use of|function) '(.+)' (?:before deduction of|with deduced return type)`)

// noteLacking reports whether the diagnostics name another place that uses either.
func (b *builder) noteLacking(u *unit, diagnostics string) bool {
	known := len(b.lacking)
	for _, found := range undeduced.FindAllStringSubmatch(diagnostics, -1) {
		for _, word := range anyWord.FindAllString(found[2], -1) {
			if what := u.code.Untyped[word]; what != "" {
				b.lacking[found[1]] = what
			}
		}
	}
	for _, found := range notInLibrary.FindAllStringSubmatch(diagnostics, -1) {
		b.lacking[found[1]] = cmp.Or(found[4], found[3]+"::"+found[2])
	}
	return len(b.lacking) > known
}

// blamed matches an error's place, or that of the code which had a faulty template instantiated.
var blamed = regexp.MustCompile(`(?m)^(.+?:\d+)(?::\d+)?: +(?:error: |required from here|note: in instantiation of).*`)

// noteRefused reports whether the diagnostics blame another of the host's declarations.
func (b *builder) noteRefused(u *unit, diagnostics string) bool {
	known := len(b.refused)
	for _, found := range blamed.FindAllStringSubmatch(diagnostics, -1) {
		if u.code.HostPlaces[found[1]] && !b.refused[found[1]] {
			b.refused[found[1]] = true
			b.refusal += "\n" + found[0]
		}
	}
	return len(b.refused) > known
}

// fromOurFile matches the compiler's mention of the file that includes the user's: a line, or the end of a list.
var fromOurFile = regexp.MustCompile(`(?m)^In file included from xpuruntime-source-\d+:1:\n|,\n +from xpuruntime-source-\d+:1`)

func withoutOurFile(diagnostics string) string { return fromOurFile.ReplaceAllString(diagnostics, "") }

func missingHeader(diagnostics string) string {
	if found := notFound.FindStringSubmatch(diagnostics); found != nil {
		return found[1] + found[2]
	}
	return ""
}

func headerRemedy(header string) string {
	switch folder, _, _ := strings.Cut(header, "/"); {
	case standardHeader.MatchString(header):
		return "Install the C++ library's headers, such as with `apt install g++` or `conda install cxx-compiler`."
	case folder == "cuda" || folder == "cooperative_groups" || strings.HasPrefix(header, "cuda_"):
		return "If <" + header + "> is CUDA's, the CPU device does not have it; use a CUDA device. " +
			"Otherwise install its library, and name its folder with the option -I."
	}
	return "Install the library that has <" + header + ">, or name its folder with the option -I."
}

// compileError adds a remedy to what the compiler said, where one is known. It passes nil on.
func (b *builder) compileError(diagnostics error) error {
	if diagnostics == nil {
		return nil
	}
	if err := b.ctx.Err(); err != nil {
		return err
	}
	b.rejected = true
	text := diagnostics.Error()
	if header := missingHeader(text); header != "" {
		text += "\n" + headerRemedy(header)
	}
	if found := undeclared.FindStringSubmatch(text); found != nil {
		name := found[1] + found[2]
		if b.anyUnit(func(u *unit) bool { return u.code.DroppedHostCode && u.code.HostNames[name] }) {
			text += "\n" + belongsToHost(name)
		}
	}
	return fault.New(fault.Compile, "the source does not compile for the CPU device:\n%s", text)
}

func (b *builder) linkError(diagnostics error) error {
	found := unresolved.FindStringSubmatch(diagnostics.Error())
	if found == nil || b.ctx.Err() != nil {
		return b.compileError(diagnostics)
	}
	b.rejected = true
	if function := functionName.FindStringSubmatch(found[1] + found[2]); function != nil {
		if err := b.usesHost(function[1]); err != nil {
			return err
		}
	}
	return fault.New(fault.Compile,
		"unresolved symbol %s: it is declared and used, but no source defines it for the device; add the source that does", found[1]+found[2])
}

func belongsToHost(name string) string {
	return name + " belongs to the host. Declare it __device__ if a kernel needs it."
}

// usesHost returns the error for a kernel's use of a function or a variable, if that is the host's.
func (b *builder) usesHost(name string) error {
	for _, u := range b.units {
		if place := u.code.HostUses[name]; place != "" {
			return fault.New(fault.Compile, "%s: %s", place, belongsToHost(name))
		}
	}
	return nil
}

func (b *builder) unreadable(err error) error {
	return fault.New(fault.Compile, "what %s built cannot be read: %v; %s", b.tools.command[0], err, compilerRemedy)
}

func noRoomToBuild(err error) error {
	return fault.New(fault.Compile, "a kernel cannot be built here: %v; set TMPDIR to a folder that can be written", err)
}
