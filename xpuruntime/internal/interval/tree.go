// Package interval finds, among many ranges, those that overlap one.
package interval

import "math/rand/v2"

// A Node is the range [Start, End) and its value. Tie tells equal ranges apart. The three must stay
// as they are while the node is in a tree, and together be unique there.
type Node[T any] struct {
	Start, End int
	Tie        uint64

	left, right *Node[T]
	reach       int // the highest End in its subtree
	priority    uint32

	Value T
}

// A Tree is a treap of nodes in order of their ranges. The zero Tree is empty.
type Tree[T any] struct{ root *Node[T] }

// Empty reports whether the tree has no node.
func (t *Tree[T]) Empty() bool { return t.root == nil }

// Find returns the node with that range and tie, or nil.
func (t *Tree[T]) Find(start, end int, tie uint64) *Node[T] {
	n := t.root
	for n != nil && (n.Start != start || n.End != end || n.Tie != tie) {
		if n.before(start, end, tie) {
			n = n.right
		} else {
			n = n.left
		}
	}
	return n
}

// Overlapping appends to found the nodes that share a number with [start, end), in order.
func (t *Tree[T]) Overlapping(found []*Node[T], start, end int) []*Node[T] {
	if start >= end {
		return found
	}
	return t.root.overlapping(found, start, end)
}

// Insert adds a node that is in no tree.
func (t *Tree[T]) Insert(n *Node[T]) {
	n.priority = rand.Uint32()
	t.root = t.root.insert(n)
}

// Remove takes out a node that is in the tree.
func (t *Tree[T]) Remove(n *Node[T]) {
	t.root = t.root.remove(n)
	n.left, n.right = nil, nil
}

func (n *Node[T]) before(start, end int, tie uint64) bool {
	return n.Start < start || n.Start == start && (n.End < end || n.End == end && n.Tie < tie)
}

func (n *Node[T]) measured() *Node[T] {
	n.reach = n.End
	for _, child := range [...]*Node[T]{n.left, n.right} {
		if child != nil {
			n.reach = max(n.reach, child.reach)
		}
	}
	return n
}

func (n *Node[T]) insert(added *Node[T]) *Node[T] {
	switch {
	case n == nil:
		added.left, added.right, added.reach = nil, nil, added.End
		return added
	case added.priority > n.priority:
		added.left, added.right = n.split(added)
		return added.measured()
	case n.before(added.Start, added.End, added.Tie):
		n.right = n.right.insert(added)
	default:
		n.left = n.left.insert(added)
	}
	n.reach = max(n.reach, added.End)
	return n
}

// split returns the nodes before at, and the rest.
func (n *Node[T]) split(at *Node[T]) (low, high *Node[T]) {
	switch {
	case n == nil:
		return nil, nil
	case n.before(at.Start, at.End, at.Tie):
		n.right, high = n.right.split(at)
		return n.measured(), high
	}
	low, n.left = n.left.split(at)
	return low, n.measured()
}

func merge[T any](low, high *Node[T]) *Node[T] {
	switch {
	case low == nil:
		return high
	case high == nil:
		return low
	case low.priority > high.priority:
		low.right = merge(low.right, high)
		return low.measured()
	}
	high.left = merge(low, high.left)
	return high.measured()
}

func (n *Node[T]) remove(gone *Node[T]) *Node[T] {
	switch {
	case n == gone:
		return merge(n.left, n.right)
	case n.before(gone.Start, gone.End, gone.Tie):
		n.right = n.right.remove(gone)
	default:
		n.left = n.left.remove(gone)
	}
	return n.measured()
}

func (n *Node[T]) overlapping(found []*Node[T], start, end int) []*Node[T] {
	for ; n != nil && n.reach > start; n = n.right {
		found = n.left.overlapping(found, start, end)
		if n.Start >= end {
			break
		}
		if n.End > start {
			found = append(found, n)
		}
	}
	return found
}
