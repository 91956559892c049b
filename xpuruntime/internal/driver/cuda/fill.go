package cuda

import (
	"bytes"
	"encoding/binary"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const (
	maxPeriod   = 512 // the longest pattern that xpu_fill takes
	fillWord    = 16  // the bytes of one of its stores
	fillScalars = 36  // the bytes of its arguments before the pattern
)

// fillSteps appends the steps of a fill, which must run in order. A conditional's body gets only
// kernels, since the driver allows a memset there on some kinds of memory only.
func (d *device) fillSteps(steps []cu.Step, f *driver.Fill, inBody bool) ([]cu.Step, error) {
	size := f.Count * int64(len(f.Pattern))
	if size == 0 {
		return steps, nil
	}
	pattern := shortestPeriod(f.Pattern)
	period := int64(len(pattern))
	if !inBody && (period == 1 || period == 2 || period == 4) && int64(f.Address)%period == 0 {
		var value [4]byte
		copy(value[:], pattern)
		return append(steps, cu.Step{Kind: cu.MemsetStep, Memset: cu.Memset{
			Address: f.Address, Count: size / period, Size: uint32(period), Value: binary.LittleEndian.Uint32(value[:]),
		}}), nil
	}

	fill, copyKernel, err := d.transferKernels()
	if err != nil {
		return nil, err
	}
	if period <= maxPeriod {
		return append(steps, d.fillKernelStep(fill, f.Address, size, pattern)), nil
	}
	// Write the first item piece by piece, and then copy it to all the others.
	for start := int64(0); start < period; start += maxPeriod {
		piece := pattern[start:min(start+maxPeriod, period)]
		steps = append(steps, d.fillKernelStep(fill, f.Address+uintptr(start), int64(len(piece)), piece))
	}
	if size > period {
		steps = append(steps, d.copyKernelStep(copyKernel, &driver.Copy{
			Dst: driver.Pitched{Address: f.Address + uintptr(period), RowPitch: period}, Src: driver.Pitched{Address: f.Address},
			Width: period, Height: size/period - 1, Depth: 1,
		}))
	}
	return steps, nil
}

// shortestPeriod returns the shortest prefix that the pattern repeats.
func shortestPeriod(pattern []byte) []byte {
	for period := 1; period <= len(pattern)/2; period++ {
		if len(pattern)%period == 0 && bytes.Equal(pattern[period:], pattern[:len(pattern)-period]) {
			return pattern[:period]
		}
	}
	return pattern
}

func (d *device) fillKernelStep(fill cu.Function, address uintptr, size int64, pattern []byte) cu.Step {
	period := int64(len(pattern))
	head := min(-int64(address)&(fillWord-1), size)
	words, tail := (size-head)/fillWord, (size-head)%fillWord
	stride := (min(max(words, 1), d.residentThreads()) + period - 1) / period * period

	args := make([]byte, 0, fillScalars+maxPeriod+fillWord)
	args = append32(append64(args, int64(address), words), head, tail, (size-tail)%period, stride, period)
	for len(args) < fillScalars+len(pattern)+fillWord {
		args = append(args, pattern[:min(len(pattern), cap(args)-len(args))]...)
	}
	return helperStep(fill, stride, args[:cap(args)])
}
