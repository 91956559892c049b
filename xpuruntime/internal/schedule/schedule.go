package schedule

import "slices"

// Step says where one task runs, and what it waits for first.
type Step struct {
	Stream int
	// Waits lists tasks of other streams.
	Waits []int
	// Forks says that the task must wait for the start, which is a place on stream 0.
	Forks bool
	// Awaited says that a later step, or the end, waits for this task.
	Awaited bool
}

// Plan is a way to run tasks in their given order.
type Plan struct {
	Steps   []Step
	Streams int
	// Joins lists the tasks that stream 0 waits for at the end, after which it follows them all.
	Joins []int
}

// A clock holds, for each stream, one more than the last task there that has been followed.
type clock []int

type planner struct {
	Plan
	clocks  []clock
	tails   []int // each stream's last task
	lengths []int
	waiting []int // how many of each task's dependants have no stream yet
}

// Make plans tasks on at most maxStreams streams. after lists the earlier tasks that each depends on.
// Tasks that need no order get none, for as long as there are streams to spare.
func Make(after [][]int, maxStreams int) Plan {
	p := planner{waiting: make([]int, len(after))}
	for _, earlier := range after {
		for _, task := range earlier {
			p.waiting[task]++
		}
	}
	for task, earlier := range after {
		step, now := Step{Stream: p.chooseStream(earlier, maxStreams)}, make(clock, maxStreams)
		if step.Stream == p.Streams {
			p.Streams++
			p.tails, p.lengths = append(p.tails, task), append(p.lengths, 0)
			step.Forks = step.Stream > 0 && len(earlier) == 0
		} else {
			copy(now, p.clocks[p.tails[step.Stream]])
		}
		step.Waits = p.follow(now, earlier)
		now[step.Stream], p.tails[step.Stream] = task+1, task
		p.lengths[step.Stream]++
		p.Steps, p.clocks = append(p.Steps, step), append(p.clocks, now)
		for _, task := range earlier {
			p.waiting[task]--
		}
	}
	if p.Streams > 0 {
		p.Joins = p.follow(slices.Clone(p.clocks[p.tails[0]]), p.tails)
	}
	return p.Plan
}

// chooseStream prefers a stream that ends in a dependency, then one that ends in a remoter ancestor
// and that no other task will want, then a new one, then the shortest.
func (p *planner) chooseStream(earlier []int, maxStreams int) int {
	direct, remote := -1, -1
	for stream, tail := range p.tails {
		switch {
		case slices.Contains(earlier, tail):
			if direct < 0 || p.waiting[tail] < p.waiting[p.tails[direct]] {
				direct = stream
			}
		case remote < 0 && (p.waiting[tail] == 0 || p.Streams == maxStreams):
			if slices.ContainsFunc(earlier, func(task int) bool { return p.clocks[task][stream] > tail }) {
				remote = stream
			}
		}
	}
	switch {
	case direct >= 0:
		return direct
	case remote >= 0:
		return remote
	case p.Streams < maxStreams:
		return p.Streams
	}
	return slices.Index(p.lengths, slices.Min(p.lengths))
}

// follow advances now past tasks, and returns those of them that it took a wait to pass.
func (p *planner) follow(now clock, tasks []int) (waits []int) {
	// Latest first: only a later task can imply an earlier one.
	for _, task := range slices.Backward(slices.Sorted(slices.Values(tasks))) {
		if now[p.Steps[task].Stream] > task {
			continue
		}
		waits, p.Steps[task].Awaited = append(waits, task), true
		for stream, passed := range p.clocks[task] {
			now[stream] = max(now[stream], passed)
		}
	}
	return waits
}
