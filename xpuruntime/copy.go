package xpuruntime

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// Copy queues a copy between buffers of equal shape and type, of any device and kind of memory.
func (s *Stream) Copy(dst, src *Buffer) error { return s.CopyRegion(dst, nil, src, nil) }

// CopyRegion is Copy between ranges of the buffers' leading axes; nil selects all of a buffer.
// The regions have equal shapes and share no byte.
func (s *Stream) CopyRegion(dst *Buffer, dstRegion []Range, src *Buffer, srcRegion []Range) error {
	var err error
	switch device := s.queue.device; {
	case dst == nil || src == nil:
		err = errNil("buffer")
	case len(dstRegion)+len(srcRegion) == 0 && device.reaches(dst.Device()) && device.reaches(src.Device()):
		err = s.copyWhole(dst, src)
	default:
		err = s.copyRegions(dst, dstRegion, src, srcRegion)
	}
	return fault.During("copy", err)
}

var errOverlap = fault.New(ErrValue, "the source and the destination overlap; copy through a temporary buffer")

func checkAlike(dstShape []int, dstType DType, srcShape []int, srcType DType) error {
	if dstType != srcType {
		return fault.New(ErrType, "the destination is %s and the source %s; a copy converts nothing, so give both one dtype", dstType, srcType)
	}
	if !slices.Equal(dstShape, srcShape) {
		return fault.New(ErrValue, "the destination has shape %s and the source %s; reshape one, or give a region",
			dtype.FormatShape(dstShape), dtype.FormatShape(srcShape))
	}
	return nil
}

func (s *Stream) copyWhole(dst, src *Buffer) error {
	if err := checkAlike(dst.shape, dst.dtype, src.shape, src.dtype); err != nil {
		return err
	}
	if dst.Overlaps(src) {
		return errOverlap
	}
	return s.submit(context.Background(), func(w *work) error {
		w.kind = copyWork
		w.touch(dst, true)
		w.touch(src, false)
		if dst.bytes > 0 {
			w.copies = append(w.copies, driver.Linear(dst.address(), src.address(), int64(dst.bytes)))
		}
		return nil
	})
}

func (s *Stream) copyRegions(dstBuffer *Buffer, dstRanges []Range, srcBuffer *Buffer, srcRanges []Range) error {
	dst, err := dstBuffer.region(dstRanges)
	if err != nil {
		return err
	}
	src, err := srcBuffer.region(srcRanges)
	if err != nil {
		return err
	}
	if err := checkAlike(dst.Shape, dstBuffer.dtype, src.Shape, srcBuffer.dtype); err != nil {
		return err
	}
	if dst.extent > 0 && dstBuffer.Overlaps(srcBuffer) && layout.Overlap(dst.onDevice(), src.onDevice()) {
		return errOverlap
	}
	var copies []driver.Copy
	var onHost func(context.Context) error
	staged := false
	switch device := s.queue.device; {
	case dst.extent == 0:
	case device.reaches(dstBuffer.Device()) && device.reaches(srcBuffer.Device()):
		copies = layout.Copies(dst.onDevice(), src.onDevice())
	case src.hostAccessible():
		onHost = func(ctx context.Context) error { return dst.upload(ctx, src.onHost()) }
		staged = dstBuffer.memory.staged()
	case dst.hostAccessible():
		onHost = func(ctx context.Context) error { return src.download(ctx, dst.onHost()) }
		staged = srcBuffer.memory.staged()
	default:
		return errWrongDevice("the destination", dstBuffer.Device(), device)
	}
	// A capture refuses work on the host, and must not be given half of a relay first.
	onGPU := !s.queue.device.info.HostAccessible
	if staged && onGPU && !s.IsCapturing() && !s.queue.foreignCapture() {
		return s.relay(dst, src)
	}
	return s.submit(context.Background(), func(w *work) error {
		w.kind, w.copies = copyWork, append(w.copies, copies...)
		if onHost != nil {
			w.kind, w.background, w.staged = hostWork, onHost, staged && !onGPU
		}
		w.operands = append(w.operands, dst.operand(true), src.operand(false))
		return nil
	})
}
