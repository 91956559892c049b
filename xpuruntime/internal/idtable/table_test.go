package idtable

import (
	"sync"
	"testing"
)

func isStale(use func()) (stale bool) {
	defer func() { stale = recover() == errStale }()
	use()
	return false
}

func TestAnIDDiesWithItsObject(t *testing.T) {
	numbers, others := Table[int]{}, Table[int]{}
	old := numbers.Add(1, new(1))
	foreign := others.Add(2, new(2))
	if got := *numbers.Take(old); got != 1 {
		t.Fatalf("took %d, want 1", got)
	}
	fresh := numbers.Add(1, new(3))
	if fresh&indexMask != old&indexMask {
		t.Errorf("the slot of %#x was not reused for %#x", old, fresh)
	}
	for _, id := range []int64{old, foreign, 0, -1, fresh + 1, fresh + chunkSlots} {
		if !isStale(func() { numbers.Get(id) }) || !isStale(func() { numbers.Take(id) }) {
			t.Errorf("%#x was accepted", id)
		}
	}
	if got := *numbers.Get(fresh); got != 3 {
		t.Errorf("got %d, want 3", got)
	}
}

func TestAGenerationWrapsWithoutTouchingTheTag(t *testing.T) {
	numbers := Table[int]{}
	first := numbers.Add(1, new(0))
	numbers.Take(first)
	numbers.spare[0] = first | generationMask
	numbers.Take(numbers.Add(1, new(0)))
	if id := numbers.Add(1, new(0)); id != first {
		t.Errorf("after the last generation came %#x, want %#x", id, first)
	}
}

func TestATableGrowsWhileItIsRead(t *testing.T) {
	numbers := Table[int]{}
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			held := map[int64]*int{}
			for i := range 3 * chunkSlots {
				numbers.Take(numbers.Add(1, new(i)))
				held[numbers.Add(1, &i)] = &i
			}
			for id, want := range held {
				if numbers.Get(id) != want {
					t.Errorf("%#x names another object", id)
				}
			}
		})
	}
	workers.Wait()
}
