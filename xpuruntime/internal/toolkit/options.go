package toolkit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// options adds our defaults where the user has not chosen.
func (c *Compiler) options(user []string) []string {
	options := slices.Clone(user)
	byDefault := func(option string, spellings ...string) {
		if !hasOption(user, spellings...) {
			options = append(options, option)
		}
	}
	byDefault("--gpu-architecture="+c.architecture(), "arch", "gpu-architecture")
	byDefault("--std=c++17", "std")
	for _, dir := range c.includes {
		options = append(options, "--include-path="+dir)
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
	return lines + "#line 1\n", rest
}
