package conformance

import (
	"context"
	"encoding/binary"
	"math"
	"strings"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

const everyKindOfParameter = `
struct Pair { int first, second; };
__global__ void gather(double* out, signed char small, unsigned long long big, float real, bool flag,
                       float4 vector, Pair pair, const void* nothing) {
    out[0] = small, out[1] = big, out[2] = real, out[3] = flag;
    out[4] = vector.w, out[5] = pair.second, out[6] = nothing == nullptr;
}`

const storePTX = `
.version 7.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 out, .param .u32 value) {
    .reg .b32 %r<2>;
    .reg .b64 %rd<3>;
    ld.param.u64 %rd1, [out];
    ld.param.u32 %r1, [value];
    cvta.to.global.u64 %rd2, %rd1;
    st.global.u32 [%rd2], %r1;
    ret;
}
`

func TestArgumentsAreConvertedAndChecked(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		kernel := must(f.compile(everyKindOfParameter, "gather").Kernel("gather"))
		out := f.zeros(xr.DeviceMemory, xr.Float64, 7)
		vector := []xr.Arg{xr.IntArg(1), xr.FloatArg(2), xr.UintArg(3), xr.FloatArg(4.5)}
		pair := binary.NativeEndian.AppendUint32(pattern(8), 9)
		launch := func(index int, replacement xr.Arg) error {
			args := []xr.Arg{
				xr.BufferArg(out), xr.IntArg(-128), xr.UintArg(math.MaxUint64), xr.FloatArg(0.5), xr.BoolArg(true),
				xr.VectorArg(vector), xr.StructArg(pair), xr.NilArg(),
			}
			args[index] = replacement
			return f.stream.LaunchArgs(kernel, &oneThread, args)
		}
		foreign := f.own(f.otherDevice().DefaultStream().ToDevice(f.ctx, xr.Host(make([]float64, 7), 7)))
		for _, bad := range []struct {
			index int
			arg   xr.Arg
			kind  error
		}{
			{0, xr.BufferArg(f.ints(0)), xr.ErrType},
			{0, xr.IntArg(4096), xr.ErrType},
			{0, xr.BufferArg(f.own(out.Window(4, []int{1}, xr.Float64))), xr.ErrValue},
			{0, xr.BufferArg(foreign), xr.ErrValue},
			{1, xr.IntArg(128), xr.ErrOverflow},
			{1, xr.UintArg(math.MaxUint64), xr.ErrOverflow},
			{1, xr.FloatArg(1.5), xr.ErrType},
			{1, xr.FloatArg(1e30), xr.ErrOverflow},
			{2, xr.IntArg(-1), xr.ErrOverflow},
			{2, xr.HugeIntArg(1e30), xr.ErrOverflow},
			{3, xr.NilArg(), xr.ErrType},
			{3, xr.UnsupportedArg("str"), xr.ErrType},
			{5, xr.VectorArg(vector[:3]), xr.ErrType},
			{6, xr.StructArg(pair[:4]), xr.ErrType},
		} {
			f.wantError(launch(bad.index, bad.arg), bad.kind)
		}
		f.wantError(f.stream.LaunchArgs(kernel, &oneThread, nil), xr.ErrType, "gather", "8")
		wantSlice(f, "the output of refused launches", read[float64](f, out), make([]float64, 7)...)

		check(launch(3, xr.HugeIntArg(0x1p80)))
		wantSlice(f, "the output", read[float64](f, out), -128, 0x1p64, 0x1p80, 1, 4.5, 9, 1)
	})
}

func TestLaunchTakesGoValues(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		number := f.ints(0)
		for _, digit := range []any{1, int8(2), int64(3), uint(4), uint16(5), xr.IntArg(6), must(xr.NewParam(xr.IntArg(7))), 8.0} {
			f.run(f.stream, "append", number, digit)
		}
		for _, bad := range []any{1.5, "1", nil, number, []int{1}} {
			f.wantError(f.stream.Launch(f.kernel("append"), oneThread, number, bad), xr.ErrType)
		}
		f.wantInts(number, 12345678)
	})
}

func TestLaunchTakesStructsArraysAndComplexNumbers(t *testing.T) {
	type particle struct {
		tag  int8
		mass float64
		at   [2]int16
	}
	onEachDevice(t, func(f *fixture) {
		kernel := must(f.compile(`
			struct Particle { signed char tag; double mass; short at[2]; };
			struct Taps { float weight[3]; };
			struct Complex { double re, im; };
			__global__ void take(double* out, Particle p, Taps t, float4 v, dim3 d, float2 z, Complex w) {
			    double all[] = {1.0 * p.tag, p.mass, 1.0 * p.at[1], t.weight[2], v.w, 1.0 * d.y, z.y, w.im};
			    for (int i = 0; i < 8; i++) out[i] = all[i];
			}`, "take").Kernel("take"))
		out := f.zeros(xr.DeviceMemory, xr.Float64, 8)
		launch := func(first any) error {
			return f.stream.Launch(kernel, oneThread, out, first, [3]float32{2: 4}, [4]int{3: 5}, xr.Dim3{Y: 6}, complex64(7i), complex64(8i))
		}
		for _, bad := range []any{&particle{}, struct{ bytes []byte }{}, [2]int64{}, 1i} {
			f.wantError(launch(bad), xr.ErrType, "argument 2")
		}
		check(launch(particle{1, 2, [2]int16{1: 3}}))
		wantSlice(f, "the output", read[float64](f, out), 1, 2, 3, 4, 5, 6, 7, 8)
	})
}

func TestAnIndexInARegionLeavesNoAxis(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		grid, column := f.own(f.ints(1, 2, 3, 4, 5, 6).Reshape(2, 3)), f.ints(0, 0)
		check(f.stream.CopyRegion(column, nil, grid, []xr.Range{{Stop: 2, Step: 1}, xr.At(1)}))
		f.wantInts(column, 2, 5)
		f.wantError(f.stream.CopyRegion(column, nil, grid, []xr.Range{xr.At(2)}), xr.ErrIndex)
	})
}

func TestAxesLeftOutAtTheEndAreOne(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		kernel := must(f.compile(`__global__ void count(int* n) { atomicAdd(n, 1); }`, "count").Kernel("count"))
		for grid, blocks := range map[xr.Dim3]int32{{X: 4}: 4, {X: 4, Y: 3}: 12, {X: 4, Z: 1}: 0, {}: 0} {
			threads := f.ints(0)
			check(f.stream.Launch(kernel, xr.LaunchConfig{Grid: grid, Block: xr.Dim3{X: 2}}, threads))
			f.wantInts(threads, 2*blocks)
		}
		f.wantError(f.stream.Launch(kernel, xr.LaunchConfig{Grid: xr.Dim(1)}, nil), xr.ErrValue, "block")
		f.wantError(f.stream.Launch(kernel, xr.LaunchConfig{Grid: xr.Dim(3), Block: xr.Dim(1), Cluster: xr.Dim3{X: 2}}, nil), xr.ErrValue, "multiple")
		if got, want := must(kernel.Occupancy(xr.Dim3{X: 64}, 0)), must(kernel.Occupancy(xr.Dim(64), 0)); got != want {
			f.Errorf("the occupancy is %d, and with all axes %d", got, want)
		}
	})
}

func TestAKernelThatSynchronizesItsGridIsCooperative(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		kernel := must(f.compile(`
			#include <cooperative_groups.h>
			__global__ void reverse(int* x) {
			    int other = x[gridDim.x - 1 - blockIdx.x];
			    cooperative_groups::this_grid().sync();
			    x[blockIdx.x] = other;
			}`, "reverse").Kernel("reverse"))
		x := f.ints(1, 2, 3)
		f.wantError(f.stream.Launch(kernel, xr.LaunchConfig{Grid: xr.Dim(1 << 20), Block: xr.Dim(1)}, x), xr.ErrValue, "at most")
		check(f.stream.Launch(kernel, xr.LaunchConfig{Grid: xr.Dim(3), Block: xr.Dim(1)}, x))
		f.wantInts(x, 3, 2, 1)
	})
}

func TestATensorMapStandsForItsBuffer(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		if f.device.Info().Major < 9 {
			f.Skip("tensor maps need compute capability 9.0")
		}
		kernel := must(f.compile(`struct alignas(64) Map { char bytes[128]; }; __global__ void take(const Map map) {}`, "take").Kernel("take"))
		x := f.zeros(xr.DeviceMemory, xr.Float32, 8, 8)
		_, err := xr.NewTensorMap(x, []int{4, 4}, xr.TensorMapOptions{Swizzle: 7})
		f.wantError(err, xr.ErrValue, "swizzle")
		tiles := must(xr.NewTensorMap(x, []int{4, 4}, xr.TensorMapOptions{FillNaN: true}))
		check(f.stream.Launch(kernel, oneThread, tiles))
		tiles.Buffer().Free()
		f.wantError(f.stream.Launch(kernel, oneThread, tiles), xr.ErrClosed, "argument 1")
	})
}

func TestLaunchShapes(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		kernel := must(f.compile(`
			__global__ void census(int* threads) {
			    extern __shared__ int count[];
			    bool first = threadIdx.x + threadIdx.y + threadIdx.z == 0;
			    if (first) *count = 0;
			    __syncthreads();
			    atomicAdd(count, 1);
			    __syncthreads();
			    if (first) atomicAdd(threads, *count);
			}`, "census").Kernel("census"))
		threads, limit := f.ints(0), f.device.Info().MaxSharedMemory
		good := xr.LaunchConfig{Grid: xr.Dim3{X: 2, Y: 3, Z: 4}, Block: xr.Dim3{X: 8, Y: 2, Z: 64}, SharedMemory: limit}
		for _, spoil := range []func(*xr.LaunchConfig){
			func(c *xr.LaunchConfig) { c.Grid.X = -1 },
			func(c *xr.LaunchConfig) { c.Grid.X = 1<<32 + 1 },
			func(c *xr.LaunchConfig) { c.Grid.Y = 65536 },
			func(c *xr.LaunchConfig) { c.Block.X = 9 },
			func(c *xr.LaunchConfig) { c.Block = xr.Dim3{X: 1, Y: 1, Z: 65} },
			func(c *xr.LaunchConfig) { c.Block = xr.Dim3{X: -1, Y: -1, Z: 1} },
			func(c *xr.LaunchConfig) { c.SharedMemory++ },
			func(c *xr.LaunchConfig) { c.SharedMemory = -1 },
		} {
			bad := good
			spoil(&bad)
			f.wantError(f.stream.Launch(kernel, bad, threads), xr.ErrValue)
		}
		check(f.stream.Launch(kernel, good, threads))
		f.wantInts(threads, 24*1024)
	})
}

func TestAnEmptyGridIsCheckedAndDoesNothing(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		number, empty := f.ints(4), xr.LaunchConfig{Grid: xr.Dim(0), Block: xr.Dim(1)}
		check(f.stream.Launch(f.kernel("append"), empty, number, 1))
		f.wantError(f.stream.Launch(f.kernel("append"), empty, number, 1.5), xr.ErrType)
		f.wantInts(number, 4)
		number.Free()
		f.wantError(f.stream.Launch(f.kernel("append"), empty, number, 1), xr.ErrClosed, "argument 1")
	})
}

func TestAStructPointerTakesStructsOfItsSize(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		kernel := must(f.compile("struct Pair { int a, b; }; __global__ void take(Pair*) {}", "take").Kernel("take"))
		launch := func(dtype xr.DType) error {
			return f.stream.Launch(kernel, oneThread, f.zeros(xr.DeviceMemory, dtype, 8))
		}
		for _, dtype := range []xr.DType{xr.DTypeNamed("pair", 8), xr.Complex64, xr.Uint8, xr.OpaqueDType("item", 16)} {
			check(launch(dtype))
		}
		for _, dtype := range []xr.DType{xr.DTypeNamed("item", 16), xr.Complex128} {
			f.wantError(launch(dtype), xr.ErrType, "8 bytes", "has 16")
		}
	})
}

func TestDeclaredAccessesCoverHiddenAddresses(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		move := must(f.compile("__global__ void move(size_t to, size_t from) { *(int*)to = *(int*)from; }", "move").Kernel("move"))
		to, from, other := f.ints(0), f.ints(7), f.newStream()
		check(f.stream.Synchronize(f.ctx))
		gate := f.stall(other)
		config := oneThread
		config.Reads, config.Writes = []*xr.Buffer{from}, []*xr.Buffer{to}
		check(other.Launch(move, config, uint64(must(to.Address())), uint64(must(from.Address()))))
		from.Free()
		f.scribble(f.stream, xr.DeviceMemory, 1)
		check(f.stream.Synchronize(f.ctx))
		f.wantBlocked(func(ctx context.Context) error { return to.Read(ctx, xr.Host([]int32{0}, 1)) })
		gate.Open()
		f.wantInts(to, 7)
	})
}

func TestModules(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		module := must(f.device.Compile(f.ctx, xr.Source{
			Code: `__device__ int total = START;
			       template <typename T> __global__ void grow(const T* step) { total += *step; }`,
			Names:   []string{"grow<int>"},
			Options: []string{"-DSTART=100"},
		}))
		defer module.Close()
		kernel := must(module.Kernel("grow<int>"))
		want(f, "the name", kernel.Name(), "grow<int>")
		want(f, "the module", kernel.Module(), module)
		want(f, "the device", module.Device(), f.device)
		if signature := kernel.Signature(); !strings.Contains(signature, "const int*") {
			f.Errorf("the signature is %s, want a pointer to const int", signature)
		}
		f.wantError(errorOf(module.Kernel("absent")), xr.ErrValue, "absent")
		f.wantError(errorOf(module.Symbol("absent", nil)), xr.ErrValue, "absent")

		foreign := f.otherDevice().DefaultStream()
		check(foreign.Launch(kernel, oneThread, f.own(foreign.ToDevice(f.ctx, xr.Host([]int32{5}, 1)))))
		check(foreign.Synchronize(f.ctx))
		f.wantInts(f.own(f.own(module.Symbol("total", f.otherDevice())).View(xr.Int32)), 105)

		total, step := f.own(f.own(module.Symbol("total", nil)).View(xr.Int32)), f.ints(1)
		gate := f.stall(f.stream)
		check(f.stream.Launch(kernel, oneThread, step))
		module.Release()
		f.wantError(f.stream.Launch(kernel, oneThread, step), xr.ErrClosed)
		gate.Open()
		f.wantInts(total, 101)

		closed := f.compile("__device__ int variable; __global__ void use() { variable++; }", "use")
		variable := f.own(closed.Symbol("variable", nil))
		closed.Close()
		want(f, "a closed module's symbol is closed", variable.Closed(), true)
	})
}

func TestSourceThatCannotBeUsed(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		compile := func(code, name string) error {
			return errorOf(f.device.Compile(f.ctx, xr.Source{Code: code, Names: []string{name}}))
		}
		f.wantError(compile("__global__ void broken() { no_such_name(); }", "broken"), xr.ErrCompile, "no_such_name")
		f.wantError(compile(kernelSource, "absent"), xr.ErrCompile, "absent")
		f.wantError(compile(kernelSource, "nop; int x"), xr.ErrValue)
		f.stall(f.stream)
		f.wantError(compile(kernelSource, "nop"), xr.ErrRuntime, "gate")
	})
}

func TestPTXRunsOnlyOnAGPU(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		module, err := f.device.Load([]byte(storePTX), "store", "int* out, int value")
		if f.device.Kind() == "cpu" {
			f.wantError(err, xr.ErrCompile, "PTX")
			return
		}
		check(err)
		defer module.Close()
		out := f.ints(0)
		check(f.stream.Launch(must(module.Kernel("store")), oneThread, out, 11))
		f.wantInts(out, 11)
	})
}
