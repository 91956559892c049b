package cpu

import (
	"bytes"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

const (
	// piece is what one core takes at a time. Work of up to two pieces stays on one core.
	piece = 512 << 10
	// From uncachedFrom bytes, a copy would only flush the cache, and pieces are whole huge pages.
	uncachedFrom = 16 << 20
	// fillSeed is how much of a fill is copied from again and again, from the first-level cache.
	fillSeed = 16 << 10
)

// spread calls do on consecutive ranges of count units of the given size, on several cores.
func spread(count, unit int, do func(first, count int)) {
	step := max(1, piece/unit)
	if count*unit >= uncachedFrom {
		step = max(1, hostmem.HugePage/unit)
	}
	workers.Each((count+step-1)/step, workers.Cores(), func(i int) { do(i*step, min(step, count-i*step)) })
}

func copyPitched(c *driver.Copy) {
	size := int(c.Width * c.Height * c.Depth)
	if size <= 2*piece {
		copyRows(c, 0, int(c.Height*c.Depth))
		return
	}
	if c.Width <= piece {
		spread(int(c.Height*c.Depth), int(c.Width), func(first, count int) { copyRows(c, first, count) })
		return
	}
	for row := range c.Height * c.Depth {
		dst := hostmem.Bytes(rowAddress(c.Dst, row, c.Height), int(c.Width))
		src := hostmem.Bytes(rowAddress(c.Src, row, c.Height), int(c.Width))
		spread(len(src), 1, func(first, count int) {
			if size >= uncachedFrom {
				hostmem.CopyUncached(dst[first:][:count], src[first:][:count])
			} else {
				copy(dst[first:], src[first:][:count])
			}
		})
	}
}

// copyRows copies count rows from the first, numbered through all slices.
func copyRows(c *driver.Copy, first, count int) {
	for row, end := int64(first), int64(first+count); row < end; {
		rows := min(end-row, c.Height-row%c.Height)
		layout.CopyRows(
			hostmem.Pointer(rowAddress(c.Dst, row, c.Height)), int(c.Dst.RowPitch),
			hostmem.Pointer(rowAddress(c.Src, row, c.Height)), int(c.Src.RowPitch),
			int(rows), int(c.Width))
		row += rows
	}
}

func rowAddress(side driver.Pitched, row, height int64) uintptr {
	return side.Address + uintptr(row/height*side.SlicePitch+row%height*side.RowPitch)
}

func fill(address uintptr, count int64, pattern []byte) {
	unit := len(pattern)
	memory := hostmem.Bytes(address, int(count)*unit)
	if len(memory) <= 2*piece {
		repeat(memory, pattern)
		return
	}
	spread(int(count), unit, func(first, count int) { repeat(memory[first*unit:][:count*unit], pattern) })
}

func repeat(memory, pattern []byte) {
	if bytes.Count(pattern, []byte{0}) == len(pattern) {
		clear(memory)
		return
	}
	seed := copy(memory, pattern)
	for filled := seed; filled < len(memory); {
		filled += copy(memory[filled:], memory[:seed])
		if seed < fillSeed {
			seed = filled
		}
	}
}
