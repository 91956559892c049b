package dtype

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
)

// FormatShape writes a shape as NumPy does.
func FormatShape(shape []int) string {
	parts := make([]string, len(shape))
	for axis, extent := range shape {
		parts[axis] = strconv.Itoa(extent)
	}
	if len(shape) == 1 {
		return "(" + parts[0] + ",)"
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

// SizeUnit returns the unit that suits a size, and how many bytes that is.
func SizeUnit(n int) (name string, bytes int) {
	power := (bits.Len(uint(max(n, 1))) - 1) / 10
	return [...]string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}[power], 1 << (10 * power)
}

// FormatBytes spells a size for people.
func FormatBytes(n int) string {
	name, unit := SizeUnit(n)
	return fmt.Sprintf("%.4g %s", float64(n)/float64(unit), name)
}
