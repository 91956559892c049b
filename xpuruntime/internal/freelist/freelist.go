package freelist

import (
	"iter"
	"math/bits"
	"slices"
)

// MaxSize is the largest size that a List takes.
const MaxSize = 1<<sizeBits - 1

const (
	sizeBits = 48
	stepBits = 4 // a power of two has 1<<stepBits bins
	binCount = (sizeBits - stepBits + 1) << stepBits
)

// Entry is a block's place in a List. Blocks embed it, so listing one allocates nothing.
type Entry[T any] struct {
	Value      T
	size       int64
	prev, next *Entry[T]
}

// Older returns the next newest listed value of the same size, or the zero T.
func (e *Entry[T]) Older() (value T) {
	if e.next != nil {
		value = e.next.Value
	}
	return value
}

// chain holds the entries of one size, newest first.
type chain[T any] struct {
	size int64
	head *Entry[T]
}

// List is a set of entries ordered by size. The zero List is empty. It is not safe for concurrent use.
type List[T any] struct {
	words    uint64 // bit w: occupied[w] != 0
	occupied [(binCount + 63) / 64]uint64
	bins     [binCount][]chain[T]
}

func binOf(size int64) int {
	shift := max(bits.Len64(uint64(size))-stepBits-1, 0)
	return shift<<stepBits + int(size>>shift)
}

// search returns the index of the first chain of at least size.
func search[T any](bin []chain[T], size int64) int {
	low, high := 0, len(bin)
	for low < high {
		if middle := (low + high) / 2; bin[middle].size < size {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// Insert adds an entry that is in no List, with 0 < size <= MaxSize.
func (l *List[T]) Insert(e *Entry[T], size int64) {
	e.size = size
	index := binOf(size)
	bin := l.bins[index]
	at := search(bin, size)
	switch {
	case at == len(bin):
		l.bins[index] = append(bin, chain[T]{size, e})
		l.occupied[index/64] |= 1 << (index % 64)
		l.words |= 1 << (index / 64)
	case bin[at].size == size:
		e.next, bin[at].head.prev = bin[at].head, e
		bin[at].head = e
	default:
		l.bins[index] = slices.Insert(bin, at, chain[T]{size, e})
	}
}

// Remove takes out an entry of this List.
func (l *List[T]) Remove(e *Entry[T]) {
	prev, next := e.prev, e.next
	e.prev, e.next = nil, nil
	if next != nil {
		next.prev = prev
	}
	if prev != nil {
		prev.next = next
		return
	}
	index := binOf(e.size)
	bin := l.bins[index]
	switch {
	case next != nil:
		bin[search(bin, e.size)].head = next
	case len(bin) > 1:
		at := search(bin, e.size)
		l.bins[index] = slices.Delete(bin, at, at+1)
	default:
		bin[0].head = nil
		l.bins[index] = bin[:0]
		if l.occupied[index/64] &^= 1 << (index % 64); l.occupied[index/64] == 0 {
			l.words &^= 1 << (index / 64)
		}
	}
}

// Fit returns the newest of the smallest entries of at least size, or the zero T. The entry stays listed.
func (l *List[T]) Fit(size int64) (value T) {
	if l.words == 0 || size > MaxSize {
		return value
	}
	index := binOf(size)
	bin := l.bins[index]
	if at := search(bin, size); at < len(bin) {
		return bin[at].head.Value
	}
	word := index / 64
	above := l.occupied[word] & (^uint64(1) << (index % 64))
	if above == 0 {
		words := l.words & (^uint64(1) << word)
		if words == 0 {
			return value
		}
		word = bits.TrailingZeros64(words)
		above = l.occupied[word]
	}
	return l.bins[word*64+bits.TrailingZeros64(above)][0].head.Value
}

// Descending yields every entry, largest first. The List must not change meanwhile.
func (l *List[T]) Descending() iter.Seq[T] {
	return func(yield func(T) bool) {
		for index := min(bits.Len64(l.words)*64, binCount) - 1; index >= 0; index-- {
			for _, c := range slices.Backward(l.bins[index]) {
				for e := c.head; e != nil; e = e.next {
					if !yield(e.Value) {
						return
					}
				}
			}
		}
	}
}
