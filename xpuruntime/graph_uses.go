package xpuruntime

import (
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// GraphUse is a range of bytes that a graph reads, or may write.
type GraphUse struct {
	// Allocation and the offsets are those of [Buffer.Identity].
	Allocation uint64
	Start, End int
	Write      bool
	// Hidden says that a kernel was not handed the address, so the bytes cannot be replaced.
	Hidden bool
}

// LocatedUse is a [GraphUse] with the address of its first byte, or 0 for the whole of a module.
type LocatedUse struct {
	GraphUse
	Address uintptr
}

// Uses returns the distinct ranges that the graph's nodes touch, apart from its temporaries.
func (g *GraphCapture) Uses() ([]GraphUse, error) {
	located, err := g.LocatedUses()
	if err != nil {
		return nil, err
	}
	uses := make([]GraphUse, len(located))
	for i, use := range located {
		uses[i] = use.GraphUse
	}
	return uses, nil
}

// LocatedUses is [GraphCapture.Uses] with addresses, to compare with other libraries' arrays.
func (g *GraphCapture) LocatedUses() ([]LocatedUse, error) {
	if err := g.lockReady(); err != nil {
		return nil, fault.During("graph uses", err)
	}
	defer g.pool.mu.Unlock()
	ledger.Lock()
	defer ledger.Unlock()
	uses := []LocatedUse{}
	seen := map[LocatedUse]bool{}
	for n := range walk(g.nodes) {
		for _, o := range n.operands {
			if o.size == 0 || o.memory == g.pool.arena {
				continue
			}
			unseen := (n.step.Kind == driver.KernelNode || n.step.Kind == driver.ForeignNode) && o.slot == hidden
			use := LocatedUse{GraphUse{o.memory.identity(), o.start, o.start + o.size, o.write, unseen}, o.address()}
			if o.size == math.MaxInt {
				use.Address = 0
			}
			if !seen[use] {
				seen[use], uses = true, append(uses, use)
			}
		}
	}
	return uses, nil
}

// Whole returns, as bytes, all of the allocation that the buffer is part of. A module's variable
// is a whole by itself, and so is a buffer in another library's memory.
func (b *Buffer) Whole() (*Buffer, error) {
	space := b.memory.space()
	if space.code != nil || space == &foreignSpace {
		return b.view("whole", b.offset, b.bytes, []int{b.bytes}, Uint8)
	}
	return b.view("whole", 0, space.size, []int{space.size}, Uint8)
}

// Extent returns the addresses of the buffer's first byte and of the one after its last, to compare
// with others. Unlike [Buffer.Address] it does not tell the runtime that others may use them.
func (b *Buffer) Extent() (start, end uintptr) {
	return b.address(), b.address() + uintptr(b.bytes)
}

// IsVariable reports whether the buffer is in a module's variable, which any of the module's kernels
// may use without being handed it.
func (b *Buffer) IsVariable() bool { return b.memory.space().code != nil }

// Sharing says who else can reach the buffer's allocation: whether another buffer is open on it,
// and whether its address has been read or work outside a capture has used it.
func (b *Buffer) Sharing() (otherBuffers, exposed bool) {
	ledger.Lock()
	defer ledger.Unlock()
	return b.memory.handles > 1 || b.memory.shared.inUse() || b.memory.code != nil, b.memory.exposed
}
