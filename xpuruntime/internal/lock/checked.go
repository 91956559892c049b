//go:build lockrank

package lock

import (
	"bytes"
	"fmt"
	"math/bits"
	"reflect"
	"runtime"
	"sync"
)

// A Mutex is a sync.Mutex that has a rank.
type Mutex[R Rank] struct {
	mu     sync.Mutex
	holder goroutine
	nested bool // its holder had another of this rank already
}

// A goroutine is the start of its stack trace, which is all that Go tells of its identity.
type goroutine [32]byte

var held = struct {
	sync.Mutex
	ranks map[goroutine]uint32 // a bit for each
	trace goroutine
}{ranks: map[goroutine]uint32{}}

// caller is called with held locked.
func caller() (g goroutine) {
	runtime.Stack(held.trace[:], false)
	name, _, _ := bytes.Cut(held.trace[:], []byte("["))
	copy(g[:], name)
	return g
}

func (*Mutex[R]) bit() uint32 { return 1 << reflect.TypeFor[R]().Len() }

func (m *Mutex[R]) checkOrder() {
	held.Lock()
	ranks := held.ranks[caller()]
	held.Unlock()
	if ranks >= m.bit() {
		panic(fmt.Sprintf("%v is taken under a lock of rank %d", reflect.TypeFor[R](), bits.Len32(ranks)-1))
	}
}

func (m *Mutex[R]) noteTaken() {
	held.Lock()
	defer held.Unlock()
	m.holder = caller()
	m.nested = held.ranks[m.holder]&m.bit() != 0
	held.ranks[m.holder] |= m.bit()
}

// Lock takes the lock, and panics if that goes against the order.
func (m *Mutex[R]) Lock() {
	m.checkOrder()
	m.mu.Lock()
	m.noteTaken()
}

// TryLock takes the lock if it is free, and reports whether it was.
func (m *Mutex[R]) TryLock() bool {
	taken := m.mu.TryLock()
	if taken {
		m.noteTaken()
	}
	return taken
}

// Unlock lets go of the lock.
func (m *Mutex[R]) Unlock() {
	defer m.mu.Unlock()
	held.Lock()
	defer held.Unlock()
	if !m.nested {
		held.ranks[m.holder] &^= m.bit()
	}
	if held.ranks[m.holder] == 0 {
		delete(held.ranks, m.holder)
	}
}
