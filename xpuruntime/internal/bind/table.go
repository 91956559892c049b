package bind

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/idtable"

// A table holds the objects of one tag. A stale id makes it panic, for Rescue.
type table[T any] struct {
	tag int64
	ids idtable.Table[T]
}

func (t *table[T]) add(value *T) int64  { return t.ids.Add(t.tag, value) }
func (t *table[T]) get(id int64) *T     { return t.ids.Get(id) }
func (t *table[T]) take(id int64) *T    { return t.ids.Take(id) }
func (t *table[T]) each(visit func(*T)) { t.ids.Each(visit) }

// optional is get, with 0 standing for nil.
func (t *table[T]) optional(id int64) *T {
	if id == 0 {
		return nil
	}
	return t.get(id)
}

// made returns the status of a call that returned value and err.
func (t *table[T]) made(value *T, err error) int64 {
	if err != nil {
		return statusOf(err)
	}
	return t.add(value)
}
