package xpuruntime

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

const maxChannelSlots = 1 << 16

var (
	errChannelClosed    = fault.New(ErrClosed, "the channel is closed; make a new one")
	errChannelInCapture = fault.New(ErrCapture, "a channel's slots change hands on the host, which a graph "+
		"cannot repeat; take the slot first, and replay a graph while you hold it")
)

// Role is the end of a [Channel] that a turn is taken at. For bindings.
type Role int

// The two ends of a channel.
const (
	Producing Role = iota
	Consuming
)

// Channel passes a ring of buffers from producers to consumers, in the order they were filled.
// The host waits only for a slot to change hands. The device does the rest: a stream that takes a
// slot follows all the work that was queued on it before. A view that is kept beyond its turn is closed
// when the slot is refilled, unless a graph or another process has the slot.
type Channel struct {
	device *Device
	spec   BufferSpec
	slots  []*slot

	mu        lock.Mutex[lock.Pattern] // guards the fields below and those of the turns
	ready     [2][]*slot               // by role: the empty slots, and the filled ones
	waiters   [2]list.List             // by role: the turns that wait
	producing int                      // slots that producers hold
	closed    bool
}

type slot struct {
	buffer *Buffer
	passed Event // after its last holder's work, other libraries' included
}

// NewChannel returns a channel of buffers that are allocated as by [Stream.Allocate].
func (s *Stream) NewChannel(ctx context.Context, spec BufferSpec, slots int) (*Channel, error) {
	const op = "create channel"
	if slots < 1 || slots > maxChannelSlots {
		return nil, fault.During(op, fault.New(ErrValue, "%d slots were asked for; give 1 to %d", slots, maxChannelSlots))
	}
	if s.IsCapturing() {
		return nil, fault.During(op, errChannelInCapture)
	}
	c := &Channel{device: s.Device(), spec: spec}
	c.spec.Shape = slices.Clone(spec.Shape)
	for range slots {
		b, err := s.Allocate(ctx, spec)
		if err != nil {
			c.Release()
			return nil, fault.During(op, err)
		}
		c.slots = append(c.slots, &slot{buffer: b, passed: s.Device().blankEvent()})
	}
	c.ready[Producing] = slices.Clone(c.slots)
	return c, nil
}

// Produce waits for an empty slot, and calls fill to queue work on s that fills it. If fill fails,
// the slot stays empty. After Close it returns [ErrClosed].
func (c *Channel) Produce(ctx context.Context, s *Stream, fill func(*Buffer) error) error {
	return c.takeTurn(ctx, Producing, s, fill)
}

// Consume waits for the oldest filled slot, and calls read to queue work on s that uses it. Once
// the channel is closed and drained it returns [ErrClosed].
func (c *Channel) Consume(ctx context.Context, s *Stream, read func(*Buffer) error) error {
	return c.takeTurn(ctx, Consuming, s, read)
}

func (c *Channel) takeTurn(ctx context.Context, role Role, s *Stream, use func(*Buffer) error) error {
	if use == nil {
		return fault.During(role.op(), fault.Nil("function"))
	}
	turn, err := c.Request(role, s)
	if err != nil {
		return err
	}
	defer turn.Abort()
	b, err := turn.Begin(ctx)
	if err == nil {
		err = use(b)
	}
	if err != nil {
		return err
	}
	return turn.Commit()
}

func (r Role) op() string { return [...]string{"produce", "consume"}[r] }

// Len returns how many filled slots wait for a consumer.
func (c *Channel) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.ready[Consuming])
}

// Close turns producers away. Those that hold a slot may still fill it, and consumers get every
// filled slot before they are turned away too.
func (c *Channel) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.serve()
}

// Release closes the channel, discards what it holds and lets go of its memory.
func (c *Channel) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.slots {
		s.buffer.Release()
		s.passed.Close()
	}
	c.closed, c.ready = true, [2][]*slot{}
	c.serve()
}

// serve answers the waiting turns that can be answered, in order. The caller holds mu.
func (c *Channel) serve() {
	faulted := c.device.impl().Failure() != nil // the other end may never come
	for role := Producing; role <= Consuming; role++ {
		for waiters := &c.waiters[role]; waiters.Len() > 0; {
			turn := waiters.Front().Value.(*Turn)
			if len(c.ready[role]) > 0 && !(c.closed && role == Producing) {
				turn.slot, c.ready[role] = c.ready[role][0], c.ready[role][1:]
				if role == Producing {
					c.producing++
				}
			} else if !faulted && (!c.closed || role == Consuming && c.producing > 0) {
				break
			}
			waiters.Remove(turn.place)
			turn.answered.fire(nil)
		}
	}
}

// Turn is [Channel.Produce] or [Channel.Consume] taken step by step: a place among the waiters for a slot,
// and then the slot. It is ended by Commit or Abort. For bindings.
type Turn struct {
	channel  *Channel
	role     Role
	stream   *Stream
	answered *signal

	place *list.Element
	slot  *slot // nil until it is answered, if the answer is no, and once it has ended
	begun bool
}

// Request joins the waiters for a slot that is to be used on s. For bindings.
func (c *Channel) Request(role Role, s *Stream) (*Turn, error) {
	switch {
	case role != Producing && role != Consuming:
		return nil, fault.During("request slot", fault.New(ErrValue, "%d is no role; use Producing or Consuming", role))
	case s == nil:
		return nil, fault.During(role.op(), fault.Nil("stream"))
	case s.Closed():
		return nil, fault.During(role.op(), queue.ErrStreamClosed)
	case s.IsCapturing():
		return nil, fault.During(role.op(), errChannelInCapture)
	case s.Device() != c.device:
		return nil, fault.During(role.op(), fault.WrongDevice("the channel", c.device, s.Device()))
	}
	turn := &Turn{channel: c, role: role, stream: s, answered: newSignal()}
	c.mu.Lock()
	defer c.mu.Unlock()
	turn.place = c.waiters[role].PushBack(turn)
	c.serve()
	return turn, nil
}

// WhenReady calls callback once Begin need not wait for a slot. The callback must not block, or
// call the channel.
func (t *Turn) WhenReady(callback func(error)) (cancel func() bool, err error) {
	return t.answered.whenFired(callback), nil
}

// Begin waits for the slot, orders the stream after the work on it, and returns its buffer, which
// stays the channel's. If ctx ends first, the turn keeps its place.
func (t *Turn) Begin(ctx context.Context) (_ *Buffer, err error) {
	defer fault.Name(t.role.op(), &err)
	c := t.channel
	waitErr := t.answered.wait(ctx)
	if err := cmp.Or(c.device.impl().Failure(), waitErr); err != nil {
		return nil, err
	}
	c.mu.Lock()
	s := t.slot
	c.mu.Unlock()
	if s == nil || s.passed.Closed() {
		return nil, errChannelClosed
	}
	if err := t.stream.WaitForRoom(ctx); err != nil {
		return nil, err
	}
	if err := t.stream.WaitEvent(&s.passed); err != nil {
		return nil, err
	}
	if t.role == Producing {
		if err := t.renew(ctx, s); err != nil {
			return nil, err
		}
	}
	// The last holder may have used other streams than the one it named.
	if err := t.stream.WaitBuffer(ctx, s.buffer); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.begun = true
	return s.buffer, nil
}

// renew closes the views that were kept from earlier turns, and gives the slot other memory if it must.
func (t *Turn) renew(ctx context.Context, s *slot) error {
	if s.buffer.impl().Retire(); !s.buffer.Closed() {
		return nil
	}
	c := t.channel
	b, err := t.stream.Allocate(ctx, c.spec)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.slot != s || s.passed.Closed() {
		b.Release()
		return errChannelClosed
	}
	s.buffer = b
	return nil
}

// Commit passes the slot on: a producer's as filled, and a consumer's as empty.
func (t *Turn) Commit() error { return fault.During(t.role.op(), t.end(true)) }

// Abort stops waiting, or gives the slot back. A producer's stays empty, and a consumer's stays
// filled only if it never began. After Commit it does nothing.
func (t *Turn) Abort() { _ = t.end(false) }

func (t *Turn) end(commit bool) (err error) {
	c := t.channel
	c.mu.Lock()
	c.waiters[t.role].Remove(t.place)
	t.answered.fire(nil)
	s, begun := t.slot, t.begun
	t.slot = nil
	c.mu.Unlock()
	if s == nil {
		return nil
	}
	if begun && !t.stream.IsCapturing() {
		if err = t.stream.Record(&s.passed); errors.Is(err, ErrClosed) {
			err = nil // the slot's own record of its uses still orders the next holder
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if t.role == Producing {
		c.producing--
	}
	switch {
	case !begun:
		c.ready[t.role] = slices.Insert(c.ready[t.role], 0, s)
	case t.role == Producing && commit:
		c.ready[Consuming] = append(c.ready[Consuming], s)
	default:
		c.ready[Producing] = append(c.ready[Producing], s)
	}
	c.serve()
	return err
}
