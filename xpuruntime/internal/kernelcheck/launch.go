package kernelcheck

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// A Call is one launch, alone or in a graph.
type Call struct {
	Kernel     *kernel.Kernel
	Function   driver.Function
	Operands   memory.Operands
	Addresses  []uintptr // numbers among its arguments that may be some
	Undeclared bool      // it lists no buffers beside its arguments
	MayPoll    bool
}

// Applies reports whether work that is given to s now is to be checked. What a capture records is checked at its replays.
func Applies(s *queue.Stream) bool { return On() && !s.IsCapturing() && !s.Queue().ForeignCapture() }

// Launch queues a kernel, and returns the verdict to wait for, if there is one.
func Launch(s *queue.Stream, k *kernel.Kernel, config *kernel.Config, args []kernel.Arg) (*Verdict, error) {
	if k == nil || !Applies(s) {
		return nil, submit.Launch(s, k, config, args)
	}
	v := NewVerdict(s)
	loaded, err := k.On(s.Device())
	if err == nil {
		loaded.Overlap(k).Prepare(s.Queue())
		err = submit.Submit(context.Background(), s, func(w *submit.Work) error {
			w.Kind = submit.KernelWork
			if err := w.Pack(&w.Operands, k, loaded, config, args); err != nil {
				return err
			}
			if check := v.Watch(Call{k, w.Launch.Function, w.Operands, w.Addresses, w.Undeclared, w.Volatile}); check != nil {
				w.Launch.Function = w.Launch.Function.(driver.CheckableFunction).Checked(check)
			}
			return nil
		})
	}
	if v = v.Queued(err); err != nil {
		return nil, k.LaunchError(err, args)
	}
	return v, nil
}

// Watch makes a call part of the verdict. It returns the check to give the backend, or nil if that takes none.
func (v *Verdict) Watch(c Call) *driver.Check {
	lock.State.Lock()
	defer lock.State.Unlock()
	var pointedTo memory.Operands
	pointedTo.AddPointedToLocked(c.Addresses, c.Operands)
	operands := slices.Concat(c.Operands, pointedTo)
	function, checkable := c.Function.(driver.CheckableFunction)
	if !checkable {
		v.watchGuardsLocked(c.Kernel, operands)
		return nil
	}
	v.functions = append(v.functions, function)
	check := &driver.Check{
		Indirect:   c.Kernel.HidesPointers() || len(c.Addresses) > 0 || operands.HoldAddressesLocked(),
		Concurrent: c.MayPoll || v.stream.Options().Unordered || order.Current() == order.Unordered,
		Outcome:    &v.outcome,
	}
	for _, o := range operands {
		if o.Memory.IsCode() && o.Start == 0 {
			continue // the module itself, and not one of its variables
		}
		view := driver.View{Address: o.Address(), Size: o.Size, Writable: o.Write, Param: paramOf(c.Kernel, o)}
		check.Views = append(check.Views, view)
		if view.Param < 0 {
			check.Indirect = true
		} else if scalar := c.Kernel.Parameters().Params[view.Param].Scalar; scalar == signature.Uint64 || scalar == signature.Int64 {
			check.Indirect = true
		}
	}
	if check.Known, check.Freed = memory.KnownLocked(); !c.Undeclared {
		check.Known = nil
	}
	return check
}

// paramOf returns the index of the pointer that an operand is passed for, or -1.
func paramOf(k *kernel.Kernel, o memory.Operand) int {
	return slices.IndexFunc(k.Parameters().Params, func(p signature.Param) bool { return p.Pointer && p.Offset == int(o.Slot) })
}
