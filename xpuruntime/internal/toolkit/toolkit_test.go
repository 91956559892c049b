package toolkit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// withEachNVRTC runs test with every major version that is installed, and an empty cache.
func withEachNVRTC(t *testing.T, test func(*testing.T, *Compiler)) {
	for major := oldestMajor; major <= newestMajor; major++ {
		t.Run(fmt.Sprint("cu", major), func(t *testing.T) {
			places := installations()
			for i := range places {
				places[i].libraries = slices.DeleteFunc(places[i].libraries, func(dir string) bool {
					return !exists(filepath.Join(dir, fmt.Sprint("libnvrtc.so.", major)))
				})
			}
			c, err := find(Target{DriverMajor: major, Architecture: 90}, places)
			if err != nil {
				t.Skipf("no NVRTC %d; XPURUNTIME_SEARCH_PATH can name a folder with NVIDIA's wheels", major)
			}
			c.places = installations()
			t.Setenv("XPURUNTIME_CACHE_DIR", t.TempDir())
			test(t, c)
		})
	}
}

func needHeaders(t *testing.T, c *Compiler) {
	if _, err := c.DescribeHeaders(); err != nil {
		t.Skip(err)
	}
}

func build(t *testing.T, c *Compiler, source driver.Source) *Binary {
	t.Helper()
	binary, err := c.Build(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

func checkSignatures(t *testing.T, c *Compiler, code string, want map[string]string) {
	t.Helper()
	source := driver.Source{Code: code, Options: []string{"-DT=1", "-DN=2"}}
	for name := range want {
		source.Names = append(source.Names, name)
	}
	for i, got := range build(t, c, source).Signatures {
		if sig, err := signature.Parse(want[source.Names[i]]); err != nil || !reflect.DeepEqual(got, sig) {
			t.Errorf("%s: got %#v, want %#v (%v)", source.Names[i], got, sig, err)
		}
	}
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestSignatures(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		c.includes = nil
		checkSignatures(t, c, `
struct Pair { double a; int b; };
struct Opaque;
enum Small : short { one };
typedef const float* Input;
extern "C" __global__ void none() {}
__global__ void basic(Input __restrict__ x, volatile long*, bool, char, Small, const __grid_constant__ Pair p) {}
__global__ void vectors(float4, uchar3, const double2*, long4, int2, dim3) {}
__global__ void nested(float* __restrict__*, const short (*)[3], const void*, Opaque*) {}
namespace ns { template <class X, int n> static __global__ void __launch_bounds__(64) generic(X, int4) { dim3 d; } }
// no newline at the end \`, map[string]string{
			"none":                   "",
			"basic":                  "const float*, volatile long*, bool, char, short, struct<16, 8>",
			"vectors":                "float4, uchar3, const double2*, long4, int2, dim3",
			"nested":                 "void**, const short*, const void*, Opaque*",
			"ns::generic<size_t, 2>": "size_t, int4",
		})
	})
}

const useStandIns = `
__global__ void k(uint8_t* bytes, std::int64_t n, std::size_t size, float* x) {
    static_assert(offsetof(float2, y) == 4 && sizeof(uintptr_t) == 8, "");
    static_assert(INT_MIN + INT32_MAX == -1 && UINT64_MAX == ULLONG_MAX && CHAR_BIT == 8, "");
    assert(n > 0);
    std::printf("%f", std::sqrt(*x) + std::pow(*x, 2.0f) + M_PI + DBL_EPSILON + std::isnan(NAN) + fminf(INFINITY, FLT_MAX));
    std::memset(bytes, std::abs(-1), size);
}`

func includes(names string) string {
	return "#include <" + strings.ReplaceAll(names, " ", ">\n#include <") + ">\n"
}

func TestStandInsNeedNoHeaders(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		c.includes = nil
		code := includes("stdint.h stddef.h stdio.h assert.h math.h float.h limits.h stdlib.h string.h stdbool.h") + useStandIns
		checkSignatures(t, c, code, map[string]string{"k": "uint8_t*, int64_t, size_t, float*"})
	})
}

func TestStandInsAgreeWithCUDAsHeaders(t *testing.T) {
	ours := includes("cstdint cstddef cstdio cassert cmath cfloat climits cstdlib cstring")
	theirs := includes("cuda.h cuda_runtime.h cuda_fp16.h cuda_bf16.h mma.h cooperative_groups.h cooperative_groups/reduce.h " +
		"cuda/std/cstdint cuda/std/cmath cuda/std/limits cuda/std/cfloat cuda/std/climits cuda/std/cassert cuda/atomic")
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		needHeaders(t, c)
		for _, headers := range []string{ours + theirs, theirs + ours} {
			checkSignatures(t, c, "#undef T\n#undef N\n"+headers+useStandIns+`
namespace cg = cooperative_groups;
template <int> __global__ void sum(__half h, const __half2*, __nv_bfloat16* out, nv_bfloat162) {
    *out = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), float(h), cg::plus<float>());
}`, map[string]string{"sum<1>": "half, const half2*, nv_bfloat16*, nv_bfloat162"})
		}
	})
}

func hideNVCC(t *testing.T, c *Compiler) {
	c.places = slices.Clone(c.places)
	for i := range c.places {
		c.places[i].nvcc = ""
	}
	t.Setenv("PATH", "")
}

func TestErrorsCarryLinesAndRemedies(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		c.includes = nil
		hideNVCC(t, c)
		for _, bad := range []struct{ code, option, want string }{
			{"\n\n__global__ void k() { OOPS; }", "-DOOPS=oops", `kernel.cu(3): error: identifier "oops"`},
			{"__global__ void other() {}", "-w", "one __global__ function"},
			{"__device__ void k() {}", "-w", "__global__"},
			{"__global__ void k(int) {} __global__ void k(float) {}", "-w", "one __global__ function"},
			{"#include <cuda_fp16.h>", "-w", fmt.Sprintf("NVIDIA's CUDA %d wheels", c.nvrtc.Major)},
			{"#include <vector>", "-w", "option -I"},
			{"__global__ void k() {} int main() { k<<<1, 1>>>(); std::cout << 1; }", "-w", "there is no nvcc"},
			{"#include <cublas_v2.h>", "-w", "<cublas_v2.h> comes with"},
			{"__device__ int f(int); __global__ void k(int* x) { *x = f(1); }", "-w", "unresolved symbol f:"},
			{"__global__ void k() {}", "--no-such-option", "--no-such-option"},
		} {
			_, err := c.Build(t.Context(), driver.Source{Code: bad.code, Names: []string{"k"}, Options: []string{bad.option}})
			if !errors.Is(err, fault.Compile) || !strings.Contains(err.Error(), bad.want) {
				t.Errorf("%q: got %v, want a compile error with %q", bad.code, err, bad.want)
			}
		}
		if _, err := c.Build(t.Context(), driver.Source{Code: "\x00"}); !errors.Is(err, fault.Value) {
			t.Errorf("a NUL gave %v", err)
		}
	})
}

func TestOptionsAndArchitectures(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		source := driver.Source{Code: "int one() { return 1; } __global__ void k(int* x) { *x = one(); }", Names: []string{"k", "k"}}
		for _, options := range [][]string{nil, {"-std=c++11", "-arch=sm_90a"}, {"--std=c++20", "--use_fast_math", "-default-device"}} {
			source.Options = options
			if binary := build(t, c, source); !bytes.HasPrefix(binary.Code, []byte("\x7fELF")) || !slices.Equal(binary.Symbols, []string{"_Z1kPi", "_Z1kPi"}) {
				t.Errorf("%v gave the symbols %v, or no cubin", options, binary.Symbols)
			}
		}
		c.target.Architecture = 999
		if !bytes.Contains(build(t, c, source).Code, []byte(".entry")) {
			t.Error("a GPU newer than NVRTC got no PTX")
		}
	})
}

func TestCacheFollowsTheUsersHeaders(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		dir := t.TempDir()
		source := driver.Source{Code: "#include <item.h>\n__global__ void k(Item) {}", Names: []string{"k"}, Options: []string{"-I" + dir}}
		for _, item := range []string{"int", "float", "int"} {
			writeFile(t, filepath.Join(dir, "item.h"), "typedef "+item+" Item;")
			if got := build(t, c, source).Signatures[0].String(); got != "("+item+")" {
				t.Errorf("got %s for a header that says %s", got, item)
			}
		}
		if entries := matches(kernelcache.Default().Dir(), "*"); len(entries) != 2 {
			t.Errorf("two distinct builds left %d entries", len(entries))
		}
	})
}

func TestCacheFollowsHeadersThatAppear(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		for _, standard := range []string{"c++11", "c++17"} {
			t.Chdir(t.TempDir())
			source := driver.Source{
				Code:    "#include HEADER\n__global__ void k(Item\n#if __has_include(<more.h>)\n, bool\n#endif\n) {}",
				Names:   []string{"k"},
				Options: []string{"-Ifirst", "-Ilast", `-DHEADER="sub/item.h"`, "--std=" + standard},
			}
			for _, step := range []struct{ path, text, want string }{
				{"last/sub/item.h", "\ufefftypedef int Item;\r\n", "(int)"},
				{"first/sub/item.h", "typedef float Item;", "(float)"},
				{"sub/item.h", "typedef short Item;", "(short)"},
				{"last/more.h", "", "(short, bool)"},
				{"unrelated.h", "", "(short, bool)"},
			} {
				writeFile(t, step.path, step.text)
				if got := build(t, c, source).Signatures[0].String(); got != step.want {
					t.Errorf("got %s after %s appeared, want %s", got, step.path, step.want)
				}
			}
		}
		if entries := matches(kernelcache.Default().Dir(), "*"); len(entries) != 8 {
			t.Errorf("eight distinct builds left %d entries", len(entries))
		}
	})
}

func TestCancelledCompile(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		source := driver.Source{Code: "__global__ void k() {}", Names: []string{"k"}}
		if _, _, err := c.newJob(ctx, source).units()[0].runNVRTC(route{}, nil, nil); err != context.Canceled {
			t.Errorf("got %v", err)
		}
		for Busy() {
			time.Sleep(time.Millisecond)
		}
		stacks := make([]byte, 1<<20)
		if bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("(*NVRTC).Compile(")) {
			t.Error("NVRTC is at work, but not busy")
		}
		build(t, c, source)
	})
}

func TestSearchNamesWhatItRejected(t *testing.T) {
	site := filepath.Join(t.TempDir(), "odd [name]")
	writeFile(t, filepath.Join(site, "nvidia/cu13/lib/libnvrtc.so.13"), "damaged")
	for driverMajor, wantNamed := range map[int]bool{12: false, 13: true} {
		_, err := find(Target{DriverMajor: driverMajor}, wheels(site))
		if !errors.Is(err, fault.Compile) || !strings.Contains(err.Error(), fmt.Sprintf("CUDA %d wheels", driverMajor)) ||
			strings.Contains(err.Error(), site) != wantNamed {
			t.Errorf("driver %d: %v", driverMajor, err)
		}
	}
}

func TestHeadersComeFromOneMajorVersion(t *testing.T) {
	root, _ := filepath.EvalSymlinks(t.TempDir())
	for dir, version := range map[string]int{
		"site/nvidia/cu13/include": 13000, "home/include": 12080, "conda/targets/x86_64-linux/include": 13020,
	} {
		writeFile(t, filepath.Join(root, dir, versionHeader), fmt.Sprint("#define CUDART_VERSION  ", version))
	}
	t.Setenv("XPURUNTIME_SEARCH_PATH", root+"/site")
	t.Setenv("CONDA_PREFIX", root+"/conda")
	t.Setenv("CUDA_HOME", root+"/home")
	got := slices.DeleteFunc(includeDirs(installation{}, installations(), 13), func(dir string) bool { return !strings.HasPrefix(dir, root) })
	if want := []string{root + "/site/nvidia/cu13/include", root + "/conda/targets/x86_64-linux/include"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
