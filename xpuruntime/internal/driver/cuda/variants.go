package cuda

import (
	"context"
	_ "embed"
	"slices"
	"sync"
	"sync/atomic"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ptx"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/toolkit"
)

const (
	programmaticMajor  = 9     // the first compute capability with programmatic dependent launch
	programmaticDriver = 12030 // the first with such edges in a graph

	warpSize       = 32
	maxWarps       = 32
	reservedShared = 1 << 10 // the driver's own in each block
)

// origin is how an image was compiled, which its variants must be too.
type origin struct {
	compiler *toolkit.Compiler
	options  []string
	ptx      func() *ptx.Module
}

// originOf returns nil where no kernel has variants. NVRTC assembles them, from PTX that it made of one whole unit.
func (d *device) originOf(compiler *toolkit.Compiler, source driver.Source, binary *toolkit.Binary) *origin {
	if d.info.Major < programmaticMajor || cu.DriverVersion() < programmaticDriver || binary.ByNVCC || binary.Linked {
		return nil
	}
	return &origin{compiler, source.Options, sync.OnceValue(func() *ptx.Module { return ptx.Parse(string(binary.PTX)) })}
}

// overlappable is a function's part in driver.Overlappable.
type overlappable struct {
	module *module
	symbol string
	kernel func() *ptx.Kernel // nil, or returns nil, if it has no variants
	waits  bool               // it is a variant

	resident [maxWarps + 1]atomic.Int32 // blocks on one multiprocessor by their warps, once known
}

func (o *overlappable) init(m *module, symbol string) {
	if o.module, o.symbol = m, symbol; m.origin != nil {
		o.kernel = sync.OnceValue(func() *ptx.Kernel {
			if parsed := m.origin.ptx(); parsed != nil {
				return parsed.Kernel(symbol)
			}
			return nil
		})
	}
}

func (f *function) Variants() (exist, singlePass bool) {
	if f.kernel == nil || f.kernel() == nil {
		return false, false
	}
	return true, f.kernel().LoadsInOrder
}

var entries = [driver.Variants]ptx.Entry{driver.Waiting: ptx.Proceed, driver.Releasing: ptx.Release, driver.Guarded: ptx.CheckGuard}

type variantImage struct {
	image
	which driver.Variant
}

func (f *function) CompileVariant(ctx context.Context, v driver.Variant) (driver.Image, error) {
	from := f.module.origin
	code, err := from.compiler.Assemble(ctx, f.kernel().Waiting(entries[v]), from.options)
	if err != nil {
		return nil, err
	}
	return &variantImage{image{code: code, symbols: []string{f.symbol}}, v}, nil
}

func (f *function) LoadVariant(i driver.Image) (driver.Function, error) {
	m, built := f.module, i.(*variantImage)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.unloaded {
		return nil, fault.New(fault.Runtime, "the module of %q has been unloaded", f.symbol)
	}
	loaded, err := m.device.load(&built.image)
	if err != nil {
		return nil, err
	}
	m.variants = append(m.variants, loaded)
	variant := loaded.functions[0]
	if variant.maxThreads < f.maxThreads || variant.staticShared > f.staticShared {
		return nil, fault.New(fault.Compile, "the variant of %q needs more registers or shared memory", f.symbol)
	}
	variant.offsets, variant.waits = f.offsets, true
	if built.which == driver.Guarded && f.offsets != nil {
		variant.offsets = append(slices.Clip(f.offsets), uint32(driver.GuardOffset(f.argsSize)))
	}
	return variant, nil
}

func (f *function) ResidentBlocks(threads, sharedMemory int) int {
	info, warps := &f.module.device.info, (threads+warpSize-1)/warpSize
	blocks := int(f.resident[warps].Load())
	if blocks == 0 {
		blocks = f.askOccupancy(warps * warpSize)
		f.resident[warps].Store(int32(blocks))
	}
	bySharedMemory := (info.MaxSharedMemory + reservedShared) / (f.staticShared + sharedMemory + reservedShared)
	return min(blocks, bySharedMemory) * info.Processors
}

func (f *function) askOccupancy(threads int) int {
	m := f.module
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.unloaded {
		return 0
	}
	blocks, _ := f.Occupancy(min(threads, f.maxThreads), 0)
	return blocks
}

//go:embed latch.ptx
var latchPTX []byte

func (d *device) LoadLatch() (latch driver.Function, guards []uintptr, err error) {
	m, err := d.load(&image{code: latchPTX, symbols: []string{"xpu_latch"}})
	if err != nil {
		return nil, nil, err
	}
	first, size, _ := m.Symbol("xpu_guards")
	for offset := uintptr(0); offset < uintptr(size); offset += 4 {
		guards = append(guards, first+offset)
	}
	m.functions[0].waits = true
	return m.functions[0], guards, nil
}
