package pool

import (
	"math/bits"
	"os"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// sourceVariable names the environment variable that says where device memory comes from.
const sourceVariable = "XPURUNTIME_ALLOCATOR"

// choosePage returns the unit in which the pool maps device memory, or 0 if it gets that as segments. The
// other kinds always come as segments. With exact, each block is a segment of just its size that serves once,
// so that compute-sanitizer knows its bounds and its life.
func choosePage(page int64) (_ int64, exact bool, _ error) {
	switch name := os.Getenv(sourceVariable); name {
	case "", "virtual":
		return page, false, nil
	case "segments", "exact":
		return 0, name == "exact", nil
	default:
		return 0, false, fault.New(fault.Value, "%s is %q; set it to virtual, segments or exact, or unset it", sourceVariable, name)
	}
}

func (p *Pool) maps(kind driver.MemoryKind) bool { return kind == driver.DeviceMemory && p.page > 0 }

// segmentUnit is the size of a segment that small blocks share, and what a GPU rounds larger ones to.
const segmentUnit = 2 << 20

// segmentSize returns the size of the segment to get for a request.
func segmentSize(kind driver.MemoryKind, size, limit int64) int64 {
	switch {
	case kind == driver.PinnedMemory && size > maxSmall:
		// At most 1/32 more, which lets requests of nearly one size share a segment.
		return roundUp(size, 1<<(bits.Len64(uint64(size))-6))
	case kind == driver.PinnedMemory || limit == noLimit:
		return roundUp(size, segmentUnit)
	case size > maxSmall:
		// Under a limit, whatever one segment has to spare is missing from a later request.
		return roundUp(size, alignment)
	}
	return roundUp(max(size, min(segmentUnit, limit/limitShare)), alignment)
}

// limitShare is the inverse of the part of the limit that a shared segment or a piece may take.
const limitShare = 64

// A piece is what is mapped at once. It costs several driver calls whatever its size, here and in each
// process that opens it, but can only go back whole. So only a large request gets larger pieces.
const (
	usualPiece = 32 << 20
	maxPiece   = 128 << 20
	fewPieces  = 8
)

// pieceSize returns the largest piece in which to map size bytes. Under a tight limit pieces are small,
// so that a live block keeps little else from going back.
func (p *Pool) pieceSize(size int64) int64 {
	return max(min(max(usualPiece, size/fewPieces), maxPiece, p.limit/limitShare)/p.page, 1) * p.page
}
