package queue_test

import (
	"bytes"
	"errors"
	"maps"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// staged is too large for an inline write, and takes several chunks.
const staged = 600 << 10

// Each operation sets up, makes one attempt, and checks that its effect happened exactly once.
var operations = merged(orderOperations, memoryOperations, copyOperations, graphOperations, patternOperations)

func merged(groups ...map[string]func(*trial)) map[string]func(*trial) {
	all := map[string]func(*trial){}
	for _, group := range groups {
		maps.Copy(all, group)
	}
	return all
}

func second[T any](_ T, err error) error { return err }

// orderedCopy checks that once order has succeeded, another stream follows the trial's.
func orderedCopy(r *trial, other *Stream, order func() error) {
	x, y := r.filled(1, 1), r.filledOn(other, DeviceMemory, 1, 0)
	r.expect(x, 1)
	r.expect(y, 0)
	gate := r.stall()
	r.check(r.stream.Fill(x, []byte{2}))
	r.attempt(order)
	r.check(other.Copy(y, x))
	gate.Open()
	r.expect(y, 2)
}

// foreignStream returns a stream of a device that the trial's can reach only through the host.
func foreignStream(r *trial) *Stream {
	d, err := OpenDevice("cpu")
	r.check(err)
	s, err := d.NewStream(StreamConfig{NonBlocking: true})
	r.check(err)
	r.atEnd(s.Release)
	return s
}

var orderOperations = map[string]func(*trial){
	"NewStream": func(r *trial) {
		r.attempt(func() error {
			s, err := r.device.NewStream(StreamConfig{})
			if err == nil {
				r.atEnd(s.Release)
			}
			return err
		})
	},
	"Stream.Query": func(r *trial) {
		r.filled(1, 1)
		r.attempt(func() error { return second(r.stream.Query()) })
	},
	"Stream.Synchronize": func(r *trial) {
		r.filled(1, 1)
		r.attempt(func() error { return r.stream.Synchronize(r.ctx) })
	},
	"Device.Synchronize": func(r *trial) {
		r.filled(1, 1)
		r.filledOn(r.device.DefaultStream(), DeviceMemory, 1, 1)
		r.attempt(func() error { return r.device.Synchronize(r.ctx) })
	},
	"Record and WaitEvent": func(r *trial) {
		other, event := r.newStream(), r.newEvent(false)
		orderedCopy(r, other, func() error {
			if err := r.stream.Record(event); err != nil {
				return err
			}
			return other.WaitEvent(event)
		})
	},
	"WaitStream": func(r *trial) {
		other := r.newStream()
		orderedCopy(r, other, func() error { return other.WaitStream(r.stream) })
	},
	"WaitStream across backends": func(r *trial) {
		other := foreignStream(r)
		x, y := r.filledOn(other, DeviceMemory, 1, 1), r.filled(1, 0)
		gate := NewGate()
		r.atEnd(gate.Open)
		r.check(other.WaitGate(gate), other.Fill(x, []byte{2}))
		r.attempt(func() error { return r.stream.WaitStream(other) })
		r.check(r.stream.Copy(y, x))
		gate.Open()
		r.expect(y, 2)
	},
	"WaitGate": func(r *trial) {
		r.filled(1, 1)
		gate := NewGate()
		defer gate.Open()
		r.attempt(func() error { return r.stream.WaitGate(gate) })
		if idle, err := r.stream.Query(); idle || err != nil {
			r.fail("the stream is not held: %v", err)
		}
	},
	"Event.Query and Synchronize": func(r *trial) {
		event := r.newEvent(false)
		gate := r.stall()
		r.check(r.stream.Record(event))
		r.attempt(func() error {
			_, err := event.Query()
			if gate.Open(); err != nil {
				return err
			}
			return event.Synchronize(r.ctx)
		})
	},
	"ElapsedTime": func(r *trial) {
		start, end := r.newEvent(true), r.newEvent(true)
		r.check(r.stream.Record(start), r.stream.Record(end))
		r.attempt(func() error { return second(start.ElapsedTime(r.ctx, end)) })
	},
	"Compile": func(r *trial) {
		r.attempt(func() error {
			m, err := r.device.Compile(r.ctx, addSource)
			if err == nil {
				r.atEnd(m.Close)
			}
			return err
		})
	},
	"Launch on a further device": func(r *trial) {
		m, err := foreignStream(r).Device().Compile(r.ctx, addSource)
		r.check(err)
		r.atEnd(m.Close)
		x := r.filled(1, 1)
		r.attempt(func() error {
			return r.stream.Launch(succeed(m.Kernel("add")), LaunchConfig{Grid: Dim(1), Block: Dim(1)}, x, 2)
		})
		r.expect(x, 3)
	},
	"Launch on new memory of another stream": func(r *trial) {
		add := r.add()
		x, err := r.newStream().Allocate(r.ctx, BufferSpec{Shape: []int{1}, DType: Uint8, Zero: true})
		r.check(err)
		r.atEnd(x.Free)
		r.attempt(func() error { return add(x, 2) })
		r.expect(x, 2)
	},
	"Launch at a checkpoint": func(r *trial) {
		add, x := r.add(), r.filled(1, 0)
		for range queue.SlotsPerCheckpoint - 2 {
			r.check(add(x, 0))
		}
		r.attempt(func() error { return add(x, 2) })
		r.expect(x, 2)
	},
	"WaitForRoom": func(r *trial) {
		x, gate := r.filled(1, 0), r.stall()
		for !r.stream.Full() {
			r.check(r.stream.Fill(x, []byte{1}))
		}
		gate.Open()
		r.attempt(func() error { return r.stream.WaitForRoom(r.ctx) })
	},
}

func allocating(kind MemoryKind, size int) func(*trial) {
	return func(r *trial) {
		r.filledOn(r.newStream(), kind, 1<<10, 1).Free()
		var b *Buffer
		r.attempt(func() (err error) {
			b, err = r.stream.Allocate(r.ctx, BufferSpec{Shape: []int{size}, DType: Uint8, Kind: kind, Zero: true})
			return err
		})
		r.atEnd(b.Free)
		tail, err := b.Window(size-64, []int{64}, Uint8)
		r.check(err)
		r.expect(tail, 0)
	}
}

var memoryOperations = map[string]func(*trial){
	"Allocate device":  allocating(DeviceMemory, 3<<20),
	"Allocate pinned":  allocating(PinnedMemory, 3<<20),
	"Allocate managed": allocating(ManagedMemory, 3<<20),
	"Allocate under a limit": func(r *trial) {
		r.check(r.device.Memory().SetLimit(5 << 20))
		r.filledOn(r.newStream(), ManagedMemory, 3<<20, 1).Free()
		allocating(DeviceMemory, 4<<20)(r)
	},
	"FreeMemory": func(r *trial) { r.attempt(func() error { return second(r.device.FreeMemory()) }) },
	"EmptyCache": func(r *trial) {
		x := r.filled(1, 1)
		r.expect(x, 1) // which leaves staging memory
		x.Free()
		r.filledOn(r.stream, PinnedMemory, 1, 1).Free()
		r.attempt(func() error { return r.device.Memory().EmptyCache(r.ctx) })
	},
	"TrimCache": func(r *trial) {
		r.filled(1, 1).Free()
		r.attempt(func() error { return r.device.Memory().TrimCache(r.ctx, 0) })
	},
	"Fill": func(r *trial) {
		x := r.filled(64, 1)
		r.attempt(func() error { return r.stream.Fill(x, []byte{2}) })
		r.expect(x, 2)
	},
	"Prefetch": func(r *trial) {
		x := r.filledOn(r.stream, ManagedMemory, 64, 1)
		r.attempt(func() error { return r.stream.Prefetch(x, true) })
		r.expect(x, 1)
	},
	"HostView": func(r *trial) {
		x := r.filledOn(r.stream, PinnedMemory, 64, 1)
		var view *HostView
		r.attempt(func() (err error) { view, err = x.HostView(r.ctx); return err })
		defer view.Close()
		r.expectBytes(view.Bytes(), 1)
	},
}

func uploading(size int) func(*trial) {
	return func(r *trial) {
		r.filled(1, 1)
		var b *Buffer
		r.attempt(func() (err error) { b, err = r.stream.ToDevice(r.ctx, Host(bytes.Repeat([]byte{2}, size))); return err })
		r.atEnd(b.Free)
		r.expect(b, 2)
	}
}

// copyingAcross copies in the background, where only the wait that follows can report a failure.
func copyingAcross(inward bool) func(*trial) {
	return func(r *trial) {
		other := foreignStream(r)
		dst, src := r.filled(staged, 1), r.filledOn(other, DeviceMemory, staged, 1)
		writer := other
		if !inward {
			dst, src, writer = src, dst, r.stream
		}
		r.check(writer.Fill(src, []byte{2}), other.Synchronize(r.ctx))
		queued := false
		r.plan.Lasting = false // that breaks the device, as TestALastingFailureInTheBackground shows
		r.attempt(func() error {
			if !queued {
				if err := r.stream.Copy(dst, src); err != nil {
					return err
				}
				queued = true
			}
			return r.stream.Synchronize(r.ctx)
		})
		r.expect(dst, 2)
	}
}

var copyOperations = map[string]func(*trial){
	"ToDevice inline":           uploading(64),
	"ToDevice staged":           uploading(staged),
	"Copy from another backend": copyingAcross(true),
	"Copy to another backend":   copyingAcross(false),
	"CopyFromHost": func(r *trial) {
		x := r.filled(staged, 1)
		r.attempt(func() error { return r.stream.CopyFromHost(r.ctx, x, nil, Host(bytes.Repeat([]byte{2}, staged))) })
		r.expect(x, 2)
	},
	"CopyToHost": func(r *trial) {
		x, got := r.filled(staged, 2), make([]byte, staged)
		r.attempt(func() error { return r.stream.CopyToHost(r.ctx, Host(got), x, nil) })
		r.expectBytes(got, 2)
	},
	"Read": func(r *trial) {
		x, got := r.filled(staged, 2), make([]byte, staged)
		r.attempt(func() error { return x.Read(r.ctx, Host(got)) })
		r.expectBytes(got, 2)
	},
	"CopyRegion": func(r *trial) {
		dst, src := r.filledOn(r.stream, PinnedMemory, 32, 1), r.filled(64, 2)
		r.attempt(func() error { return r.stream.CopyRegion(dst, nil, src, []Range{{Start: 0, Stop: 64, Step: 2}}) })
		r.expect(dst, 2)
	},
}

// everyNode queues a node of each kind, which together add n to x, once.
func everyNode(r *trial, g *GraphCapture, x *Buffer, n any) func() error {
	add, clock := r.add(), r.newEvent(true)
	flag, err := r.filled(4, 1).View(Int32)
	r.check(err)
	return func() error {
		temporary, err := r.stream.Allocate(r.ctx, BufferSpec{Shape: []int{1}, DType: Uint8, Zero: true})
		if err != nil {
			return err
		}
		defer temporary.Free()
		return errors.Join(r.stream.Copy(temporary, x), g.If(flag, func() error { return add(temporary, n) }),
			r.stream.Record(clock), r.stream.Copy(x, temporary))
	}
}

var graphOperations = map[string]func(*trial){
	"NewGraphCapture": func(r *trial) {
		r.attempt(func() error {
			g, err := NewGraphCapture(nil, r.device, GraphConfig{Parallel: true})
			if err == nil {
				r.atEnd(g.Close)
			}
			return err
		})
	},
	"capture": func(r *trial) {
		g, x := r.newGraph(), r.filled(1, 1)
		work := everyNode(r, g, x, 2)
		r.attempt(func() error { return capturing(g, work) })
		r.check(g.Replay(nil))
		r.expect(x, 3)
	},
	"ReserveTemporaries": func(r *trial) {
		g := r.newGraph()
		r.check(g.Begin())
		r.filled(3<<20, 1).Free()
		r.check(r.device.Memory().EmptyCache(r.ctx))
		r.attempt(func() error { return g.ReserveTemporaries(r.ctx) })
		g.Abort()
	},
	"Replay on two streams": func(r *trial) {
		g, x, other := r.newGraph(), r.filled(1, 1), r.newStream()
		r.check(capturing(g, everyNode(r, g, x, 2)), g.Replay(nil))
		r.attempt(func() error { return g.Replay(other) })
		r.expect(x, 5)
	},
	"Replay after Replace and a new Param": func(r *trial) {
		g, x, y := r.newGraph(), r.filled(1, 1), r.filled(1, 10)
		n, err := NewParam(IntArg(2))
		r.check(err)
		r.check(capturing(g, everyNode(r, g, x, n)), g.Replay(nil), n.Set(IntArg(5)), g.Replace([]*Buffer{x}, []*Buffer{y}))
		r.attempt(func() error { return g.Replay(nil) })
		r.expect(x, 3)
		r.expect(y, 15)
	},
	"State": func(r *trial) {
		g, x := r.newGraph(), r.filled(1, 1)
		r.check(capturing(g, everyNode(r, g, x, 2)), g.Replay(nil))
		r.attempt(func() error { return second(g.State()) })
	},
}
