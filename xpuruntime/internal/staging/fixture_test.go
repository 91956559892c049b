package staging

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// remote is a CPU device that claims to be out of the host's reach, so that copies are staged.
type remote struct {
	driver.Device
	pinned, peakPinned atomic.Int64
	pinnedLimit        int64
	beforeCopy         func(s driver.Stream) error
}

func newRemote(t testing.TB) *remote {
	return &remote{Device: openCPU(t), pinnedLimit: 1 << 40}
}

func openCPU(t testing.TB) driver.Device {
	device, err := cpu.Open(0)
	must(t, err)
	return device
}

func (r *remote) Info() driver.Info {
	info := r.Device.Info()
	info.HostAccessible = false
	return info
}

func (r *remote) Allocate(kind driver.MemoryKind, size int64) (uintptr, error) {
	if kind == driver.PinnedMemory {
		now := r.pinned.Add(size)
		if now > r.pinnedLimit {
			r.pinned.Add(-size)
			return 0, fault.New(fault.OutOfMemory, "no pinned memory")
		}
		for peak := r.peakPinned.Load(); now > peak && !r.peakPinned.CompareAndSwap(peak, now); {
			peak = r.peakPinned.Load()
		}
	}
	return r.Device.Allocate(kind, size)
}

func (r *remote) Free(kind driver.MemoryKind, address uintptr, size int64) error {
	if kind == driver.PinnedMemory {
		r.pinned.Add(-size)
	}
	return r.Device.Free(kind, address, size)
}

func (r *remote) NewStream(priority int, nonBlocking bool) (driver.Stream, error) {
	s, err := r.Device.NewStream(priority, nonBlocking)
	return &remoteStream{s, r}, err
}

type remoteStream struct {
	driver.Stream
	device *remote
}

func (s *remoteStream) Copy(c *driver.Copy) error {
	if hook := s.device.beforeCopy; hook != nil {
		if err := hook(s.Stream); err != nil {
			return err
		}
	}
	return s.Stream.Copy(c)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newEngine returns an engine with many workers on any machine, whose chunks are tiny and cut through items.
func newEngine(t testing.TB, device driver.Device) *Engine {
	e := New(device)
	e.cores = func() int { return maxThreads }
	e.settings.Store(&settings{
		minChunk: 1001, maxChunk: 50_001, minPiece: 701, maxPiece: 3001, threads: maxThreads, bytesPerThread: 2000,
		slots: 2, uncachedRing: 1 << 18, uncachedDestination: 1 << 18,
		cachedRing: true, cachedFrom: wakeFrom, uncachedTail: 1 << 18,
	})
	t.Cleanup(e.Trim)
	return e
}

// onBothPaths runs test with staged copies, and with direct ones.
func onBothPaths(t *testing.T, test func(t *testing.T, e *Engine)) {
	t.Run("staged", func(t *testing.T) { test(t, newEngine(t, newRemote(t))) })
	t.Run("direct", func(t *testing.T) { test(t, newEngine(t, openCPU(t))) })
}

func flat(size int) layout.Strided {
	return layout.Strided{Shape: []int{size}, Strides: []int{1}, ItemSize: 1}
}

func onHost(memory []byte) layout.Host {
	return layout.Host{Data: unsafe.Pointer(unsafe.SliceData(memory)), Strided: flat(len(memory))}
}

func allocate(t testing.TB, device driver.Device, kind driver.MemoryKind, size int) layout.Device {
	address, err := device.Allocate(kind, int64(size))
	must(t, err)
	t.Cleanup(func() { must(t, device.Free(kind, address, int64(size))) })
	return layout.Device{Address: address, Strided: flat(size)}
}

// contents looks behind the engine's back, which only a CPU device allows.
func contents(d layout.Device) []byte { return hostmem.Bytes(d.Address, d.Bytes()) }

func mapFresh(t testing.TB, size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	return memory
}

func noise(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return data
}
