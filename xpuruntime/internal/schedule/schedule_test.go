package schedule

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// precedes returns, for each task, the set of tasks that edges put before it.
func precedes(count int, edges func(task int) []int) []uint64 {
	sets := make([]uint64, count)
	for task := range sets {
		for _, earlier := range edges(task) {
			sets[task] |= sets[earlier] | 1<<earlier
		}
	}
	return sets
}

// orderOf is what a plan really enforces. Its last entry is for the end of stream 0.
func orderOf(plan Plan) []uint64 {
	steps := append(slices.Clone(plan.Steps), Step{Waits: plan.Joins})
	return precedes(len(steps), func(task int) []int {
		for earlier := task - 1; earlier >= 0; earlier-- {
			if steps[earlier].Stream == steps[task].Stream {
				return append(slices.Clone(steps[task].Waits), earlier)
			}
		}
		return steps[task].Waits
	})
}

func isSafe(plan Plan, needed []uint64) bool {
	order := orderOf(plan)
	for task, set := range needed {
		if set&^order[task] != 0 {
			return false
		}
	}
	return order[len(needed)] == 1<<len(needed)-1
}

func TestRandomPlansAreSafeAndHaveNoSpareWait(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		after, streams := make([][]int, 1+random.IntN(30)), []int{1, 3, 32}[random.IntN(3)]
		for task := range after {
			after[task] = random.Perm(task)[:min(task, random.IntN(4))]
		}
		plan, needed := Make(after, streams), precedes(len(after), func(task int) []int { return after[task] })
		if plan.Streams > streams || !isSafe(plan, needed) {
			t.Fatalf("%v on %d streams: unsafe plan %+v", after, streams, plan)
		}
		if streams >= len(after) && !slices.Equal(orderOf(plan)[:len(after)], needed) {
			t.Fatalf("%v: %+v orders tasks that are independent", after, plan)
		}
		waits := []*[]int{&plan.Joins}
		for task := range plan.Steps {
			waits = append(waits, &plan.Steps[task].Waits)
		}
		for _, list := range waits {
			all := *list
			for i, awaited := range all {
				if *list = slices.Delete(slices.Clone(all), i, i+1); isSafe(plan, needed) || !plan.Steps[awaited].Awaited {
					t.Fatalf("%v on %d streams: the wait for %d is spare, or has no event", after, streams, awaited)
				}
			}
			*list = all
		}
	}
}

func TestChainsKeepToTheirStreams(t *testing.T) {
	after := make([][]int, 8*5)
	for task := 8; task < len(after); task++ {
		after[task] = []int{task - 8}
	}
	plan := Make(after, 32)
	for task, step := range plan.Steps {
		if step.Stream != task%8 || len(step.Waits) > 0 || step.Forks != (0 < task && task < 8) {
			t.Errorf("task %d has %+v", task, step)
		}
	}
	if len(plan.Joins) != 7 {
		t.Errorf("the joins are %v, want 7", plan.Joins)
	}
}
