package xpuruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Kernel is one __global__ function of a [Module].
type Kernel struct {
	module     *Module
	home       *moduleCopy // on the device that made the module
	index      int
	name       string
	parameters signature.Signature
	usual      []usualArg // for each parameter

	// hidesPointers says that an argument may hold addresses that the runtime cannot see.
	hidesPointers bool
}

func newKernel(m *Module, home *moduleCopy, index int, name string, parameters signature.Signature) *Kernel {
	const addressSize = 8
	hides := slices.ContainsFunc(parameters.Params, func(p signature.Param) bool {
		incomplete := p.Pointer && p.Size == 0
		return p.Scalar == signature.Address || p.Scalar == signature.Struct && (p.Align >= addressSize || incomplete)
	})
	k := &Kernel{module: m, home: home, index: index, name: name, parameters: parameters, hidesPointers: hides}
	for i := range parameters.Params {
		k.usual = append(k.usual, usualArgOf(&parameters.Params[i]))
	}
	return k
}

// Name returns the name that the kernel was asked for by.
func (k *Kernel) Name() string { return k.name }

// Signature returns the kernel's parameter types, as in C.
func (k *Kernel) Signature() string { return k.parameters.String() }

// Module returns the module that holds the kernel.
func (k *Kernel) Module() *Module { return k.module }

// Dim3 is the size of a grid or a block. A block's extents are at least 1, and a grid with a 0 is empty.
type Dim3 struct{ X, Y, Z int }

// Dim returns a one-dimensional size.
func Dim(x int) Dim3 { return Dim3{x, 1, 1} }

func (d Dim3) String() string { return fmt.Sprintf("(%d, %d, %d)", d.X, d.Y, d.Z) }

func (d *Dim3) within(x, y, z uint) bool {
	return uint(d.X-1) < x && uint(d.Y-1) < y && uint(d.Z-1) < z
}

func (d *Dim3) isGrid() bool  { return d.within(maxGridX, maxGridYZ, maxGridYZ) }
func (d *Dim3) isBlock() bool { return d.within(maxBlockXY, maxBlockXY, maxBlockZ) }

// occupied returns the size with a 1 for each 0.
func (d *Dim3) occupied() Dim3 { return Dim3{cmp.Or(d.X, 1), cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }

func (d *Dim3) store(to *[3]uint32) { to[0], to[1], to[2] = uint32(d.X), uint32(d.Y), uint32(d.Z) }

const (
	maxGridX, maxGridYZ   = math.MaxInt32, 65535
	maxBlockXY, maxBlockZ = 1024, 64
)

// LaunchConfig describes one launch.
type LaunchConfig struct {
	Grid, Block Dim3
	// SharedMemory is the bytes of dynamic shared memory for each block.
	SharedMemory int
	// Reads and Writes list the buffers that the kernel reaches without being handed them.
	Reads, Writes []*Buffer
}

// Launch queues a kernel. Its own signature checks and converts the arguments, which may be:
//
//   - for a pointer, a *[Buffer] of its type, or nil; const T* is a read, any other a write
//   - for a number, any Go integer, float or bool that fits, or a *[Param]
//   - for a vector such as float4, a []any of numbers
//   - for a struct, a []byte of its size
//   - for any of them, an [Arg]
//
// A launch whose grid has a 0 is checked like any other, and queues nothing.
func (s *Stream) Launch(k *Kernel, config LaunchConfig, args ...any) error {
	var few [16]Arg
	converted := few[:0]
	for _, value := range args {
		converted = append(converted, argOf(value))
	}
	return s.LaunchArgs(k, &config, converted)
}

// LaunchArgs is Launch without its allocations.
func (s *Stream) LaunchArgs(k *Kernel, config *LaunchConfig, args []Arg) error {
	if k == nil {
		return fault.During("launch", errNil("kernel"))
	}
	loaded := k.home
	if loaded.memory.device != s.queue.device || k.module.closed.Load() {
		var err error
		if loaded, err = k.module.on(s.queue.device); err != nil {
			return k.launchError(err, args)
		}
	}
	err := s.submit(context.Background(), func(w *work) error { return s.describeLaunch(w, k, loaded, config, args) })
	if err != nil {
		return k.launchError(err, args)
	}
	return nil
}

//go:noinline
func (k *Kernel) launchError(err error, args []Arg) error {
	if err == errEmptyGrid {
		return nil
	}
	// That check looks at operands, which do not know their place among the arguments.
	if err == errBufferFreed {
		if index := slices.IndexFunc(args, Arg.isFreedBuffer); index >= 0 {
			err = k.argumentError(index, err)
		}
	}
	return fault.During("launch "+k.name, err)
}

func (s *Stream) describeLaunch(w *work, k *Kernel, loaded *moduleCopy, c *LaunchConfig, args []Arg) error {
	f, d := &loaded.functions[k.index], s.queue.device
	if !c.Grid.isGrid() || !c.Block.isBlock() || !c.fitsThreads(f) || !c.fitsShared(f, d) || len(args) != len(k.usual) {
		return s.refuseLaunch(w, k, loaded, c, args)
	}
	w.kind, w.opaque = kernelWork, k.hidesPointers || loaded.writable
	w.kernel, w.launch.Function, w.launch.SharedMemory = k, f.raw, uint32(c.SharedMemory)
	c.Grid.store(&w.launch.Grid)
	c.Block.store(&w.launch.Block)
	if cap(w.launch.Args) < k.parameters.Size || cap(w.operands) <= len(args) {
		w.grow(k.parameters.Size, len(args)+1)
	}
	w.launch.Args = w.launch.Args[:k.parameters.Size]
	if index := w.packUsual(d, k.usual, args, 0); index < len(args) || len(c.Reads)+len(c.Writes) > 0 {
		if err := s.describeRest(w, k, c, args, index); err != nil {
			return err
		}
	}
	code := w.addOperand()
	code.memory, code.buffer, code.items = &loaded.memory, nil, nil
	code.start, code.size, code.write, code.slot, code.align = 0, math.MaxInt, loaded.writable, hidden, 0
	return nil
}

// errEmptyGrid keeps a launch that has no blocks, and nothing wrong with it, from being queued.
var errEmptyGrid = errors.New("the grid is empty")

// refuseLaunch says why a launch with unusual sizes or a wrong count of arguments is not queued.
//
//go:noinline
func (s *Stream) refuseLaunch(w *work, k *Kernel, loaded *moduleCopy, c *LaunchConfig, args []Arg) error {
	occupied := *c
	if occupied.Grid = c.Grid.occupied(); occupied.Grid == c.Grid || !occupied.Grid.isGrid() {
		return k.misfit(c, &loaded.functions[k.index], s.queue.device, len(args))
	}
	if err := s.describeLaunch(w, k, loaded, &occupied, args); err != nil {
		return err
	}
	ledger.Lock()
	defer ledger.Unlock()
	return cmp.Or(w.checkOpen(), errEmptyGrid)
}

// describeRest adds the arguments from index on and the declared buffers, and leaves room for the code.
func (s *Stream) describeRest(w *work, k *Kernel, c *LaunchConfig, args []Arg, index int) error {
	w.grow(0, len(args)-index+len(c.Reads)+len(c.Writes)+1)
	if err := s.packRest(w, k, args, index); err != nil {
		return err
	}
	if err := s.touchHidden(w, c.Reads, false); err != nil {
		return err
	}
	return s.touchHidden(w, c.Writes, true)
}

func (s *Stream) touchHidden(w *work, buffers []*Buffer, write bool) error {
	for _, b := range buffers {
		if err := s.checkBuffer(b); err != nil {
			return err
		}
		w.touch(b, write)
	}
	return nil
}

func (c *LaunchConfig) fitsThreads(f *function) bool {
	return c.Block.X*c.Block.Y*c.Block.Z <= f.maxThreads
}

func (c *LaunchConfig) fitsShared(f *function, d *Device) bool {
	return c.SharedMemory >= 0 && c.SharedMemory <= d.info.MaxSharedMemory-f.staticShared
}

// misfit says what is wrong with a launch's sizes, or else with its count of arguments.
func (k *Kernel) misfit(c *LaunchConfig, f *function, d *Device, given int) error {
	switch {
	case !c.Grid.isGrid():
		return fault.New(ErrValue, "grid %s is not between (0, 0, 0) and %s", c.Grid, Dim3{maxGridX, maxGridYZ, maxGridYZ})
	case !c.Block.isBlock():
		return fault.New(ErrValue, "block %s is not between (1, 1, 1) and %s", c.Block, Dim3{maxBlockXY, maxBlockXY, maxBlockZ})
	case !c.fitsThreads(f):
		return fault.New(ErrValue, "block %s has more than the %d threads that this kernel can have; use more, smaller blocks",
			c.Block, f.maxThreads)
	case !c.fitsShared(f, d):
		return fault.New(ErrValue, "%d bytes of shared memory is not between 0 and the %d left for this kernel on %s",
			c.SharedMemory, d.info.MaxSharedMemory-f.staticShared, d)
	}
	return fault.New(ErrType, "the kernel takes %d arguments, %s, but was given %d", len(k.usual), k.Signature(), given)
}
