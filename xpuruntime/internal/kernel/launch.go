package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/rewrite"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/overlap"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Kernel is what xpuruntime.Kernel stands for.
type Kernel struct {
	module     *Module
	home       *Loaded // on the device that made the module
	index      int
	name       string
	parameters signature.Signature

	// hidesPointers says that an argument may hold addresses that the runtime cannot see.
	hidesPointers bool
	takesTables   bool // such addresses may lie in memory that an argument points to
}

func (k *Kernel) Parameters() signature.Signature { return k.parameters }

const addressSize = 8

func newKernel(m *Module, home *Loaded, index int, name string, parameters signature.Signature) *Kernel {
	k := &Kernel{module: m, home: home, index: index, name: name, parameters: parameters}
	for _, p := range parameters.Params {
		if p.Scalar == signature.Address || p.Scalar == signature.Struct && (p.Align >= addressSize || p.Size == 0) {
			k.hidesPointers, k.takesTables = true, k.takesTables || p.Pointer
		}
	}
	return k
}

func (k *Kernel) Name() string { return k.name }

func (k *Kernel) Signature() string { return k.parameters.String() }

// HidesPointers reports whether an argument may hold addresses that the runtime cannot see.
func (k *Kernel) HidesPointers() bool { return k.hidesPointers }

// TakesWideIntegers reports whether an argument may point to integers that are addresses.
func (k *Kernel) TakesWideIntegers() bool {
	return slices.ContainsFunc(k.parameters.Params, func(p signature.Param) bool {
		return p.Pointer && (p.Scalar == signature.Int64 || p.Scalar == signature.Uint64 || p.Scalar == signature.Void)
	})
}

// ParamName returns what a report calls a parameter. No compiler for a GPU tells, so it looks in the source.
func (k *Kernel) ParamName(index int) string {
	stem, _, _ := strings.Cut(k.name, "<")
	var names []string
	for i := 0; i < len(k.module.units) && names == nil; i++ {
		names = rewrite.ParameterNames(k.module.units[i].Code, strings.TrimSpace(stem[strings.LastIndexByte(stem, ':')+1:]))
	}
	return k.parameters.ParamName(names, index)
}

func (k *Kernel) Module() *Module { return k.module }

// Dim3 is described at xpuruntime.Dim3.
type Dim3 struct{ X, Y, Z int }

func (d Dim3) String() string { return fmt.Sprintf("(%d, %d, %d)", d.X, d.Y, d.Z) }

func (d *Dim3) within(x, y, z uint) bool {
	return uint(d.X-1) < x && uint(d.Y-1) < y && uint(d.Z-1) < z
}

func (d *Dim3) isGrid() bool { return d.within(maxGridX, maxGridYZ, maxGridYZ) }

func (d *Dim3) isBlock() bool { return d.within(maxBlockXY, maxBlockXY, maxBlockZ) }

// occupied returns the size with a 1 for each 0.
func (d *Dim3) occupied() Dim3 { return Dim3{cmp.Or(d.X, 1), cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }

func (d *Dim3) store(to *[3]uint32) { to[0], to[1], to[2] = uint32(d.X), uint32(d.Y), uint32(d.Z) }

const (
	maxGridX, maxGridYZ   = math.MaxInt32, 65535
	maxBlockXY, maxBlockZ = 1024, 64
)

// Config is described at xpuruntime.LaunchConfig.
type Config struct {
	Grid, Block   Dim3
	SharedMemory  int
	Cooperative   *bool
	Cluster       *Dim3
	Reads, Writes []*memory.Buffer
}

// On returns the kernel's module as loaded on d, and loads it there if need be.
func (k *Kernel) On(d *queue.Device) (*Loaded, error) {
	if k.home.memory.Device() == d && !k.module.closed.Load() {
		return k.home, nil
	}
	return k.module.on(d)
}

// Overlap returns the variants of k, which is one of the module's kernels.
func (l *Loaded) Overlap(k *Kernel) *overlap.Kernel { return l.functions[k.index].overlap }

// LaunchError returns what the user hears of an error from a launch.
//
//go:noinline
func (k *Kernel) LaunchError(err error, args []Arg) error {
	if err == errEmptyGrid {
		return nil
	}
	// That check looks at operands, which do not know their place among the arguments.
	if err == memory.ErrBufferFreed {
		if index := slices.IndexFunc(args, Arg.isFreedBuffer); index >= 0 {
			err = k.ArgumentError(index, err)
		}
	}
	return fault.During("launch "+k.name, err)
}

// A Call is one launch, checked and packed. Packing into the same call again allocates nothing.
type Call struct {
	Kernel  *Kernel
	Launch  driver.Launch
	Overlap *overlap.Kernel
	Params  []ParamUse
	Opaque  bool // the kernel may touch more than its operands

	Addresses  []uintptr // the numbers among its arguments that may be some
	Undeclared bool      // the launch lists no buffers beside its arguments
	Tables     bool      // it takes a table of pointers
	Volatile   bool      // it takes a volatile pointer, which it may poll
}

// Pack checks a launch of k, as loaded on a device, makes it the call, and adds its operands.
func (w *Call) Pack(operands *memory.Operands, k *Kernel, loaded *Loaded, c *Config, args []Arg) error {
	f, d, params := &loaded.functions[k.index], loaded.memory.Device(), k.parameters.Params
	if !c.Grid.isGrid() || !c.Block.isBlock() || !c.fitsThreads(f) || !c.fitsShared(f, d) || len(args) != len(params) {
		return w.refuse(operands, k, loaded, c, args)
	}
	w.Kernel, w.Overlap, w.Opaque = k, f.overlap, k.hidesPointers || loaded.writable
	w.Undeclared, w.Tables, w.Volatile, w.Addresses = len(c.Reads)+len(c.Writes) == 0, k.takesTables, false, w.Addresses[:0]
	w.Launch.Function, w.Launch.SharedMemory = f.raw, uint32(c.SharedMemory)
	c.Grid.store(&w.Launch.Grid)
	c.Block.store(&w.Launch.Block)
	w.Launch.Cluster, w.Launch.Cooperative = [3]uint8{}, false
	if f.grouped || c.Cooperative != nil || c.Cluster != nil {
		if err := w.group(f, c, d); err != nil {
			return err
		}
	}
	if cap(w.Launch.Args) < k.parameters.Size {
		w.Launch.Args = make([]byte, k.parameters.Size)
	}
	w.Launch.Args = w.Launch.Args[:k.parameters.Size]
	for i := range params {
		if err := w.packArg(operands, d, &params[i], i, args[i]); err != nil {
			return k.ArgumentError(i, err)
		}
	}
	if !w.Undeclared {
		if err := cmp.Or(touchHidden(operands, d, c.Reads, false), touchHidden(operands, d, c.Writes, true)); err != nil {
			return err
		}
	}
	// Nothing says which of the module's variables the kernel uses.
	code := operands.Add()
	code.Memory, code.Size, code.Write, code.Mode = loaded.memory, math.MaxInt, loaded.writable, hazard.Possible
	if loaded.writable && !loaded.touched.Load() {
		loaded.touched.Store(true)
	}
	return nil
}

// errEmptyGrid keeps a launch that has no blocks, and nothing wrong with it, from being queued.
var errEmptyGrid = errors.New("the grid is empty")

// refuse says why a launch with unusual sizes or a wrong count of arguments is not queued.
//
//go:noinline
func (w *Call) refuse(operands *memory.Operands, k *Kernel, loaded *Loaded, c *Config, args []Arg) error {
	occupied := *c
	if grid := c.Grid.occupied(); grid == c.Grid || !grid.isGrid() {
		return k.misfit(c, &loaded.functions[k.index], loaded.memory.Device(), len(args))
	}
	occupied.Grid, occupied.Cooperative = loaded.functions[k.index].grouping.oneCluster(c), new(false)
	if err := w.Pack(operands, k, loaded, &occupied, args); err != nil {
		return err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	return cmp.Or(operands.CheckOpenLocked(), errEmptyGrid)
}

func touchHidden(operands *memory.Operands, d *queue.Device, buffers []*memory.Buffer, write bool) error {
	for _, b := range buffers {
		if err := b.CheckOn(d); err != nil {
			return err
		}
		operands.Touch(b, write)
	}
	return nil
}

func (c *Config) fitsThreads(f *function) bool {
	return c.Block.X*c.Block.Y*c.Block.Z <= f.maxThreads
}

func (c *Config) fitsShared(f *function, d *queue.Device) bool {
	return c.SharedMemory >= 0 && c.SharedMemory <= d.Info().MaxSharedMemory-f.staticShared
}

// misfit says what is wrong with a launch's sizes, or else with its count of arguments.
func (k *Kernel) misfit(c *Config, f *function, d *queue.Device, given int) error {
	if refuser, ok := f.raw.(driver.Refuser); ok && refuser.Refusal() != nil {
		return refuser.Refusal()
	}
	switch {
	case !c.Grid.isGrid():
		return fault.New(fault.Value, "grid %s is not between (0, 0, 0) and %s", c.Grid, Dim3{maxGridX, maxGridYZ, maxGridYZ})
	case !c.Block.isBlock():
		return fault.New(fault.Value, "block %s is not between (1, 1, 1) and %s", c.Block, Dim3{maxBlockXY, maxBlockXY, maxBlockZ})
	case !c.fitsThreads(f):
		return fault.New(fault.Value, "block %s has more than the %d threads that this kernel can have; use more, smaller blocks",
			c.Block, f.maxThreads)
	case !c.fitsShared(f, d):
		return fault.New(fault.Value, "%d bytes of shared memory is not between 0 and the %d left for this kernel on %s",
			c.SharedMemory, d.Info().MaxSharedMemory-f.staticShared, d)
	}
	return fault.New(fault.Type, "the kernel takes %d arguments, %s, but was given %d", len(k.parameters.Params), k.Signature(), given)
}
