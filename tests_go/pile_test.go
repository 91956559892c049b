package conformance

import (
	"context"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

const (
	batchBytes = 4 << 20
	pileBytes  = 32 << 20
)

// A producer makes batches on one stream, and has each of the others add up a part of them.
type producer struct {
	*fixture
	kind      xr.MemoryKind
	home      *xr.Stream // that batches are allocated for
	consumers []*xr.Stream
	sums      []*xr.Buffer
	made      int32
	before    int64
}

func (f *fixture) newProducer(kind xr.MemoryKind, consumers int) *producer {
	f.byDefault()
	p := &producer{fixture: f, kind: kind, home: f.stream}
	for range consumers {
		p.consumers, p.sums = append(p.consumers, f.newStream()), append(p.sums, f.ints(0))
	}
	f.run(f.stream, "add", p.sums[0], p.sums[0], p.sums[0])
	check(f.device.Synchronize(f.ctx))
	check(f.device.Memory().EmptyCache(f.ctx))
	p.before = f.device.Memory().Stats(kind).Reserved
	return p
}

func (p *producer) produce(ctx context.Context) error {
	batch, err := p.home.Allocate(ctx, xr.BufferSpec{Shape: []int{batchBytes / 4}, DType: xr.Int32, Kind: p.kind})
	if err != nil {
		return err
	}
	defer batch.Free()
	p.made++
	for i, consumer := range p.consumers {
		part := p.part(batch, i, i+1)
		p.run(p.stream, "store", part, p.made)
		p.run(consumer, "add", part, p.sums[i], p.sums[i])
	}
	return nil
}

func (p *producer) produceMany(count int) {
	for range count {
		check(p.produce(p.ctx))
	}
}

func (p *producer) gained() int64 { return p.device.Memory().Stats(p.kind).Reserved - p.before }

func (p *producer) wantBounded() {
	p.Helper()
	if gained := p.gained(); gained > 2*pileBytes {
		p.Errorf("%d batches reserved %d MiB", p.made, gained>>20)
	}
}

func (p *producer) wantSums() {
	p.Helper()
	for _, sum := range p.sums {
		p.wantInts(sum, p.made*(p.made+1)/2)
	}
}

func TestAProducerThatRunsAheadWaitsOnTheDevice(t *testing.T) {
	for name, consumers := range map[string]int{"two streams": 1, "three streams": 2} {
		t.Run(name, func(t *testing.T) {
			onEachDevice(t, func(f *fixture) {
				hold, release := f.hold("hold")
				p := f.newProducer(xr.DeviceMemory, consumers)
				hold(p.consumers[consumers-1])
				p.produceMany(100)
				p.wantBounded()
				f.wantBlocked(f.stream.Synchronize)
				release()
				p.wantSums()
			})
		})
	}
}

func TestAProducerDoesNotWaitBelowTheBound(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		hold, release := f.hold("hold")
		p := f.newProducer(xr.DeviceMemory, 1)
		hold(p.consumers[0])
		p.produceMany(pileBytes / batchBytes)
		check(f.stream.Synchronize(f.ctx))
		release()
		p.wantSums()
	})
}

func TestAProducerWaitsOnlyForItsOldestBatch(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		holdFirst, releaseFirst := f.hold("hold")
		holdLater, releaseLater := f.hold("hold")
		p := f.newProducer(xr.DeviceMemory, 1)
		holdFirst(p.consumers[0])
		p.produceMany(30)
		holdLater(p.consumers[0])
		p.produceMany(pileBytes / batchBytes)
		releaseFirst()
		check(f.stream.Synchronize(f.ctx))
		f.wantBlocked(p.consumers[0].Synchronize)
		releaseLater()
		p.wantSums()
	})
}

func TestOneLargeBatchIsNoPile(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		hold, release := f.hold("hold")
		defer release()
		p, spec := f.newProducer(xr.DeviceMemory, 1), xr.BufferSpec{Shape: []int{pileBytes / 4}, DType: xr.Int32}
		hold(p.consumers[0])
		batch := []*xr.Buffer{f.own(f.stream.Allocate(f.ctx, spec)), f.own(f.stream.Allocate(f.ctx, spec))}
		for _, b := range batch {
			f.run(p.consumers[0], "store", b, 1)
			b.Free()
		}
		f.run(f.stream, "store", f.own(f.stream.Allocate(f.ctx, spec)), 1)
		check(f.stream.Synchronize(f.ctx))
	})
}

func TestTheHostWaitsForAPileThatNoStreamShould(t *testing.T) {
	for _, name := range []string{"pinned", "allocated on the consumer"} {
		t.Run(name, func(t *testing.T) {
			onEachDevice(t, func(f *fixture) {
				hold, release := f.hold("hold")
				var p *producer
				if name == "pinned" {
					p = f.newProducer(xr.PinnedMemory, 1)
					hold(p.consumers[0])
				} else {
					p = f.newProducer(xr.DeviceMemory, 1)
					p.home = p.consumers[0]
					hold(f.stream)
				}
				p.produceMany(pileBytes / batchBytes)
				f.wantBlocked(p.produce)
				release()
				p.produceMany(50)
				p.wantBounded()
				p.wantSums()
			})
		})
	}
}

func TestAPileGrowsWhereAWaitMightNeverEnd(t *testing.T) {
	for _, name := range []string{"gate", "polling kernel"} {
		t.Run(name, func(t *testing.T) {
			onEachDevice(t, func(f *fixture) {
				hold, release := f.hold("poll")
				p := f.newProducer(xr.DeviceMemory, 1)
				if name == "gate" {
					release = f.stall(p.consumers[0]).Open
				} else {
					hold(p.consumers[0])
				}
				p.produceMany(20)
				check(f.stream.Synchronize(f.ctx))
				release()
				p.wantSums()
			})
		})
	}
}
