package toolkit

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// nvccOptions are NVRTC's options for nvcc. That pastes its arguments into shell commands. So paths and
// macros, which may hold any text, go to the preprocessor in a file.
type nvccOptions struct {
	flags        []string
	preprocessor []string
	searched     []string // the user's folders of headers, as they were given, after that of the source
	virtual      bool     // the architecture has no machine code
}

var (
	preprocessorOption = regexp.MustCompile(`(?s)^(?:(--include-path|--define-macro|--undefine-macro|--pre-include|-include|-isystem)(?:[ =]+|$)|(-[IDU])[ =]*)(.*)`)
	shortSpelling      = map[string]string{"--include-path": "-I", "--define-macro": "-D", "--undefine-macro": "-U", "--pre-include": "-include"}

	onlyNVRTCs = []string{
		"default-device", "device-as-", "device-int128", "device-float128", "minimal", "builtin-", "no-source-include", "no-cache",
		"pch", "use-pch", "create-pch",
	}
	plainOption = regexp.MustCompile(`^[\w=,.+:/ -]*$`)
	virtualArch = regexp.MustCompile(`^-+(arch|gpu-architecture)[ =]compute_`)
)

// translateOptions takes the options for a source in sourceDir.
func translateOptions(options []string, sourceDir string) (o nvccOptions, err error) {
	o.searched = []string{sourceDir}
	for i := 0; i < len(options); i++ {
		option := strings.TrimLeft(options[i], " ")
		match := preprocessorOption.FindStringSubmatch(option)
		switch {
		case match != nil:
			flag, value := match[1]+match[2], match[3]
			if short, long := shortSpelling[flag]; long {
				flag = short
			}
			if value == "" && i+1 < len(options) {
				i++
				value = options[i]
			}
			o.addPreprocessor(flag, value)
		case hasOption([]string{option}, onlyNVRTCs...):
		case !plainOption.MatchString(option):
			return o, fault.New(fault.Compile, "the option %q cannot be given to nvcc, which would pass it to a shell", option)
		default:
			o.flags, o.virtual = append(o.flags, strings.Fields(option)...), o.virtual || virtualArch.MatchString(option)
		}
	}
	return o, nil
}

func (o *nvccOptions) addPreprocessor(flag, value string) {
	switch flag {
	case "-I", "-isystem":
		o.searched, value = append(o.searched, value), absolute(value)
	case "-include":
		if o.searched = append(o.searched, "."); exists(value) {
			value = absolute(value)
		}
	}
	o.preprocessor = append(o.preprocessor, flag, value)
}

// absolute does not clean the path, since ".." may follow a symbolic link.
func absolute(path string) string {
	if workingDir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		return workingDir + "/" + path
	}
	return path
}

var responseEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// response returns the preprocessor's options as the text of a file. The folders of includes are searched
// last, for the headers of libraries that nvcc's own installation lacks.
func (o *nvccOptions) response(compiler *nvcc, includes []string) string {
	resolved, _ := filepath.EvalSymlinks(compiler.path)
	root := filepath.Dir(filepath.Dir(resolved))
	words := slices.Clone(o.preprocessor)
	for _, dir := range includes {
		if !strings.HasPrefix(dir, root+"/include") && !strings.HasPrefix(dir, root+"/targets/") {
			words = append(words, "-idirafter", dir)
		}
	}
	var text strings.Builder
	for _, word := range words {
		text.WriteString("'" + responseEscapes.Replace(word) + "'\n")
	}
	return text.String()
}
