package toolkit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var architectureOptions = []string{"arch", "gpu-architecture", "gencode", "generate-code"}

// withDefaults adds our defaults where the user has not chosen.
func (c *Compiler) withDefaults(options []string) []string {
	if !hasOption(options, architectureOptions...) {
		options = append(options, "--gpu-architecture="+c.architecture())
	}
	if !hasOption(options, "std") {
		options = append(options, "--std=c++17")
	}
	return options
}

// architecture is the target's own, or else the nearest older one as PTX for the driver to finish.
func (c *Compiler) architecture() string {
	index, supported := slices.BinarySearch(c.nvrtc.Architectures, c.target.Architecture)
	if supported {
		return fmt.Sprint("sm_", c.target.Architecture)
	}
	return fmt.Sprint("compute_", c.nvrtc.Architectures[max(index-1, 0)])
}

func hasOption(options []string, spellings ...string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		return slices.ContainsFunc(spellings, func(s string) bool { return strings.HasPrefix(strings.TrimLeft(option, " -"), s) })
	})
}

var definition = regexp.MustCompile(`^(?:-D[ =]?|--define-macro[ =])([A-Za-z]\w*)(=[^\n\\]*)?$`)

// liftDefinitions turns -D options into lines for the top of the source. As options they would also
// apply to NVRTC's built-in header, which one as common as -DT=float breaks. Those that are meant
// for that header, or that other options may depend on, stay.
func liftDefinitions(options []string) (lines string, rest []string) {
	if hasOption(options, "U", "undefine-macro", "include=", "include ", "pre-include") || slices.Contains(options, "-include") {
		return "", options
	}
	for _, option := range options {
		match := definition.FindStringSubmatch(option)
		switch {
		case match == nil || match[1] == "NDEBUG" || strings.HasPrefix(match[1], "CUDA_"):
			rest = append(rest, option)
		case match[2] == "":
			lines += "#define " + match[1] + " 1\n"
		default:
			lines += "#define " + match[1] + " " + match[2][1:] + "\n"
		}
	}
	return lines, rest
}

var linkingOption = regexp.MustCompile(`^ *-+(?:(dlto|dlink-time-opt)|(dc|device-c)|(?:rdc|relocatable-device-code)[ =](true|false)) *$`)

// liftLinking takes out the options that ask for linking.
func liftLinking(options []string) (asked linking, rest []string) {
	for _, option := range options {
		switch match := linkingOption.FindStringSubmatch(option); {
		case match == nil:
			rest = append(rest, option)
		case match[1] != "":
			asked = optimized
		case match[3] != "false":
			asked = max(asked, relocatable)
		}
	}
	return asked, rest
}

// A respelling turns options of the compiler into those of nvJitLink, with $1 for their value.
type respelling struct {
	option *regexp.Regexp
	into   string
}

func respell(pattern, into string) respelling {
	return respelling{regexp.MustCompile(`^ *-+(?:` + pattern + `) *$`), into}
}

var (
	forAssembler = []respelling{
		respell(`maxrregcount[ =](\d+)`, "-maxrregcount=$1"), respell(`(?:Xptxas|ptxas-options)[ =](\S+)`, "-Xptxas=$1"),
		respell(`G|device-debug`, "-g"), respell(`lineinfo|generate-line-info`, "-lineinfo"),
	}
	forOptimizer = []respelling{
		respell(`use_fast_math`, "-ftz=1 -prec-div=0 -prec-sqrt=0"), respell(`fmad[ =]false`, "-fma=0"),
		respell(`(ftz|prec-div|prec-sqrt)[ =]true`, "-$1=1"), respell(`(ftz|prec-div|prec-sqrt)[ =]false`, "-$1=0"),
	}
)

func linkerOptions(options []string, respellings []respelling) (kept []string) {
	for _, option := range options {
		for _, r := range respellings {
			if r.option.MatchString(option) {
				kept = append(kept, strings.Fields(r.option.ReplaceAllString(option, r.into))...)
			}
		}
	}
	return kept
}
