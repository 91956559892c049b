package layout

import (
	"sync"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// scratchBytes is the block in which bytes pass through a second step while still in the cache.
const scratchBytes = 256 << 10

var scratches = sync.Pool{New: func() any { return new([scratchBytes]byte) }}

// Packed returns the array's own memory if that is its C-order image in native byte order.
func (h Host) Packed() ([]byte, bool) {
	if len(h.Swapped) > 0 || !h.Contiguous() {
		return nil, false
	}
	return bytesAt(h.Data, 0, h.Bytes()), true
}

// Gather fills dst from src's C-order image, from offset on, in native byte order. The range may
// cut through items. It fails only where src's memory does, such as a truncated mapped file.
func Gather(dst []byte, src Host, offset int) error {
	return hostmem.Guard(func() { src.exchange(dst, offset, gather) })
}

// Scatter is the reverse of Gather. It writes only the bytes of dst that src stands for.
func Scatter(dst Host, offset int, src []byte) error {
	return hostmem.Guard(func() { dst.exchange(src, offset, scatter) })
}

// Move copies size bytes of the C-order image, from offset on, between arrays of equal size.
func Move(dst, src Host, offset, size int) error {
	if packed, ok := dst.Packed(); ok {
		return Gather(packed[offset:][:size], src, offset)
	}
	if packed, ok := src.Packed(); ok {
		return Scatter(dst, offset, packed[offset:][:size])
	}
	scratch := scratches.Get().(*[scratchBytes]byte)
	defer scratches.Put(scratch)
	return hostmem.Guard(func() {
		for end := offset + size; offset < end; offset += scratchBytes {
			block := scratch[:min(scratchBytes, end-offset)]
			src.exchange(block, offset, gather)
			dst.exchange(block, offset, scatter)
		}
	})
}

type direction bool

const (
	gather  direction = false // from the array to the image
	scatter direction = true
)

// exchange moves bytes between the array and image, a part of its image that starts at offset.
func (h Host) exchange(image []byte, offset int, way direction) {
	switch {
	case len(image) == 0:
	case len(h.Swapped) > 0:
		h.exchangeSwapped(image, offset, way)
	default:
		h.exchangeRaw(image, offset, way)
	}
}

func (h Host) exchangeRaw(image []byte, offset int, way direction) {
	if h.Contiguous() {
		if array := bytesAt(h.Data, offset, len(image)); way == gather {
			copy(image, array)
		} else {
			copy(array, image)
		}
		return
	}
	packed := unsafe.Pointer(unsafe.SliceData(image))
	axes := merge(pairAxes(make([]axis, 0, usualAxes), h.Shape, h.ItemSize, nil, h.Strides))
	for _, b := range cut(make([]box, 0, usualAxes), axes, offset, offset+len(image)) {
		own := b.appendAxes(make([]axis, 0, usualAxes), axes)
		dst, src := unsafe.Add(packed, b.dst-offset), unsafe.Add(h.Data, b.src)
		if way == scatter {
			dst, src = src, dst
			for i, a := range own {
				own[i] = axis{a.extent, a.src, a.dst}
			}
		}
		copyBox(dst, src, own)
	}
}
