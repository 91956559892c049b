package xslices

import (
	"slices"
	"sync"
)

// Without returns items less the one given.
func Without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}

func Distinct[T comparable](items []T) (kept []T) {
	seen := map[T]bool{}
	for _, item := range items {
		if !seen[item] {
			seen[item], kept = true, append(kept, item)
		}
	}
	return kept
}

// RemoveAt takes items[i] out by moving the last into its place, which it tells moved.
func RemoveAt[T any](items []*T, i int, moved func(*T)) []*T {
	last := len(items) - 1
	moved(items[last])
	items[i], items[last] = items[last], nil
	return items[:last]
}

// Pop takes out the last item, or returns the zero T if there is none.
func Pop[T any](items *[]T) (item T) {
	if last := len(*items) - 1; last >= 0 {
		item, *items = (*items)[last], (*items)[:last]
	}
	return item
}

// A Stack keeps things for reuse, for any number of goroutines. Unlike a sync.Pool it drops none.
type Stack[T any] struct {
	mu    sync.Mutex
	items []T
}

// Put adds an item.
func (s *Stack[T]) Put(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items = append(s.items, item)
}

// Take is [Pop].
func (s *Stack[T]) Take() T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Pop(&s.items)
}
