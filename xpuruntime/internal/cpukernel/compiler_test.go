package cpukernel

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

const counter = `__device__ int calls; __global__ void count(int* out) { *out = ++calls; }`

func TestWhatCannotRunSaysSo(t *testing.T) {
	for name, c := range map[string]struct{ code, want string }{
		"ptx":      {"__global__ void k(int* p) {\n asm volatile(\"mov.u32 %0, %%smid;\" : \"=r\"(*p)); }", "kernel.cu:2"},
		"texture":  {"__global__ void k(cudaTextureObject_t t, float* p) { *p = tex2D<float>(t, 0, 0); }", "textures"},
		"launch":   {"__global__ void j() {}\n__global__ void k() { j<<<1, 1>>>(); }", "kernel.cu:2"},
		"space":    {"__global__ void k(int* p) { *p = __isGlobal(p); }", "__isGlobal"},
		"library":  {"#include <cub/cub.cuh>\n__global__ void k() { cub::Absent<int> a; }", "kernel.cu:2: cub::Absent"},
		"cluster":  {"__global__ void __cluster_dims__(2) k() {}", "clusters"},
		"helper":   {"__device__ void f() {\n asm(\"wgmma.fence.sync.aligned;\"); }\n__global__ void k() { f(); }", "kernel.cu:2: inline PTX (wgmma"},
		"modifier": {`__global__ void k(float* p) { asm("add.sat.f32 %0, %0, %0;" : "+f"(*p)); }`, "add.sat.f32"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := compile(c.code, []string{"k"})
			wantError(t, err, fault.Compile, c.want, "cannot run on the CPU device")
		})
	}
	_, err := Compiler{}.Import([]byte(".version 8.0"), "k", signature.Signature{})
	wantError(t, err, fault.Compile, "cannot run on the CPU device")
}

func TestCompileErrors(t *testing.T) {
	for name, c := range map[string]struct{ code, want string }{
		"line":       {"#include <cuda_fp16.h>\n\n__global__ void k() { __shared__ int s; s = missing; }", "kernel.cu:3:"},
		"unbalanced": {"__global__ void k() { if (1 {", "kernel.cu:1:"},
		"not global": {"__device__ void k() {} __global__ void j() {}", "no __global__ function named k; it has j"},
		"undefined":  {"__device__ int f(); __global__ void k(int* p) { *p = f(); }", "f()"},
		"local data": {"__global__ void k(int* p) { volatile int a[200000]; a[*p] = 1; *p = a[p[1]]; }", "524288"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := compile(c.code, []string{"k"})
			wantError(t, err, fault.Compile, c.want)
		})
	}
}

func TestOptions(t *testing.T) {
	p := load(t, `__global__ void k(float a, float b, float* out) { out[0] = N + F(2) + SET; out[1] = a * a - b; }`, "k",
		"-DN=4", "--define-macro=F(x)=10*x", "-D", "SET", "-DT=?", "-arch=sm_90", "--fmad=false", "-std=c++20", "--ftz=true")
	out := array[float32](t, 2)
	p.run(t, "k", 1, 1, float32(1+0x1p-12), float32(1+0x1p-11), out)
	wantEach(t, out, func(i int) float32 { return []float32{25, 0}[i] })

	for _, option := range []string{"-O3", "-ffast-math", "-fplugin=x.so", "@file", "--std=c++98", "--fmad=maybe", "-I", "-DA\nB"} {
		_, err := compile(counter, []string{"count"}, option)
		wantError(t, err, fault.Compile, "unrecognized option")
	}
}

func TestAMissingCompilerIsNamedWithItsRemedy(t *testing.T) {
	t.Setenv("CXX", "no-such-compiler")
	_, err := compile(counter, []string{"count"})
	wantError(t, err, fault.Compile, "no-such-compiler", "install g++")
	t.Setenv("CXX", "false")
	_, err = DescribeCompiler()
	wantError(t, err, fault.Compile, "does not work", "install g++")
	t.Setenv("CXX", "")
	t.Setenv("PATH", t.TempDir())
	_, err = DescribeCompiler()
	wantError(t, err, fault.Compile, "clang++", "set CXX")
}

// wrapCompiler makes CXX a script that runs some shell code and then the real compiler.
func wrapCompiler(t *testing.T, code string) (dir string) {
	tools, err := findToolchain()
	if err != nil {
		t.Fatal(err)
	}
	dir = t.TempDir()
	script := "#!/bin/sh\nhere=$(dirname \"$0\")\n" + code + "\nexec " + strings.Join(tools.command, " ") + " \"$@\"\n"
	if err := os.WriteFile(filepath.Join(dir, "c++"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("CXX", filepath.Join(dir, "c++"))
	return dir
}

func TestACachedKernelRunsNoCompiler(t *testing.T) {
	dir := wrapCompiler(t, `touch "$here/ran"`)
	load(t, counter, "count")
	if err := os.Remove(filepath.Join(dir, "ran")); err != nil {
		t.Fatal(err)
	}
	load(t, counter, "count")
	if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil {
		t.Error("the compiler ran again")
	}
}

func TestACacheThatCannotBeWrittenIsDoneWithout(t *testing.T) {
	t.Setenv("XPURUNTIME_CACHE_DIR", filepath.Join(os.DevNull, "cache"))
	load(t, counter, "count").run(t, "count", 1, 1, array[int32](t, 1))
}

func TestCancellingEndsTheCompiler(t *testing.T) {
	dir := wrapCompiler(t, `case "$*" in *kernel.cu*) touch "$here/started"; sleep 600;; esac`)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for _, err := os.Stat(dir + "/started"); err != nil && ctx.Err() == nil; {
			_, err = os.Stat(dir + "/started")
		}
	}()
	if _, err := (Compiler{}).Compile(ctx, driver.Source{Code: counter}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestWhatAKernelNeeds(t *testing.T) {
	p := load(t, `
		__device__ const int table[3] = {1, 2, 3};
		__device__ int unused() { asm("exit;"); return 0; }
		template <class T> __noinline__ __device__ T* scratch() { __shared__ T s[100]; return s; }
		__global__ void plain(int* p) { *p = [=] __device__ (int i) { return table[i]; }(*p); }
		__global__ void __launch_bounds__(128) bounded(int* p);
		__global__ void bounded(int* p) {
			__shared__ alignas(16) int s[10];
			extern __shared__ int dynamic[];
			s[*p] = dynamic[*p] = scratch<double>()[*p] = 1;
			__syncthreads();
			*p = s[1] + scratch<double>()[1];
		}`, "plain bounded")
	for name, want := range map[string][2]int{"plain": {1024, 0}, "bounded": {128, 840}} {
		if got := [2]int{p.kernels[name].MaxThreads(), p.kernels[name].StaticSharedMemory()}; got != want {
			t.Errorf("%s: threads and shared memory are %v, want %v", name, got, want)
		}
	}
	if p.HasWritableVariables() || !load(t, counter, "count").HasWritableVariables() {
		t.Error("only a variable that is not const is writable")
	}
}

func TestSymbols(t *testing.T) {
	p := load(t, `
		static __constant__ int hidden[2], second;
		namespace a::b { static __device__ __managed__ int deep = 5; }
		namespace { __device__ const long fixed[3] = {1}; }
		__global__ void sum(int* p) { *p = hidden[1] + second + a::b::deep; }`, "sum")
	for name, want := range map[string]int64{"hidden": 8, "second": 4, "a::b::deep": 4, "::fixed": 24} {
		address, size, found := p.Symbol(name)
		if !found || size != want {
			t.Fatalf("%s: found %v with %d bytes, want %d", name, found, size, want)
		}
		*(*int32)(unsafe.Add(nil, address+uintptr(size)-4)) += 10
	}
	out := array[int32](t, 1)
	p.run(t, "sum", 1, 1, out)
	wantEach(t, out, func(int) int32 { return 35 })
	for _, name := range []string{"deep", "sum", "threadIdx", "malloc", ""} {
		if _, _, found := p.Symbol(name); found {
			t.Errorf("found %q", name)
		}
	}
}

func TestThousandsOfLoadsEachHaveTheirOwnVariables(t *testing.T) {
	p := load(t, counter, "count")
	built, _ := compile(counter, []string{"count"})
	out := array[int32](t, 1)
	launch := p.launch("count", 1, 1, out)
	var modules []driver.Module
	for i := range 2000 {
		loaded, err := Compiler{}.Load(built)
		if err != nil {
			t.Fatal(err)
		}
		modules, launch.Function = append(modules, loaded), loaded.Functions()[0]
		if err := Run(launch); err != nil || out[0] != 1 {
			t.Fatalf("load %d counted %d: %v", i, out[0], err)
		}
		if len(modules) == 500 {
			for _, m := range modules {
				m.Unload()
			}
			modules = nil
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	if left := strings.Count(string(maps), "xpuruntime-kernel"); err != nil || left > 10 {
		t.Errorf("%d mappings are left: %v", left, err)
	}
}
