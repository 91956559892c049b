package xslices

import "slices"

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
