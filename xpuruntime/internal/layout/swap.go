package layout

import (
	"encoding/binary"
	"slices"
)

// exchangeSwapped is exchange for an array with fields in the other byte order.
func (h Host) exchangeSwapped(image []byte, offset int, way direction) {
	scratch := scratches.Get().(*[scratchBytes]byte)
	defer scratches.Put(scratch)
	for len(image) > 0 {
		within := offset % h.ItemSize
		size := min(len(image), scratchBytes) / h.ItemSize * h.ItemSize
		switch {
		case within > 0 || size == 0:
			size = min(len(image), h.ItemSize-within)
			h.exchangePartOfItem(image[:size], offset-within, within, way)
		case way == gather:
			h.exchangeRaw(image[:size], offset, way)
			h.swapItems(image[:size])
		default:
			// The image is not ours to change.
			copy(scratch[:], image[:size])
			h.swapItems(scratch[:size])
			h.exchangeRaw(scratch[:size], offset, way)
		}
		image, offset = image[size:], offset+size
	}
}

// exchangePartOfItem touches only the bytes that image stands for, since another goroutine may
// have the rest of the item.
func (h Host) exchangePartOfItem(image []byte, itemStart, within int, way direction) {
	sources := make([]int, len(image))
	for i := range sources {
		sources[i] = within + i
	}
	for _, f := range h.Swapped {
		for at := max(f.Offset, within); at < min(f.Offset+f.Size, within+len(image)); at++ {
			sources[at-within] = 2*f.Offset + f.Size - 1 - at
		}
	}
	for i, source := range sources {
		h.exchangeRaw(image[i:i+1], itemStart+source, way)
	}
}

// swapItems reverses the swapped fields of packed items.
func (h Host) swapItems(items []byte) {
	little, big, step := binary.LittleEndian, binary.BigEndian, h.ItemSize
	for _, f := range h.Swapped {
		switch f.Size {
		case 2:
			for at := f.Offset; at < len(items); at += step {
				field := items[at : at+2 : at+2]
				little.PutUint16(field, big.Uint16(field))
			}
		case 4:
			for at := f.Offset; at < len(items); at += step {
				field := items[at : at+4 : at+4]
				little.PutUint32(field, big.Uint32(field))
			}
		case 8:
			for at := f.Offset; at < len(items); at += step {
				field := items[at : at+8 : at+8]
				little.PutUint64(field, big.Uint64(field))
			}
		default:
			for at := f.Offset; at < len(items); at += step {
				slices.Reverse(items[at : at+f.Size])
			}
		}
	}
}
