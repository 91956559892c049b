package queue_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/faulty"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/staging"
)

// oneQueue is a GPU at its most crowded: all its streams share one hardware queue.
type oneQueue struct {
	driver.Device
	shared driver.Stream
}

func (d oneQueue) NewStream(int, bool) (driver.Stream, error) { return d.shared, nil }

// onOneQueue runs test on such a device. busy starts what looks like a long kernel, and no gate.
func onOneQueue(t *testing.T, test func(r *trial, busy func() (end func()))) {
	raw := openRaw(t, cpu.Backend)
	shared, err := raw.NewStream(0, true)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience/3)
	defer cancel()
	r := &trial{T: t, ctx: ctx, backend: faulty.Wrap(oneQueue{raw, shared})}
	r.device = (*Device)(queue.NewDevice("one queue", 0, r.backend))
	defer r.finish()
	r.stream = r.newStream()
	test(r, func() func() {
		semaphore, err := raw.NewHostSemaphore()
		r.check(err, shared.WaitHostSemaphore(semaphore))
		r.filled(1, 0)
		end := sync.OnceFunc(semaphore.Signal)
		r.atEnd(end)
		return end
	})
}

func TestCopiesAcrossDevicesOnlyQueueAndNeedNoSecondQueue(t *testing.T) {
	onOneQueue(t, func(r *trial, busy func() func()) {
		const size = 2*(16<<20) + 1001
		other := foreignStream(r)
		want, got := make([]byte, size), make([]byte, size)
		for i := range want {
			want[i] = byte(i % 251)
		}
		src, dst, far := r.filled(size, 0), r.filled(size, 0), r.filledOn(other, DeviceMemory, 2*size, 0)
		r.check(r.stream.CopyFromHost(r.ctx, src, nil, Host(want)), other.Synchronize(r.ctx))

		end, odd := busy(), []Range{{Start: 1, Stop: 2 * size, Step: 2}}
		r.check(r.stream.CopyRegion(far, odd, src, nil), r.stream.CopyRegion(dst, nil, far, odd))
		end()
		if r.check(dst.Read(r.ctx, Host(got))); !bytes.Equal(got, want) {
			r.Error("other bytes came back")
		}
	})
}

func TestWorkBehindAnotherThreadsCopyNeedsNoSecondQueue(t *testing.T) {
	onOneQueue(t, func(r *trial, busy func() func()) {
		x, got := r.filled(staged, 1), make([]byte, staged)
		end := busy()
		copied, filled := make(chan error, 1), make(chan error, 1)
		go func() { copied <- r.stream.CopyToHost(r.ctx, Host(got), x, nil) }()
		for !queueOf(r.stream).Barred() {
			runtime.Gosched()
		}

		done := r.stream.Done()
		soon, cancel := context.WithTimeout(r.ctx, time.Millisecond)
		defer cancel()
		for _, wait := range []func(context.Context) error{r.stream.Synchronize, r.stream.WaitForRoom} {
			if err := wait(soon); !errors.Is(err, context.DeadlineExceeded) {
				r.Errorf("a wait behind the copy gave %v", err)
			}
		}
		go func() { filled <- r.stream.Fill(x, []byte{2}) }()
		if len(done) > 0 || semaphore.AnyUnsignaled() {
			r.Fatal("the stream seems done, or a semaphore holds up the queue that the copy needs")
		}
		end()
		r.check(<-copied, <-filled, <-done)
		r.expectBytes(got, 1)
		r.expect(x, 2)
	})
}

func TestWaitingForAnotherDevicesCopyNeedsNoSecondQueue(t *testing.T) {
	onOneQueue(t, func(r *trial, busy func() func()) {
		other := foreignStream(r)
		x, far := r.filled(staged, 0), r.filledOn(other, DeviceMemory, staged, 1)
		end := busy()
		r.check(other.WaitStream(r.stream), other.Copy(x, far))
		time.AfterFunc(20*time.Millisecond, end)
		r.check(r.stream.WaitStream(other), r.stream.Synchronize(r.ctx))
		r.expect(x, 1)
	})
}

func TestCallbackBehindAnotherThreadsCopyWaitsForNoLaterWork(t *testing.T) {
	for _, exported := range []bool{false, true} {
		for range 20 { // the callback's goroutine and the later work race for the stream
			onOneQueue(t, func(r *trial, busy func() func()) {
				queueOf(r.stream).SetExported(exported)
				defer queueOf(r.stream).SetExported(false) // or it would count as leaked
				x, got := r.filled(staged, 1), make([]byte, staged)
				end, copied := busy(), make(chan error, 1)
				go func() { copied <- r.stream.CopyToHost(r.ctx, Host(got), x, nil) }()
				for !r.stream.Copying() {
					runtime.Gosched()
				}
				done, gate := r.stream.Done(), NewGate()
				defer gate.Open()
				end()
				r.check(r.stream.WaitGate(gate), <-copied)
				select {
				case err := <-done:
					r.check(err)
				case <-r.ctx.Done():
					r.Fatal("the callback waits for a gate that came after it")
				}
			})
		}
	}
}

func TestCopyAcrossDevicesNeedsRoomOnlyOnce(t *testing.T) {
	onOneQueue(t, func(r *trial, busy func() func()) {
		other := foreignStream(r)
		x, far := r.filled(staged, 1), r.filledOn(other, DeviceMemory, staged, 0)
		r.check(other.Synchronize(r.ctx), r.stream.Synchronize(r.ctx))
		end, q := busy(), queueOf(r.stream)
		for q.Outstanding()+2*queue.SlotLoad+queue.SpareLoad <= uint64(inner(r.device).Slots())*queue.SlotLoad {
			r.check(r.stream.Fill(x, []byte{1}))
		}
		queued := make(chan error, 1)
		go func() { queued <- r.stream.Copy(far, x) }()
		select {
		case err := <-queued:
			r.check(err)
		case <-r.ctx.Done():
			r.Error("the copy waits, though the stream was not full")
		}
		end()
		r.check(r.stream.Synchronize(r.ctx))
		r.expect(far, 1)
	})
}

func TestADownloadPassesAnUploadThatIsUnderWayOnAnotherStream(t *testing.T) {
	runTrial(t, cpu.Backend, openRaw(t, cpu.Backend), faulty.Plan{}, func(r *trial) {
		const size = 8 << 20
		other, got := r.newStream(), make([]byte, size)
		up, down := r.filled(size, 0), r.filledOn(other, DeviceMemory, size, 2)
		paused, resume, uploaded := make(chan struct{}), make(chan struct{}), make(chan error, 1)
		ctx := staging.WhenRead(r.ctx, func() {
			close(paused)
			select {
			case <-resume:
			case <-r.ctx.Done():
			}
		})
		go func() { uploaded <- r.stream.CopyFromHost(ctx, up, nil, Host(bytes.Repeat([]byte{1}, size))) }()
		select {
		case <-paused:
		case err := <-uploaded:
			r.Fatalf("the upload ended without a ring: %v", err)
		}

		err := other.CopyToHost(r.ctx, Host(got), down, nil)
		close(resume)
		r.check(err, <-uploaded)
		r.expectBytes(got, 2)
		r.expect(up, 1)
	})
}
