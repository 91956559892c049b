package cuda

import (
	"encoding/hex"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/cgo/forkclose"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// sharedMemory is mapped pieces, which the driver counts the users of. Its older cuIpc calls would give
// out a whole segment, which the exporter must outlive its importers to keep.
type sharedMemory struct {
	device   *device
	span     access.Span
	pieces   []access.Span // those that are mapped
	reserved bool          // the addresses are its own
	imported []int         // a descriptor for each piece, since the driver exports only what this process made
}

func identify(index int) (string, error) {
	uuid, status := cu.UUID(index)
	return hex.EncodeToString(uuid[:]), check(status, "asking for the GPU's UUID")
}

func (d *device) SharedPage() int64 {
	if d.gpu.Attribute(cu.SharesByDescriptor) == 0 {
		return 0
	}
	return d.pageSize
}

func (d *device) SharesPieces() bool { return true }

func (d *device) NewShared(size int64) (driver.SharedMemory, error) {
	return d.reserveShared(size, func(m *sharedMemory) error {
		err := d.Map(m.span.Start, size)
		if err == nil {
			m.pieces = append(m.pieces, m.span)
		}
		return err
	})
}

func (d *device) ShareInPlace(pieces []access.Span) (driver.SharedMemory, error) {
	return &sharedMemory{device: d, span: access.Span{Start: pieces[0].Start, End: pieces[len(pieces)-1].End}, pieces: pieces}, nil
}

func (d *device) OpenShared(size int64, next func() (int, int64, error)) (driver.SharedMemory, error) {
	const doing = "mapping another process's memory"
	return d.reserveShared(size, func(m *sharedMemory) error {
		for at := m.span.Start; at < m.span.End; {
			fd, bytes, err := next()
			if err != nil {
				return err
			}
			m.imported = append(m.imported, fd)
			if status := d.context().ImportPiece(at, bytes, fd); status != cu.OK {
				return check(status, doing)
			}
			m.pieces = append(m.pieces, access.Span{Start: at, End: at + uintptr(bytes)})
			at += uintptr(bytes)
		}
		if status := d.context().GrantAccess(d.gpu, m.span.Start, size); status != cu.OK {
			return check(status, doing)
		}
		for _, piece := range m.pieces {
			d.shareWithPeers(piece.Start, piece.Size()) // if the driver refuses, copies go through the host
		}
		return nil
	})
}

func (d *device) reserveShared(size int64, fill func(*sharedMemory) error) (driver.SharedMemory, error) {
	address, err := d.Reserve(size)
	if err != nil {
		return nil, err
	}
	m := &sharedMemory{device: d, span: access.Span{Start: address, End: address + uintptr(size)}, reserved: true}
	if err := fill(m); err != nil {
		_ = m.Release() // the first error is the cause
		return nil, err
	}
	return m, nil
}

func (m *sharedMemory) Span() access.Span { return m.span }

func (m *sharedMemory) Export(send func(int, int64) error) error {
	for i := range m.pieces {
		if err := m.exportPiece(i, send); err != nil {
			return err
		}
	}
	return nil
}

func (m *sharedMemory) exportPiece(i int, send func(int, int64) error) error {
	piece := m.pieces[i]
	if m.imported != nil {
		return send(m.imported[i], piece.Size())
	}
	fd, err := forkclose.Open(func() (int, error) {
		fd, status := m.device.context().ExportPiece(piece.Start)
		return fd, check(status, "exporting device memory")
	})
	if err != nil {
		return err
	}
	defer forkclose.Close(fd)
	return send(fd, piece.Size())
}

func (m *sharedMemory) Release() error {
	for _, fd := range m.imported {
		forkclose.Close(fd)
	}
	m.imported = nil
	for ; len(m.pieces) > 0; m.pieces = m.pieces[1:] {
		if err := m.device.Unmap(m.pieces[0].Start, m.pieces[0].Size()); err != nil {
			return err
		}
	}
	if !m.reserved {
		return nil
	}
	return m.device.Unreserve(m.span.Start, m.span.Size())
}
