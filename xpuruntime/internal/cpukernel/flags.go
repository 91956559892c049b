package cpukernel

import (
	"path/filepath"
	"slices"
	"strings"
)

var preprocessFlags = strings.Fields(`-E -x c++ -U_FORTIFY_SOURCE -fdiagnostics-color=never
	-D__CUDACC__ -D__CUDA_ARCH__=900 -D__CUDA_ARCH_LIST__=900 -D__NVCC__
	-D__CUDACC_VER_MAJOR__=12 -D__CUDACC_VER_MINOR__=0 -D__CUDACC_VER_BUILD__=0 -D__XPURUNTIME_CPU__`)

// CUDA code puns types freely. A GPU has no errno and no floating-point traps. Each function and
// variable gets a section, so that the object shows which kernel uses what.
var compileFlags = strings.Fields(`-c -O3 -fPIC -fno-plt -fvisibility=hidden -fno-strict-aliasing
	-fno-math-errno -fno-trapping-math -fno-threadsafe-statics -fno-builtin-printf
	-fno-stack-protector -fno-asynchronous-unwind-tables -ffunction-sections -fdata-sections -pipe
	-fdiagnostics-color=never -ftabstop=1 -Wno-narrowing -Wno-attributes -Wno-register -Wno-psabi
	-Wunused-variable -Wunused-but-set-variable`)

// A thread's stack holds CUDA's 512 KiB of local memory. GCC's SLP pass takes the address of
// threadIdx, after which no later loop over threads can be vectorized. And GCC would end that loop at
// the bounds of an array that a kernel overruns.
var (
	gccFlags = strings.Fields(`-funroll-loops -fno-gnu-unique -fno-section-anchors -fmax-errors=20
		-fno-tree-slp-vectorize -fno-aggressive-loop-optimizations -Werror=frame-larger-than=524288
		-Wno-stringop-overflow -Wno-stringop-overread -Wno-invalid-offsetof -Wno-non-template-friend`)
	clangFlags = strings.Fields(`-Wno-unused-command-line-argument -Wno-inline-new-delete
		-Wframe-larger-than=524288 -Werror=frame-larger-than`)
)

// A checked build keeps each access and each barrier as the source has it. Its hooks see memcpy and memset only as calls.
var (
	checkedFlags = strings.Fields(`-Og -g1 -w -fno-omit-frame-pointer -fno-optimize-sibling-calls
		-fno-builtin-memcpy -fno-builtin-memmove -fno-builtin-memset -fno-builtin-malloc -fno-builtin-free
		-fsanitize=thread,alignment,shift-exponent,float-cast-overflow,integer-divide-by-zero`)
	gccCheckedFlags = strings.Fields(`-fno-unroll-loops -mstringop-strategy=libcall
		--param=tsan-distinguish-volatile=1 --param=tsan-instrument-func-entry-exit=0`)
	clangCheckedFlags = strings.Fields(`-fno-sanitize-thread-func-entry-exit
		-mllvm -tsan-distinguish-volatile -mllvm -tsan-instrument-read-before-write`)
)

var linkFlags = strings.Fields(`-shared -nostdlib -Wl,-z,defs,-z,norelro,-z,separate-code,-z,noexecstack
	-Wl,-Bsymbolic,--as-needed -lm -lc -lgcc`)

// languageFlags are for both the preprocessor and the compiler.
func (b *builder) languageFlags() []string {
	return append([]string{"-std=" + b.options.standard, "-fno-exceptions", "-fno-rtti"}, b.tools.target...)
}

func (b *builder) preprocessorFlags(u *unit) []string {
	flags := []string{"-I" + builtinDir + "include", "-I" + builtinDir}
	if b.hosted {
		flags = append(flags, "-I"+standInDir, "-D__XR_HOSTED")
	} else {
		flags = append(flags, "-I"+cHeaderDir, "-nostdinc", "-D__CUDACC_RTC__")
	}
	if len(b.units) > 1 {
		flags = append(flags, "-D__XR_LINKED")
	}
	if b.options.checked {
		flags = append(flags, "-D__XR_CHECKED")
	}
	if u.searchesAll {
		flags = append(flags, "-iquote", b.folder(u))
	}
	for _, dir := range b.options.includeDirs {
		flags = append(flags, "-I"+dir)
	}
	return slices.Concat(b.languageFlags(), preprocessFlags, flags)
}

func (b *builder) compilerFlags() []string {
	// With the older dialect GCC calls __tls_get_addr in every turn of a loop that uses shared memory.
	own := slices.Concat(gccFlags, []string{"-mtls-dialect=gnu2"})
	if b.tools.clang {
		own = clangFlags
	} else if b.tools.countsCharacters {
		own = append(own, "-fdiagnostics-column-unit=byte")
	}
	contract := "-ffp-contract=off"
	if b.options.contract {
		contract = "-ffp-contract=fast"
	}
	return slices.Concat(b.languageFlags(), compileFlags, own, b.debugFlags(), []string{contract})
}

// debugFlags come after the others, whose optimization they may undo.
func (b *builder) debugFlags() []string {
	var flags []string
	switch {
	case b.options.checked && b.tools.clang:
		flags = slices.Concat(checkedFlags, clangCheckedFlags)
	case b.options.checked:
		flags = slices.Concat(checkedFlags, gccCheckedFlags)
	case b.options.debug:
		flags = []string{"-g", "-O0"}
	case b.options.lineInfo:
		flags = []string{"-g1"}
	default:
		return nil
	}
	// The compiler knows its folder by the name that has no symbolic link.
	dir, _ := filepath.EvalSymlinks(b.dir)
	return append(flags, "-fdebug-prefix-map="+dir+"="+b.options.sourceDir)
}
