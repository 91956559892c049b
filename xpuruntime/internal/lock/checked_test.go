//go:build lockrank

package lock

import "testing"

func panics(call func()) (did bool) {
	defer func() { did = recover() != nil }()
	call()
	return false
}

func TestOnlyAWaitAgainstTheOrderPanics(t *testing.T) {
	var pool Mutex[GraphPool]
	var queue, otherQueue Mutex[Queue]
	queue.Lock()
	if !otherQueue.TryLock() {
		t.Fatal("a free lock was not taken")
	}
	otherQueue.Unlock()
	for name, wait := range map[string]func(){
		"a lower rank":       pool.Lock,
		"the same rank":      otherQueue.Lock,
		"one with a context": func() { _ = pool.LockContext(t.Context()) },
	} {
		if !panics(wait) {
			t.Errorf("a wait for %s passed", name)
		}
	}
	State.Lock()
	State.Unlock()

	elsewhere := make(chan bool)
	go func() { elsewhere <- panics(func() { pool.Lock(); pool.Unlock() }) }()
	if <-elsewhere {
		t.Error("one goroutine's locks counted for another")
	}
	if queue.Unlock(); panics(pool.Lock) {
		t.Error("a lock that was let go still counts")
	}
}
