package graph

import (
	"cmp"
	"runtime"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

var errGraphClosed = fault.New(fault.Closed, "the graph is closed; make a new one")

// State is where a [GraphCapture] is in its life.
type State uint8

// The states.
const (
	Uninitialized State = iota
	Capturing
	Ready
	Executing // ready, with a replay in flight
)

func (s State) String() string {
	return [...]string{"UNINITIALIZED", "CAPTURING", "READY", "EXECUTING"}[s]
}

// Config is described at xpuruntime.GraphConfig.
type Config struct {
	Relaxed  bool
	Parallel bool
	Pool     *Pool
}

// Graph is what xpuruntime.GraphCapture stands for.
type Graph struct {
	config     Config
	pool       *Pool
	stream     *queue.Stream
	ownsStream bool

	// Guarded by lock.State. Executing is never stored.
	state   State
	closed  bool
	capture *capture
	escaped int

	// Guarded by pool.mu.
	program
	lastReplay hazard.Stamp
}

func New(s *queue.Stream, d *queue.Device, config Config) (g *Graph, err error) {
	g = &Graph{config: config, pool: cmp.Or(config.Pool, new(Pool)), stream: s, ownsStream: s == nil}
	switch {
	case s == nil && d == nil:
		return nil, fault.Nil("device")
	case s == nil:
	case s.Closed():
		return nil, queue.ErrStreamClosed
	case d != nil && d != s.Device():
		return nil, fault.WrongDevice("the graph", d, s.Device())
	default:
		d = s.Device()
	}
	if err := g.pool.bind(d); err != nil {
		return nil, err
	}
	if s == nil {
		if g.stream, err = d.NewStream(queue.StreamConfig{NonBlocking: true}); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *Graph) Stream() *queue.Stream { return g.stream }

func (g *Graph) Device() *queue.Device { return g.stream.Device() }

// expectLocked says why a call that needs the state cannot go on.
func (g *Graph) expectLocked(state State) error {
	switch {
	case g.closed:
		return errGraphClosed
	case g.state == Capturing && g.capture == nil:
		return submit.ErrCaptureEnded // another thread is building it
	case g.state == state:
		return nil
	}
	remedy := "capture it first"
	switch {
	case g.state == Capturing:
		remedy = "end the capture first"
	case state == Capturing:
		remedy = "make this call inside a capture"
	case g.state == Ready:
		remedy = "reset it first, or use a new graph"
	}
	return fault.New(fault.Capture, "the graph is %s, not %s; %s", g.state, state, remedy)
}

// lockReady takes the graph's lock if the graph is ready.
func (g *Graph) lockReady() error {
	g.pool.mu.Lock()
	lock.State.Lock()
	err := g.expectLocked(Ready)
	lock.State.Unlock()
	if err != nil {
		g.pool.mu.Unlock()
	}
	return err
}

func (g *Graph) Begin() error {
	runtime.LockOSThread()
	if err := g.begin(); err != nil {
		runtime.UnlockOSThread()
		return fault.During("begin capture", err)
	}
	err := submit.ShareWithCapture(g.stream.Queue())
	if err != nil {
		g.Abort()
	}
	return fault.During("begin capture", err)
}

func (g *Graph) begin() error {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	q := g.stream.Queue()
	q.Lock()
	defer q.Unlock()
	foreign := !g.stream.Closed() && q.ForeignCapture()
	lock.State.Lock()
	defer lock.State.Unlock()
	switch err := g.expectLocked(Uninitialized); {
	case err != nil:
		return err
	case g.stream.Closed():
		return queue.ErrStreamClosed
	case q.Legacy():
		return fault.New(fault.Capture, "the default stream cannot be captured; give the graph another stream, or none")
	case q.Capturing():
		return fault.New(fault.Capture, "the stream is already capturing; end that capture first")
	case foreign:
		return queue.ErrForeignCapture
	}
	g.state, g.capture, g.escaped = Capturing, startCaptureLocked(q, g.config), 0
	return nil
}

func (g *Graph) End() error {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	lock.State.Lock()
	err := g.expectLocked(Capturing)
	c := g.capture
	if err == nil && c.Strict() && !c.OnThisThread() {
		err = fault.New(fault.Capture, "another thread began the capture; end it there, or capture with %s",
			fault.Spell("CaptureRelaxed", `mode "relaxed"`))
	}
	lock.State.Unlock()
	if err != nil {
		return err
	}
	err = c.finishForeign(true)
	lock.State.Lock()
	if g.capture != c {
		lock.State.Unlock()
		return submit.ErrCaptureEnded
	}
	g.stopCaptureLocked()
	lock.State.Unlock()

	if err == nil {
		err = c.checkComplete()
	}
	if err == nil {
		err = g.build(c)
	}

	lock.State.Lock()
	defer lock.State.Unlock()
	c.forgetLocked()
	if err == nil && g.closed {
		err = errGraphClosed
	}
	if g.state = Ready; err != nil {
		g.discardLocked()
	}
	return err
}

// stopCaptureLocked takes the open capture from the graph.
func (g *Graph) stopCaptureLocked() {
	c := g.capture
	c.stopLocked()
	g.capture, g.escaped = nil, c.EscapedLocked()
	if c.OnThisThread() {
		runtime.UnlockOSThread()
	}
}

func (g *Graph) Abort() {
	c := g.openCapture()
	if c == nil {
		return
	}
	_ = c.finishForeign(false) // its work is not wanted
	lock.State.Lock()
	defer lock.State.Unlock()
	if g.capture == c {
		g.stopCaptureLocked()
		c.forgetLocked()
		g.state = Uninitialized
	}
}

func (g *Graph) EscapedWork() int {
	lock.State.Lock()
	defer lock.State.Unlock()
	return g.escaped
}

func (g *Graph) State() (State, error) {
	g.pool.mu.Lock()
	lock.State.Lock()
	state, closed, replay := g.state, g.closed, g.lastReplay
	lock.State.Unlock()
	g.pool.mu.Unlock()
	if closed {
		return Uninitialized, fault.During("graph state", errGraphClosed)
	}
	if state == Ready && !access.Finished(replay.Point()) {
		return Executing, fault.During("graph state", g.Device().Failure())
	}
	if state == Ready {
		queue.Seen(replay)
	}
	return state, nil
}

func (g *Graph) Reset() error {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.Abort()
	lock.State.Lock()
	defer lock.State.Unlock()
	if g.closed {
		return fault.During("reset graph", errGraphClosed)
	}
	g.discardLocked()
	return nil
}

func (g *Graph) Close() {
	lock.State.Lock()
	g.closed = true
	lock.State.Unlock()
	g.Abort()
	if g.ownsStream {
		g.stream.Release()
	}
	release := func() bool {
		if !g.pool.mu.TryLock() {
			return false
		}
		defer g.pool.mu.Unlock()
		lock.State.Lock()
		defer lock.State.Unlock()
		g.discardLocked()
		return true
	}
	if !release() {
		reclaim.Defer(g.Device(), release)
	}
}
