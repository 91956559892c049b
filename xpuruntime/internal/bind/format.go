package bind

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"

// FormatBytes replies with a size, spelled for people.
func FormatBytes(size int64) int64 {
	return reply(dtype.FormatBytes(int(size)), nil)
}

// SizeUnit returns the bytes of the unit that suits a size.
func SizeUnit(size int64) int64 {
	_, bytes := dtype.SizeUnit(int(size))
	return int64(bytes)
}
