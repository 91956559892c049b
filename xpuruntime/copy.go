package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/staging"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// Fill sets every item of b to pattern, which holds the bytes of one item.
func (s *Stream) Fill(b *Buffer, pattern []byte) error {
	return submit.Fill(s.impl(), b.impl(), pattern)
}

// Prefetch queues the migration of managed memory to the stream's device, or to the host.
// It is only a hint, and a capture leaves it out.
func (s *Stream) Prefetch(b *Buffer, toHost bool) error {
	return submit.Prefetch(s.impl(), b.impl(), toHost)
}

// Copy queues a copy between buffers of equal shape and type, of any device and kind of memory.
func (s *Stream) Copy(dst, src *Buffer) error { return s.CopyRegion(dst, nil, src, nil) }

// CopyRegion is Copy between ranges of the buffers' leading axes; nil selects all of a buffer.
// The regions have equal shapes and share no byte.
func (s *Stream) CopyRegion(dst *Buffer, dstRegion []Range, src *Buffer, srcRegion []Range) error {
	return transfer.CopyRegion(s.impl(), dst.impl(), dstRegion, src.impl(), srcRegion)
}

// ToDevice returns a new buffer with the contents of src, for use on any stream.
func (s *Stream) ToDevice(ctx context.Context, src HostArray) (*Buffer, error) {
	return asBuffer(transfer.ToDevice(ctx, s.impl(), src.impl()))
}

// CopyFromHost copies an array to a region of dst, in the stream's order. It returns once the
// array may be changed, which may mean waiting for the stream's earlier work. If ctx ends it, part
// of the region may have been written.
func (s *Stream) CopyFromHost(ctx context.Context, dst *Buffer, dstRegion []Range, src HostArray) error {
	return fault.During("copy", transfer.CopyFromHost(ctx, s.impl(), dst.impl(), dstRegion, src.impl(), false))
}

// CopyToHost copies a region of src to an array, in the stream's order, and returns once the data
// is there. If ctx ends it, part of the array may have been written.
func (s *Stream) CopyToHost(ctx context.Context, dst HostArray, src *Buffer, srcRegion []Range) error {
	return transfer.CopyToHost(ctx, s.impl(), dst.impl(), src.impl(), srcRegion)
}

// TransferRate is what one setting of the transfer engine achieved, in GB/s.
type TransferRate = staging.Rate

// TuneTransfers measures chunk sizes and thread counts for copies of ordinary arrays, applies the
// best and returns all that it measured.
func (d *Device) TuneTransfers(ctx context.Context) ([]TransferRate, error) {
	return transfer.TuneTransfers(ctx, d.impl())
}
