package arena

import (
	"cmp"
	"slices"
)

// maxPairsEach keeps largestFirst, which looks at every pair that is alive together, near linear.
const maxPairsEach = 128

// largestFirst places temporaries from the largest down, each in the lowest gap that those alive
// beside it leave. Knowing the future, it packs mixed sizes better than an allocator can.
func largestFirst(temporaries []Temporary, events []event) (offsets []int64, size int64) {
	earlier := func(a, b int) int { return cmp.Or(cmp.Compare(temporaries[b].Size, temporaries[a].Size), a-b) }
	obstacles := make([][]int32, len(temporaries)) // alive beside each, and placed before it
	var alive, order []int
	for _, e := range events {
		if !e.begins {
			i := slices.Index(alive, e.index)
			alive = slices.Delete(alive, i, i+1)
			continue
		}
		for _, other := range alive {
			if earlier(other, e.index) < 0 {
				obstacles[e.index] = append(obstacles[e.index], int32(other))
			} else {
				obstacles[other] = append(obstacles[other], int32(e.index))
			}
		}
		alive, order = append(alive, e.index), append(order, e.index)
	}
	slices.SortFunc(order, earlier)

	offsets = make([]int64, len(temporaries))
	for _, i := range order {
		slices.SortFunc(obstacles[i], func(a, b int32) int { return cmp.Compare(offsets[a], offsets[b]) })
		for _, other := range obstacles[i] {
			if offsets[i]+temporaries[i].Size <= offsets[other] {
				break
			}
			offsets[i] = max(offsets[i], offsets[other]+temporaries[other].Size)
		}
		size = max(size, offsets[i]+temporaries[i].Size)
	}
	return offsets, size
}
