//go:build timeslice && !go1.27

package timeslice

import (
	"runtime"
	"testing"
)

// ticksOver returns how far the caller's counter moves over call.
//
//go:norace
func ticksOver(t *testing.T, call func()) uint32 {
	id := pin()
	p := processors[id]
	before, found := p.schedtick, int(p.id)
	call()
	moved := p.schedtick - before
	unpin()
	if found != id {
		t.Fatalf("processor %d says that it is %d", id, found)
	}
	return moved
}

//go:norace
func TestTheCounterIsTheSchedulers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	only := processors[0]
	before := only.schedtick
	for range 1000 {
		runtime.Gosched()
	}
	if moved := only.schedtick - before; moved < 1000 || moved > 2000 {
		t.Fatalf("yielding 1,000 times moved it by %d", moved)
	}
}

func TestRenewsOnlyWithProcessorsToSpare(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct{ processors, ticks uint32 }{{1, 0}, {2, 0}, {8, 1}} {
		runtime.GOMAXPROCS(int(c.processors))
		if moved := ticksOver(t, Renew); moved != c.ticks {
			t.Errorf("with %d processors the counter moved by %d", c.processors, moved)
		}
	}
}
