package graph

import (
	"hash/maphash"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

var digestSeed = maphash.MakeSeed()

func (g *Graph) ForeignArguments(first int) (found kernel.ForeignArguments, err error) {
	err = g.withForeign(func(c *capture) error {
		if c.foreign.raw == nil {
			return nil
		}
		arguments, readable, err := c.foreign.raw.Arguments(max(first-c.foreign.earlier, 0))
		found = kernel.SortArguments(arguments, c.Device().Raw().(driver.Interop))
		found.Unreadable = !readable
		return c.spoil(err)
	})
	return found, err
}

func (g *Graph) Digest() (uint64, error) {
	if err := g.lockReady(); err != nil {
		return 0, fault.During("graph digest", err)
	}
	defer g.pool.mu.Unlock()
	var digest maphash.Hash
	digest.SetSeed(digestSeed)
	for n := range walk(g.nodes) {
		maphash.WriteComparable(&digest, n.describe())
		maphash.WriteComparable(&digest, n.step.Launch.SharedMemory)
		digest.Write(n.step.Fill.Pattern)
		numbers := slices.Clone(n.step.Launch.Args)
		for _, o := range n.operands {
			if n.step.Kind == driver.KernelNode && o.Slot != memory.Hidden {
				clear(n.kernel.AddressBytes(numbers, &o))
			}
			if !g.pool.holds(o.Memory) && !o.Memory.SharedNow() {
				maphash.WriteComparable(&digest, o.Start)
			}
		}
		for _, use := range n.params {
			p := n.kernel.Parameters().Params[use.Index]
			clear(numbers[p.Offset:][:p.Size])
		}
		if n.step.Kind == driver.KernelNode {
			for _, p := range n.kernel.Parameters().Params { // the gaps between them hold anything
				digest.Write(numbers[p.Offset:][:p.Size])
			}
		}
	}
	return digest.Sum64(), nil
}
