package bind

import "unsafe"

// pointerTo returns a pointer to memory that C or Python owns.
func pointerTo(address int64) unsafe.Pointer { return unsafe.Add(nil, address) }

func at[T any](address int64) *T { return (*T)(pointerTo(address)) }

// arrayAt returns count items of memory that C or Python owns, or nil for none.
func arrayAt[T any](address, count int64) []T {
	if count == 0 {
		return nil
	}
	return unsafe.Slice(at[T](address), count)
}

// copyOf is arrayAt for a callee that may keep the slice.
func copyOf[T any](address, count int64) []T {
	return append([]T(nil), arrayAt[T](address, count)...)
}
