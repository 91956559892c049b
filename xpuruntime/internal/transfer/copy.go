package transfer

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

func CopyRegion(s *queue.Stream, dst *memory.Buffer, dstRegion []dtype.Range, src *memory.Buffer, srcRegion []dtype.Range) error {
	var err error
	switch device := s.Queue().Device(); {
	case dst == nil || src == nil:
		err = fault.Nil("buffer")
	case len(dstRegion)+len(srcRegion) == 0 && device.Reaches(dst.Device()) && device.Reaches(src.Device()):
		err = copyWhole(s, dst, src)
	default:
		err = copyStrided(s, dst, dstRegion, src, srcRegion)
	}
	if err == nil && memory.MayHoldAddresses(src.DType()) {
		dst.NoteCopyOf(src, len(dstRegion) == 0)
	}
	return fault.During("copy", err)
}

var errOverlap = fault.New(fault.Value, "the source and the destination overlap; copy through a temporary buffer")

func checkAlike(dstShape []int, dstType dtype.Type, srcShape []int, srcType dtype.Type) error {
	if dstType != srcType {
		return fault.New(fault.Type, "the destination is %s and the source %s; a copy converts nothing, so give both one dtype", dstType, srcType)
	}
	if !slices.Equal(dstShape, srcShape) {
		return fault.New(fault.Value, "the destination has shape %s and the source %s; reshape one, or give a region",
			dtype.FormatShape(dstShape), dtype.FormatShape(srcShape))
	}
	return nil
}

func copyWhole(s *queue.Stream, dst, src *memory.Buffer) error {
	if err := checkAlike(dst.Extents(), dst.DType(), src.Extents(), src.DType()); err != nil {
		return err
	}
	if dst.Overlaps(src) {
		return errOverlap
	}
	return submit.Submit(context.Background(), s, func(w *submit.Work) error {
		w.Kind = submit.CopyWork
		w.Operands.Touch(dst, true)
		w.Operands.Touch(src, false)
		if dst.Bytes() > 0 {
			w.Copies = append(w.Copies, driver.Linear(dst.Pointer(), src.Pointer(), int64(dst.Bytes())))
		}
		return nil
	})
}

func copyStrided(s *queue.Stream, dstBuffer *memory.Buffer, dstRanges []dtype.Range, srcBuffer *memory.Buffer, srcRanges []dtype.Range) error {
	dst, err := dstBuffer.Region(dstRanges)
	if err != nil {
		return err
	}
	src, err := srcBuffer.Region(srcRanges)
	if err != nil {
		return err
	}
	if err := checkAlike(dst.Shape, dstBuffer.DType(), src.Shape, srcBuffer.DType()); err != nil {
		return err
	}
	if dst.Extent > 0 && dstBuffer.Overlaps(srcBuffer) && layout.Overlap(dst.OnDevice(), src.OnDevice()) {
		return errOverlap
	}
	var onHost func(context.Context) error
	staged := false
	switch device := s.Queue().Device(); {
	case dst.Extent == 0 || device.Reaches(dstBuffer.Device()) && device.Reaches(srcBuffer.Device()):
	case src.HostAccessible():
		onHost = func(ctx context.Context) error { return dst.Upload(ctx, src.OnHost()) }
		staged = dstBuffer.Allocation().Staged()
	case dst.HostAccessible():
		onHost = func(ctx context.Context) error { return src.Download(ctx, dst.OnHost()) }
		staged = srcBuffer.Allocation().Staged()
	default:
		return fault.WrongDevice("the destination", dstBuffer.Device(), device)
	}
	// A capture refuses work on the host, and must not be given half of a bounce copy first.
	onGPU := !s.Queue().Device().HostAccessible()
	if staged && onGPU && !s.IsCapturing() && !s.Queue().ForeignCapture() {
		return bounceCopy(s, dst, src)
	}
	return submit.Submit(context.Background(), s, func(w *submit.Work) error {
		dst.Hold()
		src.Hold()
		if w.Kind = submit.CopyWork; onHost != nil {
			w.Kind, w.Background, w.Staged = submit.HostWork, onHost, staged && !onGPU
		} else if dst.Extent > 0 {
			w.Copies = append(w.Copies, layout.Copies(dst.OnDevice(), src.OnDevice())...)
		}
		w.Operands = append(w.Operands, dst.Operand(true), src.Operand(false))
		return nil
	})
}
