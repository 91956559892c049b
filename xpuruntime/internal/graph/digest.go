package graph

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

// ForeignArguments is what xpuruntime.ForeignArguments stands for.
type ForeignArguments struct {
	// Pointers are the addresses that an argument starts with, and Embedded those further inside a
	// struct, where they may also be stale padding.
	Pointers, Embedded []uintptr
	// Digest stands for the other numbers.
	Digest uint64
	// Unreadable says that the driver does not tell.
	Unreadable bool
}

var digestSeed = maphash.MakeSeed()

func (g *Graph) ForeignArguments(first int) (found ForeignArguments, err error) {
	err = g.withForeign(func(c *capture) error {
		if c.foreign.raw == nil {
			return nil
		}
		arguments, readable, err := c.foreign.raw.Arguments(max(first-c.foreign.earlier, 0))
		found = sortArguments(arguments, c.Device().Raw().(driver.Interop))
		found.Unreadable = !readable
		return c.spoil(err)
	})
	return found, err
}

func sortArguments(arguments [][]byte, alloc driver.Interop) ForeignArguments {
	const wordSize = 8
	pointers, embedded := map[uintptr]bool{}, map[uintptr]bool{}
	var digest maphash.Hash
	digest.SetSeed(digestSeed)
	for _, argument := range arguments {
		isNumber := len(argument) <= wordSize
		for at := 0; at+wordSize <= len(argument); at += wordSize {
			word := uintptr(binary.NativeEndian.Uint64(argument[at:]))
			if !memory.MayBeAddress(uint64(word)) {
				continue
			}
			if _, _, err := alloc.Locate(word); err != nil {
				continue
			}
			if isNumber = false; at == 0 {
				pointers[word] = true
			} else {
				embedded[word] = true
			}
		}
		if isNumber {
			digest.Write(argument)
		}
	}
	return ForeignArguments{
		Pointers: slices.Sorted(maps.Keys(pointers)), Embedded: slices.Sorted(maps.Keys(embedded)), Digest: digest.Sum64(),
	}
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
