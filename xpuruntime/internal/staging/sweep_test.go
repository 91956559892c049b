package staging

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

const (
	kib, mib   = 1 << 10, 1 << 20
	sweepBytes = 256 * mib
	cellTime   = 6 * time.Millisecond
)

// BenchmarkSweep prints the tables from which the default settings are chosen. Run it with
// -benchtime 1x, and again under taskset for fewer cores. Without a GPU it stages to the CPU device.
func BenchmarkSweep(b *testing.B) {
	runtime.LockOSThread() // as a call from Python is
	defer runtime.UnlockOSThread()
	s := newSweep(b)
	fmt.Printf("%s, %d cores, defaults %+v\n", s.engine.device.Info().Name, workers.Cores(), defaults)
	s.compareWithTheDriver()
	s.freshAndDuplex()
	threads := slices.DeleteFunc([]int{1, 2, 4, 6, 8, 12, 16}, func(n int) bool { return n > workers.Cores() })
	s.vary("threads", threads, 256*kib, sweepBytes, func(c *settings, n int) { c.threads = n })
	s.vary("bytesPerThread", []int{32 * kib, 64 * kib, 128 * kib, 256 * kib, 512 * kib}, 64*kib, 4*mib,
		func(c *settings, n int) { c.bytesPerThread = n })
	s.vary("minChunk", []int{64 * kib, 128 * kib, 256 * kib, 512 * kib, mib, 2 * mib}, 256*kib, 16*mib,
		func(c *settings, n int) { c.minChunk = n })
	s.vary("maxChunk", []int{mib, 2 * mib, 4 * mib}, 16*mib, sweepBytes, func(c *settings, n int) { c.maxChunk = n })
	s.vary("piece", []int{16 * kib, 32 * kib, 64 * kib, 128 * kib, 256 * kib, mib}, 256*kib, sweepBytes,
		func(c *settings, n int) { c.minPiece, c.maxPiece = n, n })
	s.vary("slots", []int{1, 2, 4, 8}, 64*mib, sweepBytes, func(c *settings, n int) { c.slots = n })
	s.vary("uncached from", []int{0, sweepBytes + 1}, 64*kib, sweepBytes,
		func(c *settings, n int) { c.uncachedRing, c.uncachedDestination, c.cachedRing = n, n, false })
	s.vary("cachedRing", []int{0, 1}, sweepBytes, sweepBytes, func(c *settings, n int) { c.cachedRing = n == 1 })
	s.vary("uncachedTail", []int{0, 16 * mib, 32 * mib, 64 * mib}, sweepBytes, sweepBytes,
		func(c *settings, n int) { c.cachedRing, c.uncachedTail = true, n })
}

type sweep struct {
	*testing.B
	engine         *Engine
	array          []byte
	device, pinned uintptr
}

func newSweep(b *testing.B) *sweep {
	var device driver.Device
	if _, err := cuda.Count(); errors.Is(err, fault.NoDevice) {
		device = newRemote(b)
	} else {
		device, err = cuda.Open(0)
		must(b, err)
	}
	s := &sweep{B: b, engine: New(device), array: newArray(b)}
	b.Cleanup(s.engine.Trim)
	s.device = allocate(b, device, onDevice, 2*sweepBytes).Address
	s.pinned = allocate(b, device, driver.PinnedMemory, sweepBytes).Address

	want := noise(1, sweepBytes)
	copy(s.array, want)
	s.copy(s.array, s.device, true, &defaults)
	clear(s.array)
	s.copy(s.array, s.device, false, &defaults)
	if !bytes.Equal(s.array, want) {
		b.Fatal("a round trip changed the bytes")
	}
	return s
}

// newArray is placed as NumPy places one: on huge pages, just past malloc's header.
func newArray(b *testing.B) []byte {
	memory := mapFresh(b, sweepBytes+16)
	b.Cleanup(func() { must(b, unix.Munmap(memory)) })
	hostmem.AdviseHugePages(memory)
	return memory[16:]
}

func (s *sweep) copy(array []byte, address uintptr, upload bool, c *settings) {
	t := &transfer{host: onHost(array), device: layout.Device{Address: address, Strided: flat(len(array))}, upload: upload}
	if err := s.engine.run(s.Context(), t, onDevice, c); err != nil {
		s.Error(err)
	}
}

// median returns the microseconds that work takes, after one run to warm up.
func median(before, work func()) float64 {
	var times []time.Duration
	for begin := time.Now(); len(times) < 4 || time.Since(begin) < cellTime; {
		if before != nil {
			before()
		}
		start := time.Now()
		work()
		times = append(times, time.Since(start))
	}
	slices.Sort(times[1:])
	return float64(times[(len(times)+1)/2]) / 1e3
}

func (s *sweep) compareWithTheDriver() {
	stream, err := s.engine.device.NewStream(0, true)
	must(s, err)
	event, err := s.engine.device.NewEvent(false)
	must(s, err)
	byDriver := func(host uintptr, size int, upload, poll bool) float64 {
		c := driver.Linear(host, s.device, int64(size))
		if upload {
			c.Dst, c.Src = c.Src, c.Dst
		}
		return median(nil, func() {
			err := stream.Copy(&c)
			for done := !poll; !done && err == nil; {
				done, err = stream.Query()
			}
			if !poll {
				err = errors.Join(err, stream.Record(event), event.Wait(s.Context()))
			}
			if err != nil {
				s.Fatal(err)
			}
		})
	}
	fmt.Println("\nmicroseconds; for upload, then download: ours, ours after idling, pageable, pinned (event), pinned (polled)")
	for size := 4 * kib; size <= sweepBytes; size *= 4 {
		fmt.Printf("%7d KiB", size/kib)
		for _, upload := range []bool{true, false} {
			ours := func() { s.copy(s.array[:size], s.device, upload, &defaults) }
			fmt.Printf(" | %7.1f %7.1f %7.1f %7.1f %7.1f",
				median(nil, ours), median(func() { time.Sleep(time.Millisecond) }, ours),
				byDriver(hostmem.Address(s.array), size, upload, true),
				byDriver(s.pinned, size, upload, false), byDriver(s.pinned, size, upload, true))
		}
		fmt.Println()
	}
}

func (s *sweep) freshAndDuplex() {
	var fresh []byte
	renew := func() {
		if fresh != nil {
			must(s, unix.Munmap(fresh))
		}
		fresh = mapFresh(s, sweepBytes+16)
	}
	faulting := median(renew, func() { faultIn(fresh) })
	intoFresh := median(renew, func() { s.copy(fresh[16:], s.device, false, &defaults) })
	must(s, unix.Munmap(fresh))

	other := newArray(s.B)
	duplex := median(nil, func() {
		done := make(chan struct{})
		go func() {
			s.copy(other, s.device+sweepBytes, false, &defaults)
			close(done)
		}()
		s.copy(s.array, s.device, true, &defaults)
		<-done
	})
	fmt.Printf("\nGB/s: into a new array %.1f (its page faults alone %.1f), both directions together %.1f\n",
		sweepBytes/intoFresh/1e3, sweepBytes/faulting/1e3, 2*sweepBytes/duplex/1e3)
}

func faultIn(memory []byte) {
	hostmem.AdviseHugePages(memory)
	workers.Each(len(memory)/halfSlotBytes, workers.Cores(), func(i int) { hostmem.Populate(memory[i*halfSlotBytes:][:halfSlotBytes]) })
}

// rate returns GB/s.
func (s *sweep) rate(size int, upload bool, c *settings) float64 {
	return float64(size) / median(nil, func() { s.copy(s.array[:size], s.device, upload, c) }) / 1e3
}

// vary prints the rates with one setting changed, for sizes from smallest to largest.
func (s *sweep) vary(name string, values []int, smallest, largest int, set func(*settings, int)) {
	if workers.Cores() < 4 {
		largest = min(largest, 64*mib) // more would only take longer
	}
	fmt.Printf("\nGB/s upload/download by %s %v\n", name, values)
	for size := smallest; size <= largest; size *= 4 {
		fmt.Printf("%7d KiB", size/kib)
		for _, value := range values {
			c := defaults
			set(&c, value)
			fmt.Printf("  %4.1f/%-4.1f", s.rate(size, true, &c), s.rate(size, false, &c))
		}
		fmt.Println()
	}
}
