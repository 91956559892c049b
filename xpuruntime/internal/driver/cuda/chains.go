package cuda

import "slices"

// maxChains is the width at which the driver runs a graph fastest. It gives each chain of nodes an
// internal stream, and beyond this many, starting and joining them costs more than they win.
// 64 are as fast on some machines, but two or three times slower on others.
const maxChains = 96

// chains deals a graph's nodes, in order, into at most maxChains chains.
type chains struct {
	ends []int // the last node of each, the longest waiting first
}

// place puts a node at the end of a chain, and returns what it must follow to be there.
func (c *chains) place(node int, after []int) []int {
	chain := slices.IndexFunc(c.ends, func(end int) bool { return slices.Contains(after, end) })
	if chain < 0 && len(c.ends) == maxChains {
		chain, after = 0, append(slices.Clip(after), c.ends[0])
	}
	if chain >= 0 {
		c.ends = slices.Delete(c.ends, chain, chain+1)
	}
	c.ends = append(c.ends, node)
	return after
}
