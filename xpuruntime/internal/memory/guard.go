package memory

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Guarding is set while kernels are checked. A new buffer then lies between two guards, and all three
// begin as poison.
var Guarding atomic.Bool

// guardSize takes a whole block's overrun by a word each.
const guardSize = 4096

var poison = binary.NativeEndian.AppendUint32(nil, driver.Poison)

// takeGuarded is TakeBuffer with guards.
func takeGuarded(ctx context.Context, s *queue.Stream, spec Spec, size int) (*Buffer, error) {
	block, err := takeBlockFor(ctx, s, spec, guardSize+roundUpToWord(size)+guardSize)
	if err != nil {
		return nil, err
	}
	b := newBuffer(s, spec, size, block)
	b.memory.address, b.memory.guarded = block.Address+guardSize, true
	return b, nil
}

// wantsGuards leaves out a capture's buffers, which a graph may move, and whose poison each replay would repeat.
func wantsGuards(s *queue.Stream, spec Spec, size int) bool {
	return size > 0 && size < math.MaxInt/2 && !spec.Scratch && !s.IsCapturing() && !s.Queue().ForeignCapture()
}

func roundUpToWord(size int) int { return (size + len(poison) - 1) &^ (len(poison) - 1) }

// Poison poisons a new buffer that has guards. Where the host cannot do so at once, it returns the fill that does.
func (b *Buffer) Poison() (fill driver.Fill, needed bool) {
	a := b.memory
	if !a.guarded {
		return fill, false
	}
	fill = driver.Fill{Address: a.address - guardSize, Count: int64((2*guardSize + roundUpToWord(a.size)) / len(poison)), Pattern: poison}
	if !a.readyAt.Done() || a.kind != driver.PinnedMemory && !a.device.HostAccessible() {
		return fill, true
	}
	words := unsafe.Slice((*uint32)(hostmem.Pointer(fill.Address)), fill.Count)
	for i := range words {
		words[i] = driver.Poison
	}
	return fill, false
}

// GuardedLocked reports whether the allocation lies between guards.
func (a *Allocation) GuardedLocked() bool { return a.guarded && a.block != nil }

// MendGuards puts back what has been written over the guards. It returns the offset, from the start of the
// allocation, of the nearest such byte. The caller has a reference.
func (a *Allocation) MendGuards(ctx context.Context) (offset int, damaged bool, err error) {
	staging := ManagerOf(a.device).staging
	for _, start := range []int{-guardSize, a.size} {
		intact := bytes.Repeat(poison, guardSize/len(poison)+1)[start&(len(poison)-1):][:guardSize]
		found, shape := make([]byte, guardSize), dtype.Contiguous([]int{guardSize}, 1)
		guard := layout.Device{Address: a.address + uintptr(start), Strided: shape}
		if err := staging.Download(ctx, layout.Host{Data: unsafe.Pointer(&found[0]), Strided: shape}, guard, a.kind); err != nil {
			return 0, false, a.device.Note(err)
		}
		if bytes.Equal(found, intact) {
			continue
		}
		for i := range found {
			if found[i] != intact[i] && (start < 0 || offset < a.size) {
				offset, damaged = start+i, true
			}
		}
		if err := staging.Upload(ctx, guard, a.kind, layout.Host{Data: unsafe.Pointer(&intact[0]), Strided: shape}); err != nil {
			return 0, false, a.device.Note(err)
		}
	}
	return offset, damaged, nil
}

// lastFreed is the newest memory whose address had been read when it was freed. It is guarded by lock.State.
var lastFreed []driver.View

func noteFreedLocked(start, end int) {
	const kept = 64
	lastFreed = append(lastFreed[max(0, len(lastFreed)-kept):], driver.View{Address: uintptr(start), Size: end - start, Param: -1})
}

// KnownLocked returns all memory whose address is known outside the runtime, and some that was until it was freed.
func KnownLocked() (live, freed []driver.View) {
	for _, n := range published.Overlapping(nil, 0, math.MaxInt) {
		live = append(live, driver.View{Address: uintptr(n.Start), Size: n.End - n.Start, Writable: !n.Value.readOnly, Param: -1})
	}
	return live, slices.Clone(lastFreed)
}
