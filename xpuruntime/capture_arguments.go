package xpuruntime

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// ForeignArguments is what some of other libraries' recorded operations were given.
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

// ForeignArguments describes the operations of the open capture from the first given, as
// [GraphCapture.ForeignOperations] counts them, and since any [GraphCapture.PauseForeign].
func (g *GraphCapture) ForeignArguments(first int) (found ForeignArguments, err error) {
	err = g.withForeign(func(c *capture) error {
		if c.foreign.tap == nil {
			return nil
		}
		arguments, readable, err := c.foreign.tap.Arguments(max(first-c.foreign.earlier, 0))
		found = sortArguments(arguments, c.device.raw.(driver.Neighbour))
		found.Unreadable = !readable
		return c.spoil(err)
	})
	return found, err
}

func sortArguments(arguments [][]byte, memory driver.Neighbour) ForeignArguments {
	const wordSize = 8
	pointers, embedded := map[uintptr]bool{}, map[uintptr]bool{}
	var digest maphash.Hash
	digest.SetSeed(digestSeed)
	for _, argument := range arguments {
		isNumber := len(argument) <= wordSize
		for at := 0; at+wordSize <= len(argument); at += wordSize {
			word := uintptr(binary.NativeEndian.Uint64(argument[at:]))
			if word>>32 == 0 || word>>57 != 0 {
				continue
			}
			if _, _, err := memory.Locate(word); err != nil {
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

// Digest returns a number that is the same for two graphs of this process if they run the same
// kernels with the same sizes and numbers, wherever their buffers lie and whatever a [Param] holds.
func (g *GraphCapture) Digest() (uint64, error) {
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
			if n.step.Kind == driver.KernelNode && o.slot != hidden {
				clear(numbers[o.slot:][:8])
			}
			if o.memory != g.pool.arena && !o.memory.shared.inUse() {
				maphash.WriteComparable(&digest, o.start)
			}
		}
		for _, use := range n.params {
			p := n.kernel.parameters.Params[use.index]
			clear(numbers[p.Offset:][:p.Size])
		}
		if n.step.Kind == driver.KernelNode {
			for _, p := range n.kernel.parameters.Params { // the gaps between them hold anything
				digest.Write(numbers[p.Offset:][:p.Size])
			}
		}
	}
	return digest.Sum64(), nil
}
