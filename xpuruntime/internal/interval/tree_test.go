package interval

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTreeFindsWhatAScanFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var tree Tree[struct{}]
	var all []*Node[struct{}]
	for step := range 5000 {
		start := random.IntN(300)
		end := start + 1 + random.IntN(30)
		if i := random.IntN(len(all) + 200); i < len(all) {
			tree.Remove(all[i])
			all = slices.Delete(all, i, i+1)
		} else {
			all = append(all, &Node[struct{}]{Start: start, End: end, Tie: uint64(step)})
			tree.Insert(all[len(all)-1])
		}
		want := slices.DeleteFunc(slices.Clone(all), func(n *Node[struct{}]) bool { return n.End <= start || n.Start >= end })
		got := tree.Overlapping(nil, start, end)
		if len(got) != len(want) || slices.ContainsFunc(want, func(n *Node[struct{}]) bool {
			return !slices.Contains(got, n) || tree.Find(n.Start, n.End, n.Tie) != n
		}) {
			t.Fatalf("step %d: %d nodes overlap %d:%d, not %d, or one cannot be found", step, len(got), start, end, len(want))
		}
	}
}
