package xpuruntime

import (
	"cmp"
	"context"
	"reflect"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
)

// Kernel is one __global__ function of a [Module].
type Kernel kernel.Kernel

// Param is a number that a graph's kernels read anew at each replay. A replay keeps the value that
// the Param had when it was queued.
type Param kernel.Param

// Arg is a kernel argument that has yet to be checked against a parameter. The zero Arg is nil.
type Arg = kernel.Arg

// NilArg returns a null pointer.
func NilArg() Arg { return kernel.NilArg() }

// BufferArg returns a pointer to b, or a null one if b is nil.
func BufferArg(b *Buffer) Arg { return kernel.BufferArg(b.impl()) }

// BoolArg returns a truth value.
func BoolArg(value bool) Arg { return kernel.BoolArg(value) }

// IntArg returns an integer, for any parameter that it fits.
func IntArg(value int64) Arg { return kernel.IntArg(value) }

// UintArg returns an integer, for any parameter that it fits.
func UintArg(value uint64) Arg { return kernel.UintArg(value) }

// FloatArg returns a number for a floating-point parameter of any width, or if it is whole for an integer.
func FloatArg(value float64) Arg { return kernel.FloatArg(value) }

// HugeIntArg returns an integer beyond 64 bits, which only a floating-point parameter takes. For bindings.
func HugeIntArg(approximately float64) Arg { return kernel.HugeIntArg(approximately) }

// VectorArg returns a vector, such as a float4, of numbers.
func VectorArg(elements []Arg) Arg { return kernel.VectorArg(elements) }

// StructArg returns a struct, as its bytes.
func StructArg(bytes []byte) Arg { return kernel.StructArg(bytes) }

// ParamArg returns the value that p has at the launch, or at each replay of a captured launch.
func ParamArg(p *Param) Arg { return kernel.ParamArg(p.impl()) }

// TensorMapArg returns a descriptor, for a CUtensorMap.
func TensorMapArg(m *TensorMap) Arg { return kernel.TensorMapArg(m.impl()) }

// UnsupportedArg stands for a value of a type that no parameter takes, so that a binding gets the
// same error as for any other mismatch. For bindings.
func UnsupportedArg(typeName string) Arg { return kernel.UnsupportedArg(typeName) }

// NewParam returns a Param that holds a number.
func NewParam(value Arg) (*Param, error) {
	p := &Param{}
	if err := p.Set(value); err != nil {
		return nil, err
	}
	return p, nil
}

// Set changes the number. The next launch or replay checks it against the kernels that take it.
func (p *Param) Set(value Arg) error { return p.impl().Set(value) }

// TensorMap tells a GPU's tensor memory accelerator (TMA) how to copy boxes of a buffer. A kernel takes it
// as a const __grid_constant__ CUtensorMap, and that launch counts as an access to the buffer.
type TensorMap kernel.TensorMap

// TensorMapOptions holds the choices of a [TensorMap]. The zero value is the default.
type TensorMapOptions struct {
	// Swizzle is 32, 64 or 128: the bytes within which a row's 16-byte pieces are permuted in shared memory.
	Swizzle int
	// FillNaN makes what lies outside the buffer read as NaN, and not as zero.
	FillNaN bool
}

// NewTensorMap describes copies of b in boxes of one shape, whose axes are in the buffer's order.
func NewTensorMap(b *Buffer, box []int, options TensorMapOptions) (*TensorMap, error) {
	m, err := kernel.NewTensorMap(b.impl(), box, options.Swizzle, options.FillNaN)
	return (*TensorMap)(m), err
}

// Buffer returns the buffer that m describes.
func (m *TensorMap) Buffer() *Buffer { return (*Buffer)(m.impl().Buffer()) }

// Name returns the name that the kernel was asked for by.
func (k *Kernel) Name() string { return k.impl().Name() }

// Signature returns the kernel's parameter types, as in C.
func (k *Kernel) Signature() string { return k.impl().Signature() }

// Module returns the module that holds the kernel.
func (k *Kernel) Module() *Module { return (*Module)(k.impl().Module()) }

// Dim3 is the size of a grid, a block or a cluster. Axes that are left out at the end are 1, so Dim3{X: 4} is
// Dim3{4, 1, 1}. Any other 0, as in Dim(0) or Dim3{4, 0, 1}, makes a grid empty.
type Dim3 struct{ X, Y, Z int }

func (d Dim3) String() string { return kernel.Dim3(d).String() }

func (d *Dim3) complete() kernel.Dim3 {
	if d.Z != 0 {
		return kernel.Dim3(*d)
	}
	return kernel.Dim3{X: d.X, Y: cmp.Or(d.Y, 1), Z: 1}
}

// Dim returns a one-dimensional size.
func Dim(x int) Dim3 { return Dim3{x, 1, 1} }

// LaunchConfig describes one launch.
type LaunchConfig struct {
	Grid, Block Dim3
	// SharedMemory is the bytes of dynamic shared memory for each block.
	SharedMemory int
	// Cooperative makes all blocks resident at once, so that they may synchronize the grid. A grid too
	// large for that is an [ErrValue]. If nil, the launch is cooperative if the kernel synchronizes its grid.
	Cooperative *bool
	// Cluster is the blocks in each cluster, and divides Grid. If zero, it is the kernel's __cluster_dims__, or none.
	Cluster Dim3
	// Reads and Writes list the buffers that the kernel reaches without being handed them.
	Reads, Writes []*Buffer
}

// Launch queues a kernel. Its own signature checks and converts the arguments, which may be:
//
//   - for a pointer, a *[Buffer] of its type, or nil; const T* is a read, any other a write
//   - for a number, any Go integer, float or bool that fits, or a *[Param]
//   - for a vector such as float4, an array, a struct or a []any of numbers
//   - for a complex number, float2 and double2 included, a complex64 or a complex128
//   - for a struct, a struct or an array of numbers that is laid out alike, or a []byte of its size
//   - for a CUtensorMap, a *[TensorMap]
//   - for any of them, an [Arg]
//
// A launch whose grid has a 0 is checked like any other, and queues nothing.
func (s *Stream) Launch(k *Kernel, config LaunchConfig, args ...any) error {
	var few [16]Arg
	converted := few[:0]
	for i, value := range args {
		converted = append(converted, argOf(value, k.impl().TakesStruct(i)))
	}
	return s.LaunchArgs(k, &config, converted)
}

// LaunchArgs is Launch without its allocations.
func (s *Stream) LaunchArgs(k *Kernel, config *LaunchConfig, args []Arg) error {
	c := kernel.Config{
		Grid: config.Grid.complete(), Block: config.Block.complete(), SharedMemory: config.SharedMemory,
		Cooperative: config.Cooperative, Reads: implBuffers(config.Reads), Writes: implBuffers(config.Writes),
	}
	var cluster kernel.Dim3
	if config.Cluster != (Dim3{}) {
		cluster = config.Cluster.complete()
		c.Cluster = &cluster
	}
	verdict, err := kernelcheck.Launch(s.impl(), k.impl(), &c, args)
	if verdict != nil {
		return verdict.Await(context.Background())
	}
	return err
}

// CheckKernels switches the kernel checker on or off, for the whole process, until restore is called. Calls
// nest, and the newest decides. XPURUNTIME_CHECK_KERNELS=1 switches it on from the start.
//
// While it is on, a launch or a replay waits for its work, and fails with [ErrKernel] if a kernel is faulty. The
// device stays usable. The [Error]'s Name is "out_of_bounds", "misaligned", "uninitialized", "race", "barrier",
// "const_write" or "undefined". The CPU device follows every access. A GPU sees only writes to the guard bytes
// around the buffers that were allocated meanwhile.
//
// Work behind a closed gate, or that polls for long, is not waited for. Its finding comes from the next checked
// launch or replay, from [Buffer.Read], or from the Synchronize of a stream or a device.
func CheckKernels(enabled bool) (restore func()) { return kernelcheck.Open(enabled) }

// argOf converts a value for a parameter that is a struct, or for any other.
func argOf(value any, forStruct bool) Arg {
	switch v := value.(type) {
	case nil:
		return NilArg()
	case Arg:
		return v
	case *Buffer:
		return BufferArg(v)
	case *Param:
		return ParamArg(v)
	case *TensorMap:
		return TensorMapArg(v)
	case []byte:
		return StructArg(v)
	case []any:
		elements := make([]Arg, len(v))
		for i := range v {
			elements[i] = argOf(v[i], false)
		}
		return VectorArg(elements)
	}
	return kernel.ReflectedArg(reflect.ValueOf(value), forStruct)
}
