package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/staging"
)

var errArrayInCapture = fault.New(ErrCapture, "a graph cannot copy to or from an ordinary array; "+
	`use a buffer of pinned memory (kind="pinned") and its host view`)

// ToDevice returns a new buffer with the contents of src, for use on any stream.
func (s *Stream) ToDevice(ctx context.Context, src HostArray) (*Buffer, error) {
	if s.IsCapturing() {
		return nil, fault.During("to_device", errArrayInCapture)
	}
	b, err := s.allocate(ctx, BufferSpec{Shape: src.Shape, DType: src.DType})
	if err != nil {
		return nil, fault.During("to_device", err)
	}
	if err := s.copyFromHost(ctx, b, nil, src, true); err != nil {
		b.Free()
		if b.bytes > 0 {
			b.Device().memory.pool.Uncount(DeviceMemory) // a caller that waits in slices tries again
		}
		return nil, fault.During("to_device", err)
	}
	return b, nil
}

// CopyFromHost copies an array to a region of dst, in the stream's order. It returns once the
// array may be changed, which may mean waiting for the stream's earlier work. If ctx ends it, part
// of the region may have been written.
func (s *Stream) CopyFromHost(ctx context.Context, dst *Buffer, dstRegion []Range, src HostArray) error {
	return fault.During("copy", s.copyFromHost(ctx, dst, dstRegion, src, false))
}

func (s *Stream) copyFromHost(ctx context.Context, b *Buffer, ranges []Range, src HostArray, initialises bool) error {
	host, dst, err := src.pair(b, ranges, true)
	if err == nil && !s.IsCapturing() {
		err = checkArray(host, false, s.queue)
	}
	if err != nil {
		return err
	}
	inline := dst.extent > 0 && dst.extent <= driver.MaxInlineWrite && dst.Contiguous() &&
		b.Kind() == DeviceMemory && b.Device() == s.queue.device && !beingWritten(host)
	if !inline {
		return s.takeTurn(ctx, dst.operand(true), func(ctx context.Context) error { return dst.upload(ctx, host) })
	}
	err = s.submit(ctx, func(w *work) error {
		w.kind, w.initialises = writeWork, initialises
		w.operands = append(w.operands, dst.operand(true))
		if w.data, _ = host.Packed(); w.data != nil {
			return hostmem.Probe(w.data) // a bad page of a mapped file would be fatal in the driver
		}
		w.data = make([]byte, dst.extent)
		return layout.Gather(w.data, host, 0)
	})
	if err == nil && s.Blocked() {
		return s.queue.outwaitCall(ctx, s.queue.numbered.Load())
	}
	return err
}

// CopyToHost copies a region of src to an array, in the stream's order, and returns once the data
// is there. If ctx ends it, part of the array may have been written.
func (s *Stream) CopyToHost(ctx context.Context, dst HostArray, src *Buffer, srcRegion []Range) error {
	host, r, err := dst.pair(src, srcRegion, false)
	if err == nil && !s.IsCapturing() {
		err = checkArray(host, true, s.queue)
	}
	if err == nil {
		err = s.takeTurn(ctx, r.operand(false), func(ctx context.Context) error { return r.download(ctx, host) })
	}
	return fault.During("copy", err)
}

// takeTurn runs transfer on the caller's thread, after the stream's earlier work and before its later.
func (s *Stream) takeTurn(ctx context.Context, o operand, transfer func(context.Context) error) error {
	var h *hold
	err := s.submit(ctx, func(w *work) error {
		w.kind, w.started, w.staged = hostWork, &h, o.memory.staged()
		w.operands = append(w.operands, o)
		return nil
	})
	if err != nil {
		return err
	}
	err = h.run(ctx, transfer)
	hostCopyEnded(h, o.memory, err == nil)
	return err
}

func (r region) upload(ctx context.Context, src layout.Host) error {
	if r.extent == 0 {
		return nil
	}
	device := r.buffer.Device()
	return device.note(device.staging.Upload(ctx, r.onDevice(), r.buffer.Kind(), src))
}

func (r region) download(ctx context.Context, dst layout.Host) error {
	if r.extent == 0 {
		return nil
	}
	device := r.buffer.Device()
	return device.note(device.staging.Download(ctx, dst, r.onDevice(), r.buffer.Kind()))
}

// staged reports whether the host's copies of the memory pass through a GPU's staging ring.
func (a *allocation) staged() bool { return a.kind != PinnedMemory && !a.device.info.HostAccessible }

func (r region) hostAccessible() bool {
	return r.buffer.Kind() != DeviceMemory || r.buffer.Device().info.HostAccessible
}

// onHost returns a host-accessible region as an array.
func (r region) onHost() layout.Host {
	return layout.Host{Data: hostmem.Pointer(r.onDevice().Address), Strided: r.Strided}
}

// TransferRate is what one setting of the transfer engine achieved, in GB/s.
type TransferRate = staging.Rate

// TuneTransfers measures chunk sizes and thread counts for copies of ordinary arrays, applies the
// best and returns all that it measured.
func (d *Device) TuneTransfers(ctx context.Context) ([]TransferRate, error) {
	if err := checkHostWait(); err != nil {
		return nil, fault.During("tune_transfers", err)
	}
	var rates []TransferRate
	err := whenNoLatches(ctx, "transfers cannot be tuned", func() (err error) {
		rates, err = d.staging.Tune(ctx)
		return err
	})
	return rates, fault.During("tune_transfers", d.note(err))
}
