package cpukernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cheaders"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/rewrite"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// The files of a build, in its own folder.
const (
	builtinDir     = "xpuruntime-builtin/"
	sourceFile     = "kernel.cu"
	preambleFile   = "xpuruntime-options"
	unlistableFile = builtinDir + "unlistable"
	entriesFile    = builtinDir + "kernel-names"
	rewrittenCpp   = "kernel.ii"
	objectFile     = "kernel.o"
	libraryFile    = "kernel.so"
)

// maxStaticShared is CUDA's limit on the __shared__ variables of one kernel.
const maxStaticShared = 48 << 10

var preprocessFlags = strings.Fields(`-E -x c++ -nostdinc -U_FORTIFY_SOURCE
	-D__CUDACC__ -D__CUDACC_RTC__ -D__CUDA_ARCH__=900 -D__CUDA_ARCH_LIST__=900 -D__NVCC__
	-D__CUDACC_VER_MAJOR__=12 -D__CUDACC_VER_MINOR__=0 -D__CUDACC_VER_BUILD__=0 -D__XPURUNTIME_CPU__`)

// CUDA code puns types freely. A GPU has no errno and no floating-point traps. Each function and
// variable gets a section, so that the object shows which kernel uses what.
var compileFlags = strings.Fields(`-c -O3 -fPIC -fno-plt -fvisibility=hidden -fno-strict-aliasing
	-fno-math-errno -fno-trapping-math -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-builtin-printf
	-fno-stack-protector -fno-asynchronous-unwind-tables -ffunction-sections -fdata-sections -pipe
	-fdiagnostics-color=never -Wno-narrowing -Wno-attributes -Wno-register -Wno-psabi`)

// A thread's stack holds CUDA's 512 KiB of local memory. GCC's SLP pass takes the address of
// threadIdx, after which no later loop over threads can be vectorized. And GCC would end that loop at
// the bounds of an array that a kernel overruns.
var (
	gccFlags = strings.Fields(`-funroll-loops -fno-gnu-unique -fno-section-anchors -fmax-errors=20
		-fno-tree-slp-vectorize -fno-aggressive-loop-optimizations -Werror=frame-larger-than=524288`)
	clangFlags = strings.Fields(`-Wno-unused-command-line-argument -Wno-inline-new-delete
		-Wframe-larger-than=524288 -Werror=frame-larger-than`)
)

var linkFlags = strings.Fields(`-shared -nostdlib -Wl,-z,defs,-z,norelro,-z,separate-code,-z,noexecstack
	-Wl,--as-needed -lm -lc -lgcc`)

// A builder is one build, in a folder of its own.
type builder struct {
	ctx             context.Context
	tools           *toolchain
	options         options
	dir, workingDir string
	flags           []string // for both the preprocessor and the compiler
}

// newBuilder writes the inputs to a folder, which the caller removes.
func newBuilder(ctx context.Context, tools *toolchain, source driver.Source, o options) (*builder, error) {
	made, err := os.MkdirTemp("", "xpuruntime-build-")
	if err != nil {
		return nil, noRoomToBuild(err)
	}
	b := &builder{ctx: ctx, tools: tools, options: o, flags: append([]string{"-std=" + o.standard}, tools.target...)}
	if b.dir, err = filepath.Abs(made); err == nil {
		err = writeInputs(b.dir, source, o)
	}
	if err != nil {
		_ = os.RemoveAll(made)
		return nil, noRoomToBuild(err)
	}
	if b.workingDir, err = os.Getwd(); err != nil {
		b.workingDir = b.dir // it has been removed, and holds no header
	}
	return b, nil
}

// build turns preprocessed text into an image.
func (b *builder) build(text string, names []string) (*image, error) {
	code, err := rewrite.Source(text, builtinDir)
	if err != nil {
		return nil, compileError(err)
	}
	if err := b.compile(code, names); err != nil {
		return nil, err
	}
	if err := padSharedMemory(filepath.Join(b.dir, objectFile), code.DynamicShared); err != nil {
		return nil, b.unreadable(err)
	}
	if _, err := b.run([]string{objectFile, "-o", libraryFile}, linkFlags); err != nil {
		return nil, err
	}
	built, err := readImage(filepath.Join(b.dir, objectFile), filepath.Join(b.dir, libraryFile), names, code)
	if err != nil {
		return nil, b.unreadable(err)
	}
	for _, kernel := range built.Kernels {
		if kernel.StaticShared > maxStaticShared {
			return nil, fault.New(fault.Compile,
				"kernel %s uses too much shared data (%d bytes, %d max); use extern __shared__ memory for more",
				kernel.Name, kernel.StaticShared, maxStaticShared)
		}
	}
	return built, nil
}

func (b *builder) unreadable(err error) error {
	return fault.New(fault.Compile, "what %s built cannot be read: %v; %s", b.tools.command[0], err, compilerRemedy)
}

func noRoomToBuild(err error) error {
	return fault.New(fault.Compile, "a kernel cannot be built here: %v; set TMPDIR to a folder that can be written", err)
}

func writeInputs(dir string, source driver.Source, o options) error {
	if err := os.CopyFS(filepath.Join(dir, builtinDir), cpu.Headers); err != nil {
		return err
	}
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) }
	for name, text := range cheaders.ByName() {
		if err := write(filepath.Join(builtinDir, "include", name), text); err != nil {
			return err
		}
	}
	return errors.Join(
		write(preambleFile, "#include <xpuruntime/device.h>\n"+o.preamble+"#include <assert.h>\n"+o.preIncludes),
		write(sourceFile, source.Code+"\n\n#include <kernel-names>\n"),
		write(unlistableFile, unlistable),
		write(entriesFile, entries(source.Names)),
	)
}

// entries returns the code that follows the user's. Whether the kernels can describe themselves
// is known only after preprocessing, when the rewriter's answer is appended.
func entries(names []string) string {
	var code strings.Builder
	code.WriteString(signature.Prelude + "\n")
	for i, name := range names {
		fmt.Fprintf(&code, "typedef __xr::Entry<&%s> __xr_kernel_%d;\n", name, i)
		fmt.Fprintf(&code, "void %s%d_(%s*) {}\n", signaturePrefix, i, signature.Probe(name))
		fmt.Fprintf(&code, "__XR_EXPORT void %s%d(xr_work* __w, unsigned __t) { __xr_kernel_%[2]d::run(__w, __t); }\n", entryPrefix, i)
	}
	return code.String()
}

func (b *builder) run(args ...[]string) (string, error) {
	output, err := b.tools.run(b.ctx, b.dir, slices.Concat(args...)...)
	if err != nil && b.ctx.Err() != nil {
		return "", b.ctx.Err()
	}
	if err != nil {
		return "", compileError(err)
	}
	return output, nil
}

func compileError(diagnostics error) error {
	text := diagnostics.Error()
	if strings.Contains(text, "No such file") || strings.Contains(text, "file not found") {
		text += "\nName a header's folder with the option -I. The CPU device has <cuda_fp16.h>, <cuda_bf16.h>, " +
			"<cooperative_groups.h> and a few C headers, but no C++ library, libcu++, CUB or Thrust."
	}
	return fault.New(fault.Compile, "the source does not compile for the CPU device:\n%s", text)
}

func (b *builder) preprocessorFlags() []string {
	paths := []string{"-I" + builtinDir + "include", "-I" + builtinDir, "-iquote", b.workingDir}
	for _, dir := range b.options.includeDirs {
		paths = append(paths, "-I"+dir)
	}
	return slices.Concat(b.flags, preprocessFlags, paths)
}

var preprocessorInputs = []string{"-include", preambleFile, sourceFile}

func (b *builder) compile(code rewrite.Result, names []string) error {
	flags := slices.Concat(b.flags, compileFlags, gccFlags)
	if b.tools.clang {
		flags = slices.Concat(b.flags, compileFlags, clangFlags)
	} else {
		// Otherwise GCC calls __tls_get_addr in every turn of a loop that uses shared memory.
		flags = append(flags, "-mtls-dialect=gnu2")
	}
	flags = append(flags, b.debugFlags()...)
	if b.options.contract {
		flags = append(flags, "-ffp-contract=fast")
	} else {
		flags = append(flags, "-ffp-contract=off")
	}

	text := code.Code
	missing := slices.IndexFunc(names, func(name string) bool { return !code.Kernels[unqualified(name)] })
	if missing >= 0 {
		found := "it has none"
		if len(code.Kernels) > 0 {
			found = "it has " + strings.Join(slices.Sorted(maps.Keys(code.Kernels)), ", ")
		}
		return cmp.Or(b.checkSourceAlone(text, flags),
			error(fault.New(fault.Compile, "the source has no __global__ function named %s; %s", names[missing], found)))
	}
	if code.HasLaunchBounds {
		for i := range names {
			text += fmt.Sprintf(
				"extern \"C\" __attribute__((flatten)) unsigned %s%d() { return __xr_kernel_%[2]d::max_threads(); }\n", boundsPrefix, i)
		}
	}
	err := b.compileText(text, flags)
	if err == nil {
		return nil
	}
	first := firstError.FindStringSubmatch(err.Error())
	if first == nil || first[1] != entriesFile {
		return err
	}
	// The compiler's lines are about generated code, which the user has never seen.
	return cmp.Or(b.checkSourceAlone(text, flags), error(fault.New(fault.Compile,
		"a kernel's name does not fit the source: %s\nEach name must be that of one __global__ function, "+
			`with its namespace and template arguments, such as "ns::scale<float>", and not an overloaded one.`, first[2])))
}

// debugFlags come after the others, whose optimization they may undo.
func (b *builder) debugFlags() []string {
	if !b.options.debuggable() {
		return nil
	}
	flags := []string{"-g1"}
	if b.options.debug {
		flags = []string{"-g", "-O0"}
	}
	// The compiler knows its folder by the name that has no symbolic link.
	dir, _ := filepath.EvalSymlinks(b.dir)
	return append(flags, "-fdebug-prefix-map="+dir+"="+b.options.sourceDir)
}

// firstError finds the file and the text of the first error among a compiler's lines.
var firstError = regexp.MustCompile(`(?m)^(.+?):\d+:\d+: error: (.*)$`)

// checkSourceAlone looks for an error in the user's code, without the entries that follow it. One
// such as an unclosed brace spoils those too, and says more than they do.
func (b *builder) checkSourceAlone(text string, flags []string) error {
	source, _, _ := strings.Cut(text, `# 1 "`+entriesFile)
	return b.compileText(source, slices.Concat(flags, []string{"-fsyntax-only"}))
}

func (b *builder) compileText(text string, flags []string) error {
	if err := os.WriteFile(filepath.Join(b.dir, rewrittenCpp), []byte(text), 0o600); err != nil {
		return noRoomToBuild(err)
	}
	_, err := b.run(flags, []string{rewrittenCpp, "-o", objectFile})
	return err
}

// unqualified strips a name of its namespaces and template arguments.
func unqualified(name string) string {
	stem, _, _ := strings.Cut(name, "<")
	return strings.TrimSpace(stem[strings.LastIndexByte(stem, ':')+1:])
}
