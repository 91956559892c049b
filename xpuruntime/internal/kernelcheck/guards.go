package kernelcheck

import (
	"context"
	"fmt"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

// A guarded is an allocation with guards, and the kernel to blame for them: the first that may write it.
type guarded struct {
	kernel  *kernel.Kernel
	operand memory.Operand
	shared  bool // other kernels of the replay may write it too
}

func (v *Verdict) watchGuardsLocked(k *kernel.Kernel, operands memory.Operands) {
	for _, o := range operands {
		if !o.Memory.GuardedLocked() {
			continue
		}
		o.Buffer = nil
		switch known := v.guardOf[o.Memory]; {
		case known == nil:
			o.Memory.RefLocked()
			v.guards = append(v.guards, &guarded{kernel: k, operand: o})
			v.guardOf[o.Memory] = v.guards[len(v.guards)-1]
		case o.Write && !known.operand.Write:
			known.kernel, known.operand = k, o
		case o.Write && known.kernel != k:
			known.shared = true
		}
	}
}

func (v *Verdict) inspectGuards() {
	for _, g := range v.guards {
		lock.State.Lock()
		stillGuarded := g.operand.Memory.GuardedLocked()
		if lock.State.Unlock(); !stillGuarded {
			continue
		}
		offset, damaged, err := g.operand.Memory.MendGuards(context.Background())
		if damaged {
			err = g.explain(offset - g.operand.Start)
		}
		v.outcome.Report(err)
	}
}

func (v *Verdict) releaseGuards() {
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, g := range v.guards {
		g.operand.Memory.UnrefLocked()
	}
	v.guards, v.guardOf = nil, nil
}

func (g *guarded) explain(offset int) error {
	who := g.kernel.Name()
	if g.shared {
		who += ", or a later one of the graph,"
	}
	what := fmt.Sprintf("byte %d of a buffer that has %d", offset, g.operand.Size)
	if param := paramOf(g.kernel, g.operand); param >= 0 {
		name, item := g.kernel.ParamName(param), max(g.kernel.Parameters().Params[param].Size, 1)
		if offset < 0 {
			offset -= item - 1
		}
		what = fmt.Sprintf("%s[%d], but %[1]s has %[3]d items of %d bytes", name, offset/item, g.operand.Size/item, item)
	}
	return fault.Finding(fault.OutOfBounds, "kernel %s writes %s\n"+
		"Guard the index, or make the array larger. The same launch on the CPU device gives the thread and the line.", who, what)
}
