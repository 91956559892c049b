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

func FormatBytes(n int) string {
	if n < 1<<10 {
		return fmt.Sprintf("%d B", n)
	}
	unit := (bits.Len(uint(n)) - 1) / 10
	return fmt.Sprintf("%.4g %ciB", float64(n)/float64(int(1)<<(10*unit)), " KMGTPE"[unit])
}
