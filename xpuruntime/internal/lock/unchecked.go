//go:build !lockrank

package lock

import "sync"

// A Mutex is a sync.Mutex that has a rank.
type Mutex[R Rank] struct{ sync.Mutex }

func (*Mutex[R]) checkOrder() {}
