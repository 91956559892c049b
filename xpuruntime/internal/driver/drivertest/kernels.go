package drivertest

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

var source = driver.Source{
	Names:   []string{"nothing", "append", "add", "count_threads", "mixed::unpack<short>", "reverse", "may_print", "use_stack"},
	Options: []string{"-DBASE=10"},
	Code: `
extern "C" __global__ void nothing() {}
__global__ void append(int* x, int digit) { *x = *x * BASE + digit; }
__global__ void add(int* x, int amount) { atomicAdd(x, amount); }

__global__ void count_threads(int* out) {
    atomicAdd(out, 1);
    atomicMax(out + 1, int(blockIdx.x + 10 * blockIdx.y + 100 * blockIdx.z));
    atomicMax(out + 2, int(threadIdx.x + 10 * threadIdx.y + 100 * threadIdx.z));
}

namespace mixed {
struct Pair { long long a; char b; };
template <class S> __global__ void unpack(char c, int4 v, S s, Pair p, int* out, bool last) {
    out[0] = c, out[1] = v.w, out[2] = s, out[3] = p.a, out[4] = p.b, out[5] = last;
}
}

__global__ void reverse(int* out, int count) {
    __shared__ int fixed[32];
    extern __shared__ int dynamic[];
    fixed[threadIdx.x] = threadIdx.x;
    dynamic[count - 1 - threadIdx.x] = 100 * threadIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) *out = fixed[31] + dynamic[count - 32];
}

__global__ void use_stack(int* x, int index) {
    volatile int local[1024];
    for (int i = 0; i < 1024; i++) local[i] = i;
    *x = local[index];
}

__global__ void may_print(int* x, int value) {
    if (value < 0) printf("never %d\n", value);
    *x = value;
}
`,
}

// kernels is the module that the subtests share, loaded for the first that needs it.
type kernels struct {
	image  driver.Image
	module driver.Module
	err    error
}

func (k *kernels) unload() {
	if k.module != nil {
		k.module.Unload()
	}
}

// kernel must first be called while no semaphore is unsignaled.
func (f *fixture) kernel(name string) (driver.Function, signature.Signature) {
	f.Helper()
	k := f.shared
	if k.module == nil && k.err == nil {
		if k.image, k.err = f.device.Compile(f.Context(), source); k.err == nil {
			k.module, k.err = f.device.Load(k.image)
		}
	}
	f.must(k.err)
	index := slices.Index(source.Names, name)
	return k.module.Functions()[index], k.image.Signatures()[index]
}

// launch describes one thread of a kernel. An argument is an address, or any fixed-size value.
func launch(function driver.Function, sig signature.Signature, args ...any) driver.Launch {
	packed := make([]byte, sig.Size)
	for i, arg := range args {
		if address, ok := arg.(uintptr); ok {
			arg = uint64(address)
		}
		if _, err := binary.Encode(packed[sig.Params[i].Offset:], binary.LittleEndian, arg); err != nil {
			panic(err)
		}
	}
	return driver.Launch{Function: function, Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{1, 1, 1}, Args: packed}
}

func (f *fixture) launch(name string, args ...any) *driver.Launch {
	f.Helper()
	function, sig := f.kernel(name)
	l := launch(function, sig, args...)
	return &l
}

func (f *fixture) load(image driver.Image) driver.Module {
	f.Helper()
	module, err := f.device.Load(image)
	f.must(err)
	f.later(module.Unload)
	return module
}

func testLaunch(f *fixture) {
	out := f.ints(0, 0, 0)
	l := f.launch("count_threads", out)
	l.Grid, l.Block = [3]uint32{2, 3, 4}, [3]uint32{7, 6, 5}
	f.must(f.main.Launch(f.launch("nothing")))
	f.must(f.main.Launch(l))
	f.expectInts("threads, last block and last thread", out, 24*210, 321, 456)
	if threads := l.Function.MaxThreads(); threads != 1024 {
		f.Errorf("a small kernel may have %d threads", threads)
	}
}

func testArguments(f *fixture) {
	out := f.ints(0, 0, 0, 0, 0, 0)
	const name = "mixed::unpack<short>"
	if _, sig := f.kernel(name); sig.String() != "(char, int4, short, struct<16, 8>, int*, bool)" {
		f.Fatalf("the signature is %v", sig)
	}
	l := f.launch(name, int8(1), [4]int32{0, 0, 0, 2}, int16(-3), [2]int64{4, 5}, out, true)
	open := f.hold(f.main)
	f.must(f.main.Launch(l))
	clear(l.Args)
	open()
	f.expectInts("the arguments at the time of the call", out, 1, 2, -3, 4, 5, 1)
}

func testSharedMemory(f *fixture) {
	function, _ := f.kernel("reverse")
	static, out := function.StaticSharedMemory(), f.ints(0)
	if static != 128 {
		f.Errorf("%d bytes of static shared memory, want 128", static)
	}
	dynamic := f.device.Info().MaxSharedMemory - static
	l := f.launch("reverse", out, int32(dynamic/4))
	l.Block[0], l.SharedMemory = 32, uint32(dynamic)
	f.must(f.main.Launch(l))
	f.expectInts("launched", out, 3131)
	f.store(f.main, out, 0)
	f.replay(f.graph(driver.Node{Kind: driver.KernelNode, Launch: *l}))
	f.expectInts("replayed", out, 3131)
}

func testVariables(f *fixture) {
	image, err := f.device.Compile(f.Context(), driver.Source{Names: []string{"step"}, Code: `
namespace state { __device__ int total = 5; }
__constant__ int amounts[2] = {1, 2};
__global__ void step() { state::total += amounts[1]; }`})
	f.must(err)
	used, untouched := f.load(image), f.load(image)
	symbol := func(module driver.Module, name string, want int64) uintptr {
		address, size, found := module.Symbol(name)
		if !found || size != want {
			f.Fatalf("Symbol(%q) = %#x, %d, %v", name, address, size, found)
		}
		return address
	}
	f.must(f.main.Write(symbol(used, "amounts", 8), int32Bytes(0, 30)))
	l := launch(used.Functions()[0], image.Signatures()[0])
	f.must(f.main.Launch(&l))
	f.expectInts("the module that ran", symbol(used, "state::total", 4), 35)
	f.expectInts("another load", symbol(untouched, "state::total", 4), 5)
	f.expectInts("another load's constants", symbol(untouched, "amounts", 8), 1, 2)
	if _, _, found := used.Symbol("absent"); found {
		f.Error("found a variable that is not there")
	}
	f.kernel("nothing")
	if !used.HasWritableVariables() || f.shared.module.HasWritableVariables() {
		f.Errorf("writable variables: %v with one, %v with none", used.HasWritableVariables(), f.shared.module.HasWritableVariables())
	}
}

func testCompileErrors(f *fixture) {
	for code, want := range map[string]string{"__global__ void wanted() { oops; }": "oops", "__global__ void other() {}": "wanted"} {
		_, err := f.device.Compile(f.Context(), driver.Source{Code: code, Names: []string{"wanted"}})
		if !errors.Is(err, fault.Compile) || !strings.Contains(err.Error(), want) {
			f.Errorf("%s gave %v", code, err)
		}
	}
	image, err := f.device.Import([]byte("neither PTX nor a cubin"), "k", signature.Signature{})
	if err == nil {
		_, err = f.device.Load(image)
	}
	if !errors.Is(err, fault.Compile) {
		f.Errorf("importing nonsense gave %v", err)
	}
	ctx, cancel := context.WithCancel(f.Context())
	cancel()
	if _, err := f.device.Compile(ctx, source); err != context.Canceled {
		f.Errorf("a cancelled compile gave %v", err)
	}
}

func testFirstLaunchBehindSemaphore(f *fixture) {
	for _, name := range []string{"may_print", "use_stack"} {
		f.run(name, func(f *fixture) {
			x := f.ints(0)
			_, sig := f.kernel(name)
			l := launch(f.load(f.shared.image).Functions()[slices.Index(source.Names, name)], sig, x, int32(700))
			f.hold(f.stream(true))
			f.must(f.main.Launch(&l))
			f.expectInts("launched beside an unsignaled semaphore", x, 700)
		})
	}
}
