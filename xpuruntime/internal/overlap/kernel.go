package overlap

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Kernel is a function on one device, and its variants. A nil Kernel has none.
type Kernel struct {
	waiting    atomic.Pointer[waiting] // what plain launches use
	settled    atomic.Bool             // they have nothing more to ask for
	launches   atomic.Uint32
	processors int

	original driver.Function
	raw      driver.Overlappable
	variants [driver.Variants]Variant
}

// NewKernel returns nil where nothing is to overlap: by the user's choice, or under a tool that is there
// to look at one kernel at a time.
func NewKernel(d *queue.Device, f driver.Function) *Kernel {
	raw, ok := f.(driver.Overlappable)
	if !ok || os.Getenv("XPURUNTIME_OVERLAP") == "0" {
		return nil
	}
	if bounded, ok := d.Raw().(driver.Bounded); ok && (bounded.Queueing().Sanitized || bounded.Queueing().Synchronous) {
		return nil
	}
	k := &Kernel{processors: d.Info().Processors, original: f, raw: raw}
	for i := range k.variants {
		k.define(d, driver.Variant(i))
	}
	return k
}

func (k *Kernel) define(d *queue.Device, which driver.Variant) {
	var image driver.Image
	v := k.Variant(which)
	v.device = d
	v.compile = func(ctx context.Context) (err error) {
		if exist, _ := k.raw.Variants(); !exist {
			return errNoVariant
		}
		image, err = k.raw.CompileVariant(ctx, which)
		return err
	}
	v.load = func() (driver.Function, error) {
		function, err := k.raw.LoadVariant(image)
		if image = nil; err == nil && which == driver.Waiting {
			_, singlePass := k.raw.Variants()
			k.waiting.Store(&waiting{function, function.(driver.Overlappable), singlePass})
		}
		return function, err
	}
}

func (k *Kernel) Variant(which driver.Variant) *Variant { return &k.variants[which] }

// For returns a variant if it is loaded and serves a launch that the kernel Suits, or else nil.
func (k *Kernel) For(which driver.Variant, l *driver.Launch) driver.Function {
	f := k.Variant(which).Function()
	if f == nil || !k.isResident(f.(driver.Overlappable), l) && capacity(f.(driver.Overlappable), l) < capacity(k.raw, l) {
		return nil // it would run fewer blocks at once than the kernel itself
	}
	return f
}

func (k *Kernel) Original() driver.Function { return k.original }

// isResident reports whether all the blocks of a launch can run at once, as the kernel itself or as a variant.
func (k *Kernel) isResident(as driver.Overlappable, l *driver.Launch) bool {
	return l.Blocks() <= uint64(k.processors) || l.Blocks() <= capacity(as, l)
}

// IsResident is that for the kernel itself.
func (k *Kernel) IsResident(l *driver.Launch) bool { return k.isResident(k.raw, l) }

func capacity(f driver.Overlappable, l *driver.Launch) uint64 {
	return uint64(f.ResidentBlocks(l.Threads(), int(l.SharedMemory)))
}

// maxWaves is how many times a grid may fill the device before overlap has nothing to gain.
const maxWaves = 32

// Suits reports whether the kernel has variants that would serve a launch in a graph.
func (k *Kernel) Suits(l *driver.Launch, operands memory.Operands) bool {
	if k == nil || !l.Plain() || l.Blocks() > maxWaves*capacity(k.raw, l) {
		return false
	}
	exist, singlePass := k.raw.Variants()
	return exist && (!singlePass || isSinglePass(l, operands))
}

// itemBytes is the most that a thread is taken to handle of one operand without a loop.
const itemBytes = 8

// isSinglePass reports whether a launch has about a thread for each item.
func isSinglePass(l *driver.Launch, operands memory.Operands) bool {
	limit := l.Blocks() * uint64(l.Threads()) * itemBytes
	for i := range operands {
		if o := &operands[i]; !o.Memory.IsCode() && uint64(o.Size) > limit {
			return false
		}
	}
	return true
}
