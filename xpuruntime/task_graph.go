package xpuruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/schedule"
)

// maxTaskStreams is the most hardware queues that CUDA gives a process.
const maxTaskStreams = 32

// TaskGraph runs tasks that queue work, each after those it depends on and beside all others.
// Dependencies become events, so the host never waits, and a run can be captured.
// The zero value is an empty graph.
type TaskGraph struct {
	mu      lock.Mutex[lock.Pattern] // guards the fields below
	tasks   []*Task
	after   [][]int
	order   []int   // the task of each step of the plan
	needs   [][]int // after, in steps
	plan    schedule.Plan
	home    *Stream   // the stream that sides were made for
	sides   []*Stream // the streams after the first, which is the caller's own stream
	running bool
	closed  bool
}

// Task is one step of a [TaskGraph].
type Task struct {
	graph *TaskGraph
	index int
	queue func(*Stream) error
}

// Index returns how many tasks were added before this one.
func (t *Task) Index() int { return t.index }

// Add adds a task that queues its work on the stream it is given, after the work of others.
// A nil function only gathers dependencies.
func (g *TaskGraph) Add(queue func(*Stream) error, after ...*Task) (*Task, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.checkIdle(); err != nil {
		return nil, fault.During("add task", err)
	}
	earlier := make([]int, len(after))
	for i, task := range after {
		if task == nil || task.graph != g {
			return nil, fault.During("add task", fault.New(ErrValue, "a dependency is no task of this graph; add it here first"))
		}
		earlier[i] = task.index
	}
	slices.Sort(earlier)
	task := &Task{graph: g, index: len(g.tasks), queue: queue}
	g.tasks, g.after = append(g.tasks, task), append(g.after, slices.Compact(earlier))
	return task, nil
}

func (g *TaskGraph) checkIdle() error {
	switch {
	case g.closed:
		return fault.New(ErrClosed, "the task graph is closed; make a new one")
	case g.running:
		return fault.New(ErrRuntime, "the task graph is being run; let that run return first")
	}
	return nil
}

// Run calls the tasks that depend on none, in the order they were added, then those that depend
// only on these, and so on. Their work follows what is queued on s, and s then follows it all, even
// after an error. A task that fails stops only its dependants.
func (g *TaskGraph) Run(ctx context.Context, s *Stream) (err error) {
	run, err := g.Start(s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Finish()) }()
	for {
		task, streamIndex, stepErr := run.Next(ctx)
		if task == nil {
			return errors.Join(err, stepErr)
		}
		if task.queue == nil {
			continue
		}
		if taskErr := task.queue(run.streams[streamIndex]); taskErr != nil {
			err = errors.Join(err, fmt.Errorf("task %d: %w", task.index, taskErr))
			run.Fail()
		}
	}
}

// Close releases the graph's streams. Queued work still runs.
func (g *TaskGraph) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	if !g.running {
		g.releaseSides()
	}
}

func (g *TaskGraph) releaseSides() {
	for _, s := range g.sides {
		s.Release()
	}
	g.home, g.sides = nil, nil
}

// TaskRun is [TaskGraph.Run] taken step by step, for a caller that calls the tasks itself.
// One goroutine uses it, and ends it with Finish. For bindings.
type TaskRun struct {
	graph   *TaskGraph // whose tasks and plan stay fixed meanwhile
	streams []*Stream
	start   Event
	ends    []Event
	failed  []bool
	begun   int // steps whose waits are queued
	ended   int // steps whose events are recorded
	used    int // streams that have had a step
	over    bool
}

// Start begins a run after what is queued on s. For bindings.
func (g *TaskGraph) Start(s *Stream) (_ *TaskRun, err error) {
	defer fault.Name("run task graph", &err)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch err := g.checkIdle(); {
	case err != nil:
		return nil, err
	case s == nil:
		return nil, fault.Nil("stream")
	case s.Closed():
		return nil, queue.ErrStreamClosed
	}
	if len(g.plan.Steps) != len(g.tasks) {
		g.order, g.needs = schedule.ByLevel(g.after)
		g.plan = schedule.Make(g.needs, maxTaskStreams)
	}
	// Streams that served another may still be busy with its run, or part of its capture.
	if home := (*Stream)(s.impl().OrStandIn()); home != g.home || slices.ContainsFunc(g.sides, (*Stream).Closed) {
		g.releaseSides()
		g.home = home
	}
	for len(g.sides) < g.plan.Streams-1 {
		name := fmt.Sprintf("tasks %d", len(g.sides)+1)
		side, err := s.Device().NewStream(StreamConfig{Priority: s.Priority(), NonBlocking: true, Name: name})
		if err != nil {
			return nil, err
		}
		g.sides = append(g.sides, side)
	}
	run := &TaskRun{
		graph: g, streams: append([]*Stream{s}, g.sides...),
		ends: make([]Event, len(g.tasks)), failed: make([]bool, len(g.tasks)),
	}
	run.start = s.Device().blankEvent()
	if slices.ContainsFunc(g.plan.Steps, func(step schedule.Step) bool { return step.Forks }) {
		if err := s.Record(&run.start); err != nil {
			return nil, err
		}
	}
	g.running = true
	return run, nil
}

// Streams returns the stream of each stream. The first is the caller's, and the rest the graph's.
func (r *TaskRun) Streams() []*Stream { return slices.Clone(r.streams) }

// Next returns the next task to call, and the stream that is ready for its work, or nil at the end.
// It waits only while a stream is [Stream.Full].
func (r *TaskRun) Next(ctx context.Context) (task *Task, streamIndex int, err error) {
	g := r.graph
	for !r.over {
		if err = r.endStep(); err != nil || r.begun == len(g.tasks) {
			break
		}
		index := r.begun
		// A skipped task keeps its waits and its event: later steps count on the order they give.
		if err = r.beginStep(ctx, g.plan.Steps[index]); err != nil {
			break
		}
		if r.failed[index] = slices.ContainsFunc(g.needs[index], func(i int) bool { return r.failed[i] }); !r.failed[index] {
			return g.tasks[g.order[index]], g.plan.Steps[index].Stream, nil
		}
	}
	return nil, 0, fault.During("run task graph", err)
}

func (r *TaskRun) beginStep(ctx context.Context, step schedule.Step) error {
	s := r.streams[step.Stream]
	if err := s.WaitForRoom(ctx); err != nil {
		return err
	}
	r.used = max(r.used, step.Stream+1)
	if step.Forks {
		if err := s.WaitEvent(&r.start); err != nil {
			return err
		}
	}
	for _, task := range step.Waits {
		if err := s.WaitEvent(&r.ends[task]); err != nil {
			return err
		}
	}
	r.begun++
	return nil
}

func (r *TaskRun) endStep() error {
	if r.ended == r.begun {
		return nil
	}
	if step := r.graph.plan.Steps[r.ended]; step.Awaited {
		r.ends[r.ended] = r.start.Device().blankEvent()
		if err := r.streams[step.Stream].Record(&r.ends[r.ended]); err != nil {
			return err
		}
	}
	r.ended++
	return nil
}

// Fail says that the task that Next returned last has failed, so that its dependants are skipped.
func (r *TaskRun) Fail() {
	if r.begun > 0 {
		r.failed[r.begun-1] = true
	}
}

// Finish ends the run, however far it has come, and makes the caller's stream follow its work.
func (r *TaskRun) Finish() (err error) {
	if r.over {
		return nil
	}
	r.over = true
	g, home := r.graph, r.streams[0]
	if r.ended == len(g.tasks) {
		for _, task := range g.plan.Joins {
			err = errors.Join(err, home.WaitEvent(&r.ends[task]))
		}
	} else {
		for streamIndex := 1; streamIndex < r.used; streamIndex++ {
			err = errors.Join(err, home.WaitStream(r.streams[streamIndex]))
		}
	}
	r.start.Close()
	for i, step := range g.plan.Steps {
		if step.Awaited {
			r.ends[i].Close()
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running = false; g.closed {
		g.releaseSides()
	}
	return err
}
