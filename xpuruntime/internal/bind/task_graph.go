package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// Python makes one call at a time on a taskGraph.
type taskGraph struct {
	xr.TaskGraph
	tasks []*xr.Task
	run   *xr.TaskRun
	ids   streamIDs
}

func (g *taskGraph) drop() { g.Close() }

// NewTaskGraph returns the id of an empty task graph.
func NewTaskGraph() int64 {
	return addPattern(new(taskGraph), nil)
}

// AddTask adds a task. after is a JSON list of the indices of those that it follows.
func AddTask(graph int64, after string) int64 {
	g := patternOf[*taskGraph](graph)
	var earlier []*xr.Task
	for _, index := range decode[[]int](after) {
		earlier = append(earlier, g.tasks[index])
	}
	task, err := g.Add(nil, earlier...)
	if err == nil {
		g.tasks = append(g.tasks, task)
	}
	return statusOf(err)
}

// StartTasks begins a run, and replies with the streams that it uses after the first.
func StartTasks(graph, stream int64) int64 {
	g := patternOf[*taskGraph](graph)
	run, err := g.Start(streams.get(stream))
	if err != nil {
		return failed(err)
	}
	g.run = run
	return reply(g.ids.only(run.Streams()[1:]), nil)
}

// NextTask returns the next task's index times 256, plus one more than its stream's, or 0 at the end.
// failed says that the last one raised.
//
//bind:wait
func NextTask(graph, failed, slice int64) int64 {
	run := patternOf[*taskGraph](graph).run
	if failed != 0 {
		run.Fail()
	}
	return within(slice, func(ctx context.Context) int64 {
		task, streamIndex, err := run.Next(ctx)
		if task == nil {
			return statusOf(err)
		}
		return int64(task.Index()<<8 + streamIndex + 1)
	})
}

// FinishTasks ends the run, if there is one, and joins its streams.
func FinishTasks(graph int64) int64 {
	g := patternOf[*taskGraph](graph)
	run := g.run
	if g.run = nil; run == nil {
		return statusOK
	}
	return statusOf(run.Finish())
}
