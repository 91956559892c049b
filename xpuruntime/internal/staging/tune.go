package staging

import (
	"context"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

const (
	// A trial grows with the cores: enough to outgrow the cache and keep every worker busy.
	trialBytesPerCore = 32 << 20
	maxTrialBytes     = 256 << 20
	trialRounds       = 3
	// tuningTime is when Tune starts no further round.
	tuningTime = time.Second
	// A setting with more threads must be faster by this factor to be worth its cores.
	worthMoreThreads = 1.02
)

// Rate is the measured speed of one setting.
type Rate struct {
	ChunkBytes, Threads int
	Upload, Download    float64 // GB/s
	Chosen              bool
}

// roundTrip is the rate of an upload and a download of equal size.
func (r Rate) roundTrip() float64 { return 2 / (1/r.Upload + 1/r.Download) }

// Tune measures both ways to fill the ring, then chunk sizes and thread counts, and applies the best.
// It changes nothing if it fails. It frees device memory at the end, so it may block like Memory.Free.
func (e *Engine) Tune(ctx context.Context) ([]Rate, error) {
	available, err := e.device.Available()
	if err != nil {
		return nil, err
	}
	cores := min(e.cores(), maxThreads)
	size := max(halfSlotBytes, min(cores*trialBytesPerCore, maxTrialBytes, int(available/4)))
	b, err := newTrial(e, size)
	if err != nil {
		return nil, err
	}
	defer b.close()

	rates := candidates(cores)
	// The first transfer pins the slots and faults the pages in.
	if err := b.improve(ctx, new(rates[len(rates)-1])); err != nil {
		return nil, err
	}
	if b.base.cachedRing, err = b.cacheHelps(ctx); err != nil {
		return nil, err
	}
	for round, start := 0, time.Now(); round < trialRounds && time.Since(start) < tuningTime; round++ {
		for i := range rates {
			if err := b.improve(ctx, &rates[i]); err != nil {
				return nil, err
			}
		}
	}
	best := &rates[choose(rates)]
	best.Chosen = true
	e.settings.Store(b.settings(best))
	return rates, nil
}

// cacheHelps reports whether uploads are faster with cachedRing. The best of the other settings
// depends on that.
func (b *trial) cacheHelps(ctx context.Context) (bool, error) {
	best, s := map[bool]float64{}, defaults
	for i := range 2 * trialRounds {
		s.cachedRing = i%2 == 0
		rate, err := b.measure(ctx, &s, true)
		if err != nil {
			return false, err
		}
		best[s.cachedRing] = max(best[s.cachedRing], rate)
	}
	return best[true] > best[false], nil
}

// candidates lists the settings to try, fewest threads first.
func candidates(cores int) []Rate {
	var rates []Rate
	for _, threads := range slices.Compact([]int{(cores + 3) / 4, (cores + 1) / 2, (3*cores + 3) / 4, cores}) {
		for _, chunk := range []int{halfSlotBytes / 4, halfSlotBytes / 2, halfSlotBytes} {
			rates = append(rates, Rate{ChunkBytes: chunk, Threads: threads})
		}
	}
	return rates
}

func choose(rates []Rate) (best int) {
	for i, r := range rates {
		bar := rates[best].roundTrip()
		if r.Threads > rates[best].Threads {
			bar *= worthMoreThreads
		}
		if r.roundTrip() > bar {
			best = i
		}
	}
	return best
}

func (b *trial) settings(r *Rate) *settings {
	s := b.base
	s.maxChunk, s.threads = r.ChunkBytes, r.Threads
	return &s
}

// trial is a pair of arrays to time transfers between.
type trial struct {
	engine *Engine
	base   settings // what a Rate does not set
	memory []byte   // mapped, so that it goes back at once and not when the collector next runs
	host   layout.Host
	device layout.Device
}

func newTrial(e *Engine, size int) (*trial, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fault.New(fault.OutOfMemory, "the host cannot provide %d bytes to measure with: %v", size, err)
	}
	address, err := e.device.Allocate(driver.DeviceMemory, int64(size))
	if err != nil {
		_ = unix.Munmap(memory)
		return nil, err
	}
	hostmem.AdviseHugePages(memory)
	shape := layout.Strided{Shape: []int{size}, Strides: []int{1}, ItemSize: 1}
	return &trial{
		engine: e,
		base:   defaults,
		memory: memory,
		host:   layout.Host{Data: unsafe.Pointer(&memory[0]), Strided: shape},
		device: layout.Device{Address: address, Strided: shape},
	}, nil
}

// improve measures r's setting once more, and keeps the best rates seen.
func (b *trial) improve(ctx context.Context, r *Rate) error {
	download, err := b.measure(ctx, b.settings(r), false)
	if err != nil {
		return err
	}
	upload, err := b.measure(ctx, b.settings(r), true)
	r.Upload, r.Download = max(r.Upload, upload), max(r.Download, download)
	return err
}

// measure returns GB/s.
func (b *trial) measure(ctx context.Context, s *settings, upload bool) (float64, error) {
	start := time.Now()
	err := b.engine.run(ctx, &transfer{host: b.host, device: b.device, upload: upload}, driver.DeviceMemory, s)
	return float64(b.host.Bytes()) / float64(time.Since(start)), err
}

func (b *trial) close() {
	_ = unix.Munmap(b.memory)
	_ = b.engine.device.Free(driver.DeviceMemory, b.device.Address, int64(len(b.memory)))
}
