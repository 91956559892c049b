package kernel

import (
	"regexp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

func (m *Module) Names() []string { return slices.Clone(m.names) }

func (m *Module) Output() driver.Output { return m.image.Output() }

var warningLine = regexp.MustCompile(`(?mi)(^|[: ])warning( #[\w-]+)? *:`)

func (m *Module) HasWarnings() bool { return warningLine.MatchString(m.Output().Log) }

// inspect calls ask with the kernel on its module's device, which stays loaded meanwhile.
func inspect[T any](k *Kernel, op string, ask func(*function) (T, error)) (answer T, err error) {
	defer fault.Name(op, &err)
	lock.State.Lock()
	if k.module.closed.Load() {
		lock.State.Unlock()
		return answer, memory.ErrModuleClosed
	}
	k.home.memory.RefLocked()
	lock.State.Unlock()
	defer k.home.memory.Unref()
	return ask(&k.home.functions[k.index])
}

func (k *Kernel) Attributes() (driver.Attributes, error) {
	return inspect(k, "attributes", func(f *function) (driver.Attributes, error) { return f.raw.Attributes() })
}

func (k *Kernel) Handle() (uintptr, error) {
	k.home.touched.Store(true) // another library may launch it
	return inspect(k, "handle", func(f *function) (uintptr, error) { return f.raw.Handle(), nil })
}

func (k *Kernel) Occupancy(block Dim3, sharedMemory int) (int, error) {
	return inspect(k, "occupancy", func(f *function) (int, error) {
		c := Config{Grid: Dim3{1, 1, 1}, Block: block, SharedMemory: sharedMemory}
		switch {
		case !c.Block.isBlock() || sharedMemory < 0:
			return 0, k.misfit(&c, f, k.module.device, 0)
		case block.X*block.Y*block.Z > maxBlockXY || !c.fitsShared(f, k.module.device):
			return 0, nil
		}
		return f.raw.Occupancy(block.X*block.Y*block.Z, sharedMemory)
	})
}

// SuggestBlock searches as CUDA's cuOccupancyMaxPotentialBlockSize does.
func (k *Kernel) SuggestBlock(sharedMemory int) (int, error) {
	const warp = 32
	return inspect(k, "suggest block", func(f *function) (best int, err error) {
		c := Config{Grid: Dim3{1, 1, 1}, Block: Dim3{1, 1, 1}, SharedMemory: sharedMemory}
		if !c.fitsShared(f, k.module.device) {
			return 0, k.misfit(&c, f, k.module.device, 0)
		}
		most := 0
		for warps := (f.maxThreads + warp - 1) / warp; warps > 0; warps-- {
			threads := min(warps*warp, f.maxThreads)
			blocks, err := f.raw.Occupancy(threads, sharedMemory)
			if err != nil {
				return 0, err
			}
			if blocks*threads > most {
				best, most = threads, blocks*threads
			}
		}
		return best, nil
	})
}
