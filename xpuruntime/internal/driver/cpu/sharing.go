package cpu

import (
	"cmp"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/cgo/forkclose"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

// Memory is private until it is shared, because Linux gives a file no huge pages by default. Its first
// touch would take several times as long, and a forked child's arrays would no longer be copies.

// sharedMemory is a file in memory.
type sharedMemory struct {
	device             *device
	fd                 int
	span               access.Span
	inPlace, converted bool
	counted            int64 // in committed
}

func identify(index int) (string, error) { return strconv.Itoa(index), nil }

func (d *device) SharedPage() int64  { return int64(os.Getpagesize()) }
func (d *device) SharesPieces() bool { return false }

func (d *device) NewShared(size int64) (driver.SharedMemory, error) {
	if err := d.commit(size); err != nil {
		return nil, err
	}
	fd, err := hostmem.NewFile(size)
	if err == nil {
		var m *sharedMemory
		if m, err = d.mapFile(fd, size); err == nil {
			m.counted = size
			return m, nil
		}
	}
	committed.Add(-size)
	return nil, systemError("share", size, err)
}

func (d *device) ShareInPlace(spans []access.Span) (driver.SharedMemory, error) {
	m := &sharedMemory{device: d, span: access.Span{Start: spans[0].Start, End: spans[len(spans)-1].End}, inPlace: true}
	var err error
	if m.fd, err = hostmem.NewFile(m.span.Size()); err != nil {
		return nil, systemError("share", m.span.Size(), err)
	}
	return m, nil
}

func (d *device) OpenShared(size int64, next func() (int, int64, error)) (driver.SharedMemory, error) {
	fd, _, err := next()
	if err != nil {
		return nil, err
	}
	m, err := d.mapFile(fd, size)
	if err != nil {
		return nil, systemError("map", size, err)
	}
	return m, nil
}

// mapFile takes over the descriptor.
func (d *device) mapFile(fd int, size int64) (*sharedMemory, error) {
	address, err := hostmem.MapFile(fd, 0, size, 0)
	if err != nil {
		forkclose.Close(fd)
		return nil, err
	}
	return &sharedMemory{device: d, fd: fd, span: access.Span{Start: address, End: address + uintptr(size)}}, nil
}

func (m *sharedMemory) Span() access.Span { return m.span }

func (m *sharedMemory) Export(send func(int, int64) error) error { return send(m.fd, m.span.Size()) }

// convertStep is the most memory that exists twice during Convert.
const convertStep = 32 << 20

func (m *sharedMemory) Convert(keep access.Span) error {
	for start := m.span.Start; start < m.span.End; start += convertStep {
		end := min(start+convertStep, m.span.End)
		failures := make([]error, (end-start+hostmem.HugePage-1)/hostmem.HugePage)
		workers.Each(len(failures), workers.Cores(), func(i int) {
			page := start + uintptr(i)*hostmem.HugePage
			if from, to := max(page, keep.Start), min(page+hostmem.HugePage, keep.End); from < to {
				failures[i] = m.store(from, to)
			}
		})
		err := cmp.Or(failures...)
		if err == nil {
			m.converted = true
			_, err = hostmem.MapFile(m.fd, int64(start-m.span.Start), int64(end-start), start)
		}
		if err != nil {
			return systemError("share", m.span.Size(), err)
		}
	}
	return nil
}

// store copies private memory to its place in the file, which lies within one huge page.
func (m *sharedMemory) store(from, to uintptr) error {
	if to-from == hostmem.HugePage && m.storeHuge(from) {
		return nil
	}
	for from < to {
		written, err := unix.Pwrite(m.fd, hostmem.Bytes(from, int(to-from)), int64(from-m.span.Start))
		if err != nil && err != unix.EINTR {
			return err
		}
		from += uintptr(max(written, 0))
	}
	return nil
}

// storeHuge reports false if the system gives the file no huge page. Linux does since 6.1, when asked.
func (m *sharedMemory) storeHuge(from uintptr) bool {
	window, err := mapAligned(hostmem.HugePage, unix.PROT_NONE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.MunmapPtr(hostmem.Pointer(window), hostmem.HugePage) }()
	if _, err := hostmem.MapFile(m.fd, int64(from-m.span.Start), hostmem.HugePage, window); err != nil {
		return false
	}
	page := hostmem.Bytes(window, hostmem.HugePage)
	hostmem.Populate(page[:os.Getpagesize()]) // an empty range cannot be collapsed
	if unix.Madvise(page, unix.MADV_COLLAPSE) != nil {
		return false
	}
	copy(page, hostmem.Bytes(from, hostmem.HugePage))
	return true
}

func (m *sharedMemory) Release() error {
	address, size := m.span.Start, m.span.Size()
	if m.converted {
		if _, err := unix.MmapPtr(-1, 0, hostmem.Pointer(address), uintptr(size), readWrite, anonymous|unix.MAP_FIXED); err != nil {
			return systemError("release", size, err)
		}
		hostmem.AdviseHugePages(hostmem.Bytes(address, int(size)))
	} else if !m.inPlace {
		if err := m.device.Unreserve(address, size); err != nil {
			return err
		}
	}
	committed.Add(-m.counted)
	forkclose.Close(m.fd)
	return nil
}
