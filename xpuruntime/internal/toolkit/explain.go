package toolkit

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

var (
	missingHeader = regexp.MustCompile(`(?:cannot|could not) open source file "([^"]+)"|fatal error: '?([^\n']+?)(?:: No such file|' file not found)`)
	cudaHeader    = regexp.MustCompile(`^(cuda[_/.]|cu[A-Z]|cub/|thrust/|nv/|crt/|cooperative_groups|mma\.h|vector_|device_|math_)`)
	libraryHeader = regexp.MustCompile(`^(cublas|cufft|curand|cusolver|cusparse|npp|nvjpeg|nvtx|cuda_profiler_api|cudnn|nccl)`)
	torchHeader   = regexp.MustCompile(`^(torch/|ATen/|c10/|pybind11/|Python\.h)`)

	// hasHostCode matches what NVRTC says of a source that is written for nvcc.
	hasHostCode = regexp.MustCompile(`open source file|host (function|variable)|unrecognized option|kernel launch from|` +
		`identifier "(cuda[A-Z]|std"|s?rand"|exit"|f\w*printf")|namespace "std" has no|must be a (class or )?namespace name`)

	needsDeviceRuntime = regexp.MustCompile(`requires separate compilation mode|Unresolved extern function '(__)?cuda`)
	unresolved         = regexp.MustCompile(`(?:Unresolved extern function|Undefined reference to) '([^']+)'`)
)

const nameAdvice = "Each name must be that of one __global__ function in the source, with its namespace and template arguments."

func onlyNamesAreWrong(log, fileName string) bool {
	return (strings.Contains(log, "__nv_name_map") || strings.Contains(log, epilogueFile+"(")) && !strings.Contains(log, fileName+"(")
}

// explain adds a remedy to the compiler's lines where they do not suggest one.
func (u *unit) explain(err error) error {
	var rejected *rejection
	if !errors.As(err, &rejected) {
		return err
	}
	subject := "the kernel"
	if u.Path != "" {
		subject = u.Path
	}
	return fault.New(fault.Compile, "%s does not compile (%s):\n%s%s", subject, rejected.compiler, rejected.log, u.advice(rejected.log))
}

func (u *unit) advice(log string) string {
	if match := missingHeader.FindStringSubmatch(log); match != nil {
		return "\n" + u.headerAdvice(match[1]+match[2])
	}
	if unresolved.MatchString(log) {
		return "\n" + unresolvedAdvice(log)
	}
	if onlyNamesAreWrong(log, u.fileName) {
		return "\n" + nameAdvice
	}
	return ""
}

func (c *Compiler) headerAdvice(header string) string {
	switch library := libraryHeader.FindString(header); {
	case library != "":
		wheel := strings.ReplaceAll(library, "_", "-")
		if library == "cudnn" || library == "nccl" {
			return fmt.Sprintf("<%s> comes with NVIDIA's wheel nvidia-%s-cu%d; install it, and name its folder with the option -I", header, wheel, c.nvrtc.Major)
		}
		if c.nvrtc.Major == oldestMajor {
			return fmt.Sprintf("<%s> comes with the CUDA toolkit; install that, and set CUDA_HOME to it", header)
		}
		return fmt.Sprintf("<%s> comes with CUDA; install NVIDIA's wheel nvidia-%s, or set CUDA_HOME to a whole toolkit", header, wheel)
	case cudaHeader.MatchString(header):
		return fmt.Sprintf("<%s> comes with CUDA; %s", header, installAdvice(c.nvrtc.Major))
	case torchHeader.MatchString(header):
		return "For a PyTorch extension, install torch and Python's headers, and give the option -I for each of " +
			`torch.utils.cpp_extension.include_paths() and for sysconfig.get_path("include").`
	}
	return fmt.Sprintf("Install what has <%s>, or name its folder with the option -I.", header)
}

// explainWithoutNVCC also says how to get nvcc, if that might have compiled the source.
func (u *unit) explainWithoutNVCC(err, absent error) error {
	explained := u.explain(err)
	if u.ctx.Err() != nil || !hasHostCode.MatchString(err.Error()) {
		return explained
	}
	return fault.New(fault.Compile, "%v\nNVRTC takes neither host code nor the host's headers, and %v", explained, absent)
}

func nameOf(symbol string) string { return cmp.Or(signature.ReadFunction(symbol).Name, symbol) }

func unresolvedAdvice(log string) string {
	var names []string
	for _, match := range unresolved.FindAllStringSubmatch(log, -1) {
		if name := nameOf(match[1]); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return fmt.Sprintf("unresolved symbol %s: it is declared and used, but no source defines it; "+
		"give the one that does in a list with the others, so that they are linked", strings.Join(names, ", "))
}

func explainLink(err error, log string) error {
	if unresolved.MatchString(log) {
		return fault.New(fault.Compile, "%s\n%s", unresolvedAdvice(log), log)
	}
	return fault.New(fault.Compile, "the sources do not link (%v); nvJitLink must be no older than the compiler:\n%s", err, log)
}
