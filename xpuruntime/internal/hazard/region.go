package hazard

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// A Region is the bytes [Start, End) of an allocation, or those of them that Items picks.
type Region struct {
	Start, End int
	Items      *layout.Strided // from Start, with positive strides; nil is every byte
}

func (r Region) overlaps(other Region) bool {
	if max(r.Start, other.Start) >= min(r.End, other.End) {
		return false
	}
	return r.Items == nil && other.Items == nil || layout.Overlap(r.array(), other.array())
}

func (r Region) array() layout.Device {
	items := layout.Strided{Shape: []int{r.End - r.Start}, Strides: []int{1}, ItemSize: 1}
	if r.Items != nil {
		items = *r.Items
	}
	return layout.Device{Address: uintptr(r.Start), Strided: items}
}

// covers reports whether r is sure to hold every byte of other.
func (r Region) covers(other Region) bool {
	if r.Items == nil {
		return r.Start <= other.Start && other.End <= r.End
	}
	return other.Items != nil && r.Start == other.Start && r.Items.ItemSize == other.Items.ItemSize &&
		slices.Equal(r.Items.Shape, other.Items.Shape) && slices.Equal(r.Items.Strides, other.Items.Strides)
}
