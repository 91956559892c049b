package cpukernel

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// options is NVRTC's options as they bear on the CPU.
type options struct {
	standard        string
	contract        bool // a multiply and an add may be fused
	includeDirs     []string
	debug, lineInfo bool   // -G and -lineinfo
	quiet           bool   // -w
	checked         bool   // the build is the kernel checker's
	sourceDir       string // where a debugger finds the source
	// The macros and pre-includes follow the built-in headers, which a macro such as N or T on the
	// command line would break.
	preamble    string
	preIncludes []string
}

func (o *options) debuggable() bool { return o.debug || o.lineInfo }

// Fast math is among these: it allows less accuracy, and never demands it.
var gpuFlags = strings.Fields(`
	--use_fast_math -use_fast_math --device-debug -G --generate-line-info -lineinfo --device-c -dc --device-w -dw
	--extensible-whole-program -ewp --extra-device-vectorization -extra-device-vectorization --restrict -restrict
	--device-as-default-execution-space -default-device --device-int128 -device-int128 --disable-warnings -w
	--no-source-include -no-source-include --display-error-number -err-no --no-display-error-number -no-err-no
	--dlink-time-opt -dlto --expt-relaxed-constexpr -expt-relaxed-constexpr --extended-lambda -extended-lambda
	--expt-extended-lambda -expt-extended-lambda
	--minimal -minimal --no-cache -no-cache --pch -pch --Wno-deprecated-gpu-targets -Wno-deprecated-gpu-targets`)

var gpuSettings = strings.Fields(`
	--gpu-architecture -arch --maxrregcount -maxrregcount --ptxas-options -Xptxas --dopt -dopt
	--optimization-info -opt-info --diag-error -diag-error --diag-suppress -diag-suppress --diag-warn -diag-warn
	--split-compile -split-compile --Ofast-compile -Ofc --frandom-seed -frandom-seed --pch-dir -pch-dir`)

var gpuSwitches = strings.Fields(`
	--ftz -ftz --prec-sqrt -prec-sqrt --prec-div -prec-div --relocatable-device-code -rdc
	--modify-stack-limit -modify-stack-limit --builtin-move-forward -builtin-move-forward
	--builtin-initializer-list -builtin-initializer-list --brief-diagnostics -brief --version-ident -dQ`)

func translateOptions(given []string) (options, error) {
	o := options{standard: "c++17", contract: true}
	for i := 0; i < len(given); i++ {
		option := strings.TrimSpace(given[i])
		o.debug = o.debug || option == "-G" || option == "--device-debug"
		o.lineInfo = o.lineInfo || option == "-lineinfo" || option == "--generate-line-info"
		o.quiet = o.quiet || option == "-w" || option == "--disable-warnings"
		if option == "" || slices.Contains(gpuFlags, option) {
			continue
		}
		name, value := splitOption(option)
		if name == option && i+1 < len(given) {
			i++
			value = given[i]
		}
		if value == "" || strings.ContainsAny(value, "\n\r") || !o.set(name, value) {
			return o, fault.New(fault.Compile,
				"unrecognized option %q; give NVRTC's options, such as -DN=4, -Idir, --std=c++20 or --use_fast_math", option)
		}
	}
	return o, nil
}

func splitOption(option string) (name, value string) {
	if len(option) >= 2 && slices.Contains([]string{"-D", "-U", "-I"}, option[:2]) {
		return option[:2], strings.TrimLeft(option[2:], "= ")
	}
	if at := strings.IndexAny(option, "= "); at >= 0 {
		return option[:at], strings.TrimSpace(option[at+1:])
	}
	return option, ""
}

func (o *options) set(name, value string) bool {
	isBool := value == "true" || value == "false"
	switch name {
	case "-D", "--define-macro":
		macro, text, hasText := strings.Cut(value, "=")
		if !hasText {
			text = "1"
		}
		o.preamble += fmt.Sprintf("#define %s %s\n\n", macro, text)
	case "-U", "--undefine-macro":
		o.preamble += fmt.Sprintf("#undef %s\n\n", value)
	case "-include", "--pre-include":
		o.preIncludes = append(o.preIncludes, value)
	case "-I", "--include-path":
		dir, err := filepath.Abs(value)
		o.includeDirs = append(o.includeDirs, dir)
		return err == nil
	case "-std", "--std":
		// The built-in headers need C++17, which takes nearly all older code.
		if value == "c++20" {
			o.standard = value
		}
		return slices.Contains([]string{"c++03", "c++11", "c++14", "c++17", "c++20"}, value)
	case "-fmad", "--fmad":
		o.contract = value == "true"
		return isBool
	default:
		return slices.Contains(gpuSettings, name) || isBool && slices.Contains(gpuSwitches, name)
	}
	return true
}
