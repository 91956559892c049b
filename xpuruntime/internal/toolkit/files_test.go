package toolkit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
)

// hostCode is what only nvcc compiles. It is one line, so that it can stand before a source.
const hostCode = "static int host_count() { int n = 0; cudaGetDeviceCount(&n); FILE* f = 0; return n + !f; } int main() { return host_count(); } "

// withEachCompiler gives test some code that sends a source to NVRTC, and then some that sends it to nvcc.
func withEachCompiler(t *testing.T, test func(t *testing.T, c *Compiler, start string)) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		t.Run("NVRTC", func(t *testing.T) {
			alone := *c
			hideNVCC(t, &alone)
			test(t, &alone, "\n")
		})
		t.Run("nvcc", func(t *testing.T) {
			if _, err := c.DescribeNVCC(); err != nil {
				t.Skip(err)
			}
			t.Setenv("XPURUNTIME_CACHE_DIR", t.TempDir())
			test(t, c, "#include <stdio.h>\n"+hostCode)
		})
	})
}

func file(path, code string) driver.Source {
	return driver.Source{Units: []driver.Unit{{Code: code, Path: path}}}
}

func describe(binary *Binary) (kernels []string) {
	for i, name := range binary.Names {
		kernels = append(kernels, name+binary.Signatures[i].String())
	}
	slices.Sort(kernels)
	return kernels
}

func checkKernels(t *testing.T, binary *Binary, want ...string) {
	t.Helper()
	if got := describe(binary); !slices.Equal(got, want) {
		t.Errorf("got the kernels %q, want %q\n%s", got, want, binary.Log)
	}
	for _, symbol := range binary.Symbols {
		if !bytes.Contains(binary.Code, []byte(".text."+symbol+"\x00")) {
			t.Errorf("the cubin lacks %s", symbol)
		}
	}
	if bytes.Contains(binary.Code, []byte("xpu_symbols")) {
		t.Error("the cubin holds the table of symbols")
	}
}

func checkRefused(t *testing.T, c *Compiler, source driver.Source, want string) {
	t.Helper()
	if _, err := c.Build(t.Context(), source); !errors.Is(err, fault.Compile) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want a compile error with %q", err, want)
	}
}

func TestEveryKernelThatIsNoTemplate(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		binary := build(t, c, driver.Source{Code: start + `
struct Pair { double a; int b; };
#define DEFINE(name) __global__ void name##_made(uint, uchar*) {}
DEFINE(macro)
extern "C" __global__ void c(const float*) {}
static __global__ void local(Pair) {}
namespace { __global__ void hidden(int) {} }
namespace a { namespace b { __global__ void nested(float4*, float4) {} } }
template <class T> __global__ void generic(T) {}
template __global__ void generic<int>(int);
__global__ void twice(int) {}
__global__ void twice(float) {}
#if 0
__global__ void absent() {}
#endif`})
		checkKernels(t, binary, "a::b::nested(float4*, float4)", "c(const float*)", "hidden(int)", "local(struct<16, 8>)",
			"macro_made(unsigned int, unsigned char*)")
		if strings.Count(binary.Log, "warning") != 1 || !strings.Contains(binary.Log, "the kernel twice is left out") {
			t.Errorf("the log is %q", binary.Log)
		}
		if binary.ByNVCC != (len(start) > 1) {
			t.Errorf("by nvcc: %v", binary.ByNVCC)
		}
	})
}

func TestAKernelThatSharesItsNameWithAnotherFunction(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		code := start + "__device__ void sum(int) {} __global__ void sum(float*) {} __global__ void other() {}"
		checkKernels(t, build(t, c, driver.Source{Code: code, Names: []string{"sum"}}), "sum(float*)")
	})
}

func TestSymbolsTellWhatTheProbeDoes(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		needHeaders(t, c)
		source := driver.Source{Code: "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\nstruct uint { char c; }; enum E : short {};\n"}
		for i, parameters := range []string{
			"", "bool, char, signed char, unsigned char, short, unsigned short, int, unsigned, long, size_t, long long, float, double",
			"const float*, float*, const float* __restrict__, float*, volatile int*, const volatile int*, const int, void*, const void*",
			"half*, const half*, half, half2, const half2*, nv_bfloat16*, nv_bfloat162, half*", "dim3, float3, const uchar4*, float3*, double2, char1, int4",
			"int**", "uint", "E", "const int&", "float (*)[4]",
			"char*, short*, int*, long*, float*, double*, bool*, const char*, const short*, const int*, const long*, const int*, const long*",
		} {
			source.Code += fmt.Sprintf("__global__ void k%[1]d(%[2]s) {}\nnamespace a::b { __global__ void k%[1]d(%[2]s) {} }\n", i, parameters)
		}
		found := build(t, c, source)
		source.Names = found.Names
		if probed := build(t, c, source); len(found.Names) != 22 || !reflect.DeepEqual(found.Signatures, probed.Signatures) {
			t.Errorf("symbols gave\n%v\nand the probe\n%v", describe(found), describe(probed))
		}
	})
}

func TestAFileAsItIsSaved(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		t.Chdir(t.TempDir())
		dir := filepath.Join(t.TempDir(), "a b,'c' \"d\" $(touch made) `touch made` \\ ??/ é\xff")
		writeFile(t, dir+"/item.h", "\ufefftypedef short Item;\r\n")
		writeFile(t, dir+"/more/size.h", "typedef long Size;")
		path := dir + "/sub/it's $HOME.cu"
		writeFile(t, path, "")
		code := start + "// caf\xe9\n#include \"../item.h\"\n#include <size.h>\n#define PARAMETERS \\\n Item, Size\n" +
			"template <int> __global__ void k(PARAMETERS) { static_assert(sizeof(TEXT) == 16, \"\"); }\n"
		for _, ending := range []string{"\n", "\r\n", "\r"} {
			source := file(path, "\ufeff"+strings.ReplaceAll(code, "\n", ending))
			source.Names, source.Options = []string{"k<1>"}, []string{"-I" + dir + "/more", `-D_X=1`, `-UX`, `-DTEXT="$(touch made),'"`}
			checkKernels(t, build(t, c, source), "k<1>(short, long long)")
			source.Units[0].Code += "int x = ;"
			checkRefused(t, c, source, "$HOME.cu(8): error")
		}
		if exists("made") {
			t.Error("a shell ran part of a path")
		}
	})
}

func TestOnlyTheFileLooksBesideItself(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		dir := t.TempDir() + "/a b $(c) \\ é"
		code := "\ufeff" + start + "\r\n#include <outer/outer.h>\r\n__global__ void k(Item) {}"
		writeFile(t, dir+"/k.cu", code)
		writeFile(t, dir+"/item.h", "typedef int Item;")
		writeFile(t, dir+"/library/item.h", "typedef float Item;")
		writeFile(t, dir+"/library/outer/outer.h", `#include "item.h"`)
		t.Chdir(dir)
		for _, source := range []driver.Source{file(dir+"/k.cu", code), file(dir+"/deleted.cu", code), {Code: code}} {
			source.Options = []string{"-I" + dir + "/library"}
			checkKernels(t, build(t, c, source), "k(float)")
		}
	})
}

func TestCacheFollowsHeadersBesideAFile(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		dir := t.TempDir()
		t.Chdir(dir)
		source := file(dir+"/src/k.cu", start+"\n#include \"sub/item.h\"\n__global__ void k(Item\n#if __has_include(<more.h>)\n, bool\n#endif\n) { int unused; }")
		source.Options = []string{"-Ifirst", "-I", "last"}
		for _, step := range []struct{ path, text, want string }{
			{"last/sub/item.h", "typedef int Item;", "k(int)"},
			{"last/sub/item.h", "typedef char Item;", "k(char)"},
			{"first/sub/item.h", "typedef float Item;", "k(float)"},
			{"src/sub/item.h", "typedef short Item;", "k(short)"},
			{"last/more.h", "", "k(short, bool)"},
			{"src/unrelated.h", "", "k(short, bool)"},
		} {
			writeFile(t, step.path, step.text)
			binary := build(t, c, source)
			if checkKernels(t, binary, step.want); !strings.Contains(binary.Log, `"unused"`) {
				t.Errorf("the log is %q", binary.Log)
			}
		}
		if entries, _ := os.ReadDir(kernelcache.Default().Dir()); len(entries) != 5 {
			t.Errorf("five distinct builds left %d entries", len(entries))
		}
	})
}

func TestInstructionsOfOneArchitecture(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		checkKernels(t, build(t, c, driver.Source{Code: start + `__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }`}), "k()")
	})
}

func needLinker(t *testing.T, c *Compiler) {
	if _, err := c.findLinker(); err != nil {
		t.Skip(err)
	}
}

func TestLinking(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		needLinker(t, c)
		caller := start + `extern __device__ int offset; __device__ float triple(float); // other
template <class T> __global__ void k(T* x) { *x = triple(*x) + offset; }
static __global__ void plain(float* x) { *x = triple(1); }`
		callee := "__device__ int offset; __device__ __noinline__ float twice(float x) { return 2 * x; }\n" +
			"__device__ float triple(float x) { return x + twice(x); } __global__ void other(int) {}"
		for _, options := range [][]string{nil, {"-dlto", "--use_fast_math", "--fmad=false", "--maxrregcount=32", "-lineinfo"}} {
			source := driver.Source{Code: caller, Units: []driver.Unit{{Code: callee}}, Options: options}
			checkKernels(t, build(t, c, source), "other(int)", "plain(float*)")
			source.Names = []string{"other", "k<double>"}
			binary := build(t, c, source)
			checkKernels(t, binary, "k<double>(double*)", "other(int)")
			if calls := bytes.Contains(binary.PTX, []byte(".extern .func")); !binary.Linked || calls != (options == nil) {
				t.Errorf("%v: linked %v, calls across units %v", options, binary.Linked, calls)
			}
			source.Names = []string{"nowhere"}
			checkRefused(t, c, source, "none of the sources has the kernel nowhere")
			source.Names, source.Units[0].Code = nil, "__device__ int offset;"
			checkRefused(t, c, source, "unresolved symbol triple:")
			source.Units = []driver.Unit{{Code: callee}, {Code: "__device__ int offset;"}}
			checkRefused(t, c, source, "kernel2.cu and kernel3.cu both define offset;")
			source.Units[1].Code = "__device__ float triple(float) { return 0; }"
			checkRefused(t, c, source, "both define triple;")
		}
	})
}

func TestLaunchesFromAKernelLinkTheDeviceRuntime(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, c *Compiler, start string) {
		needLinker(t, c)
		for _, options := range [][]string{nil, {"-rdc=true"}, {"-dlto"}} {
			binary := build(t, c, driver.Source{
				Code:  start + "__global__ void child(int* x) { ++*x; } __global__ void parent(int* x) { child<<<1, 1>>>(x); }",
				Names: []string{"parent"}, Options: options,
			})
			if checkKernels(t, binary, "parent(int*)"); !binary.Linked {
				t.Errorf("%v: it is not linked", options)
			}
		}
	})
}
