package staging

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

const onDevice = driver.DeviceMemory

func roundTrip(ctx context.Context, e *Engine, device layout.Device, seed int) error {
	want, got := noise(seed, device.Bytes()), make([]byte, device.Bytes())
	if err := e.Upload(ctx, device, onDevice, onHost(want)); err != nil {
		return err
	}
	if !bytes.Equal(contents(device), want) {
		return errors.New("the upload is wrong")
	}
	if err := e.Download(ctx, onHost(got), device, onDevice); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return errors.New("the download is wrong")
	}
	return nil
}

func TestRoundTrips(t *testing.T) {
	onBothPaths(t, func(t *testing.T, e *Engine) {
		for _, size := range []int{1, 1000, 1001, 1002, 2002, 4000, 300_007, 1 << 20} {
			must(t, roundTrip(t.Context(), e, allocate(t, e.device, onDevice, size), size))
		}
		e.settings.Store(&defaults)
		must(t, roundTrip(t.Context(), e, allocate(t, e.device, onDevice, 33<<20+5), 1))
		oneSlot := defaults
		oneSlot.slots = 1
		e.settings.Store(&oneSlot)
		must(t, roundTrip(t.Context(), e, allocate(t, e.device, onDevice, 3*slotBytes+5), 2))
	})
}

func TestStridedOnBothSides(t *testing.T) {
	const rows, columns = 150, 70
	onBothPaths(t, func(t *testing.T, e *Engine) {
		memory := noise(1, rows*columns*4)
		fortran := layout.Host{
			Data:    unsafe.Pointer(&memory[0]),
			Strided: layout.Strided{Shape: []int{rows, columns}, Strides: []int{4, 4 * rows}, ItemSize: 4},
			Swapped: []layout.Field{{Offset: 0, Size: 4}},
		}
		whole := allocate(t, e.device, onDevice, rows*800)
		region := layout.Device{Address: whole.Address + 12, Strided: layout.Strided{Shape: fortran.Shape, Strides: []int{800, 8}, ItemSize: 4}}
		want := bytes.Clone(contents(whole))
		for i := range rows * columns * 4 {
			row, column, b := i/4/columns, i/4%columns, i%4
			want[12+row*800+column*8+b] = memory[(column*rows+row)*4+3-b]
		}
		must(t, e.Upload(t.Context(), region, onDevice, fortran))
		if !bytes.Equal(contents(whole), want) {
			t.Fatal("the upload is wrong")
		}
		original := bytes.Clone(memory)
		clear(memory)
		must(t, e.Download(t.Context(), fortran, region, onDevice))
		if !bytes.Equal(memory, original) {
			t.Fatal("the download is wrong")
		}
	})
}

func TestDownloadIntoFreshPages(t *testing.T) {
	onBothPaths(t, func(t *testing.T, e *Engine) {
		const size = 2*slotBytes + 1<<20 + 3
		if r, staged := e.device.(*remote); staged {
			r.pinnedLimit = slotBytes // so that pieces straddle the ring's end
		}
		device, memory := allocate(t, e.device, onDevice, size), mapFresh(t, size+32)
		defer unix.Munmap(memory)
		copy(contents(device), noise(2, size))
		must(t, e.Download(t.Context(), onHost(memory[16:][:size]), device, onDevice))
		margin := make([]byte, 16)
		if !bytes.Equal(memory, bytes.Join([][]byte{margin, contents(device), margin}, nil)) {
			t.Fatal("the download is wrong")
		}
	})
}

func TestPinsOnlyWhatItNeeds(t *testing.T) {
	device := newRemote(t)
	e, pinned := newEngine(t, device), allocate(t, device.Device, driver.PinnedMemory, 1<<20)
	must(t, e.Upload(t.Context(), layout.Device{Strided: flat(0)}, onDevice, onHost(nil)))
	must(t, e.Upload(t.Context(), pinned, driver.PinnedMemory, onHost(noise(3, 1<<20))))
	if device.peakPinned.Load() != 0 || !bytes.Equal(contents(pinned), noise(3, 1<<20)) {
		t.Fatal("a copy into pinned memory was staged, or is wrong")
	}
	for seed := range 3 {
		must(t, roundTrip(t.Context(), e, allocate(t, device, onDevice, 100), seed))
	}
	if got := device.peakPinned.Load(); got != slotBytes {
		t.Fatalf("small copies pinned %d bytes", got)
	}
	e.Trim()
	if got := device.pinned.Load(); got != 0 {
		t.Fatalf("%d bytes are pinned after Trim", got)
	}
}

func TestManyCallersShareBoundedMemory(t *testing.T) {
	device := newRemote(t)
	e := newEngine(t, device)
	// Every slot stalls until all are taken.
	semaphore, err := device.NewHostSemaphore()
	must(t, err)
	device.beforeCopy = func(s driver.Stream) error { return s.WaitHostSemaphore(semaphore) }
	var callers sync.WaitGroup
	for seed := range 2 * maxSlots {
		memory := allocate(t, device, onDevice, 100_000)
		callers.Go(func() {
			if err := roundTrip(t.Context(), e, memory, seed); err != nil {
				t.Error(err)
			}
			e.Trim()
		})
	}
	for device.pinned.Load() < MaxPinnedBytes {
		runtime.Gosched()
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := roundTrip(cancelled, e, allocate(t, device, onDevice, 8), 0); err != context.Canceled {
		t.Errorf("a cancelled wait for a slot gave %v", err)
	}
	semaphore.Signal()
	callers.Wait()
	if peak := device.peakPinned.Load(); peak != MaxPinnedBytes {
		t.Fatalf("%d bytes were pinned at once", peak)
	}
}

func TestADownloadPassesAStalledUpload(t *testing.T) {
	device := newRemote(t)
	e := newEngine(t, device)
	stalled, release := make(chan struct{}), make(chan struct{})
	var copies atomic.Int32
	device.beforeCopy = func(driver.Stream) error {
		if copies.Add(1) == 1 {
			close(stalled)
			<-release
		}
		return nil
	}
	first, done := allocate(t, device, onDevice, 1<<20), make(chan error)
	go func() { done <- roundTrip(t.Context(), e, first, 1) }()
	<-stalled
	must(t, roundTrip(t.Context(), e, allocate(t, device, onDevice, 1<<20), 2))
	close(release)
	must(t, <-done)
}

func TestAnUploadSaysWhenItsSourceIsRead(t *testing.T) {
	e := New(newRemote(t))
	e.cores = func() int { return maxThreads }
	t.Cleanup(e.Trim)
	size := 2 * defaults.slots * slotBytes // more than the ring
	device, want := allocate(t, e.device, onDevice, size), noise(1, size)
	array, calls := bytes.Clone(want), 0
	must(t, e.Upload(WhenRead(t.Context(), func() { calls++; clear(array) }), device, onDevice, onHost(array)))
	if right := bytes.Equal(contents(device), want); calls != 1 || !right {
		t.Errorf("after %d calls, the right bytes arrived: %v", calls, right)
	}
	if left := e.sharing.Load(); left != 0 {
		t.Errorf("%d transfers still share the cores", left)
	}
}

func TestAnInterruptedCopyStopsAndLeavesTheArrayAlone(t *testing.T) {
	const size = 1 << 20
	refused := fault.New(fault.Device, "refused")
	for _, want := range []error{context.Canceled, refused} {
		for _, upload := range []bool{true, false} {
			device := newRemote(t)
			e, memory, array := newEngine(t, device), allocate(t, device, onDevice, size), mapFresh(t, size)
			ctx, cancel := context.WithCancel(t.Context())
			var copies atomic.Int32
			device.beforeCopy = func(driver.Stream) error {
				if copies.Add(1) < 5 {
					return nil
				} else if want == refused {
					return refused
				}
				cancel()
				return nil
			}
			err := e.run(ctx, &transfer{host: onHost(array), device: memory, upload: upload}, onDevice, e.settings.Load())
			cancel()
			must(t, unix.Munmap(array)) // a straggler would fault
			idle := e.slots.spare() == maxSlots
			if err != want || !idle || copies.Load() > 5+maxWatched {
				t.Fatalf("got %v after %d copies (slots idle: %v), want %v", err, copies.Load(), idle, want)
			}
			device.beforeCopy = nil
			must(t, roundTrip(t.Context(), e, memory, 1))
		}
	}
}

func TestATruncatedFileIsAnError(t *testing.T) {
	const size = 1 << 20
	onBothPaths(t, func(t *testing.T, e *Engine) {
		file, err := os.Create(filepath.Join(t.TempDir(), "array"))
		must(t, err)
		defer file.Close()
		must(t, file.Truncate(size/2))
		array, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		defer unix.Munmap(array)
		device := allocate(t, e.device, onDevice, size)
		for _, err := range []error{
			e.Upload(t.Context(), device, onDevice, onHost(array)),
			e.Download(t.Context(), onHost(array), device, onDevice),
		} {
			if !errors.Is(err, fault.Runtime) {
				t.Errorf("got %v", err)
			}
		}
		must(t, roundTrip(t.Context(), e, device, 1))
	})
}

func TestScarcePinnedMemory(t *testing.T) {
	device := newRemote(t)
	e, memory := newEngine(t, device), allocate(t, device, onDevice, 1<<20)
	device.pinnedLimit = 0
	if err := roundTrip(t.Context(), e, memory, 1); !errors.Is(err, fault.OutOfMemory) {
		t.Fatalf("with no pinned memory, got %v", err)
	}
	device.pinnedLimit = slotBytes // less than the ring that it wants
	must(t, roundTrip(t.Context(), e, allocate(t, device, onDevice, slotBytes+halfSlotBytes), 1))
}

func TestWorkersFollowTheCoresAndOtherTransfers(t *testing.T) {
	e, array := New(newRemote(t)), make([]byte, 64<<20)
	for _, c := range []struct{ cores, size, transfers, helpers int }{
		{16, 4 << 10, 1, 0},
		{1, len(array), 1, 0},
		{2, len(array), 1, 1},
		{2, len(array), 2, 0},
		{16, len(array), 1, defaults.threads - 1},
		{16, len(array), 2, 7},
		{128, len(array), 4, 3},
	} {
		e.cores = func() int { return c.cores }
		e.sharing.Store(int32(c.transfers))
		upload := &transfer{engine: e, settings: &defaults, host: onHost(array[:c.size]), size: c.size, upload: true}
		upload.plan(false)
		if got := int(upload.helperShare()); got != c.helpers {
			t.Errorf("%+v: got %d helpers", c, got)
		}
	}
}

func TestOnlyLargeUploadsWithManyThreadsFillTheRingThroughTheCache(t *testing.T) {
	e := newEngine(t, newRemote(t))
	base := *e.settings.Load()
	for _, c := range []struct {
		size, threads int
		setting, want bool
	}{
		{base.cachedFrom, cachedThreads, true, true},
		{base.cachedFrom, cachedThreads, false, false},
		{base.cachedFrom - 1, cachedThreads, true, false},
		{base.cachedFrom, cachedThreads - 1, true, false},
	} {
		s, array := base, noise(c.threads, c.size)
		s.cachedRing, s.threads = c.setting, c.threads
		upload := &transfer{host: onHost(array), device: allocate(t, e.device, onDevice, c.size), upload: true}
		must(t, e.run(t.Context(), upload, onDevice, &s))
		if !bytes.Equal(contents(upload.device), array) {
			t.Fatalf("%+v: the upload is wrong", c)
		}
		if tail := c.size - s.uncachedTail; upload.uncachedAt(tail-1) == c.want || !upload.uncachedAt(tail) {
			t.Errorf("%+v: the upload took the other way, or its tail went through the cache", c)
		}
	}
}

func TestALargeUploadThatAnotherFollowsLeavesOneCoreAndStaysInTheCache(t *testing.T) {
	e := newEngine(t, newRemote(t))
	s := *e.settings.Load()
	s.threads, s.pipelinedFrom = cachedThreads, 2*halfSlotBytes
	for size, want := range map[int]bool{s.pipelinedFrom: true, s.pipelinedFrom - 1: false} {
		array := noise(1, size)
		upload := &transfer{host: onHost(array), device: allocate(t, e.device, onDevice, size), upload: true}
		must(t, e.run(WhenRead(t.Context(), func() {}), upload, onDevice, &s))
		if !bytes.Equal(contents(upload.device), array) {
			t.Fatalf("the upload of %d bytes is wrong", size)
		}
		if (upload.threads == maxThreads-1) != want || upload.uncachedAt(size-1) == want {
			t.Errorf("%d bytes took %d threads, and their end bypassed the cache: %v", size, upload.threads, upload.uncachedAt(size-1))
		}
	}
}

func TestTuneAppliesTheRowItChooses(t *testing.T) {
	e := newEngine(t, newRemote(t))
	e.cores = func() int { return 2 }
	before := e.settings.Load()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := e.Tune(cancelled); err != context.Canceled || e.settings.Load() != before {
		t.Fatalf("a cancelled Tune gave %v, or changed the settings", err)
	}
	rates, err := e.Tune(t.Context())
	must(t, err)
	chosen, applied := 0, e.settings.Load()
	for _, r := range rates {
		if r.Upload <= 0 || r.Download <= 0 || r.Chosen != (r.ChunkBytes == applied.maxChunk && r.Threads == applied.threads) {
			t.Errorf("row %+v, with settings %+v", r, applied)
		}
		if r.Chosen {
			chosen++
		}
	}
	if chosen != 1 {
		t.Fatalf("%d rows are chosen", chosen)
	}
}

func TestChooseSparesCoresThatAddLittle(t *testing.T) {
	rates := []Rate{{1, 4, 30, 30, false}, {1, 8, 49, 49, false}, {2, 8, 50, 49, false}, {1, 16, 50, 50, false}, {2, 16, 90, 20, false}}
	if got := choose(rates); got != 2 {
		t.Fatalf("chose %+v", rates[got])
	}
}
