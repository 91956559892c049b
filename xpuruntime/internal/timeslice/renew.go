//go:build timeslice && !go1.27

package timeslice

import _ "unsafe" // for go:linkname

// processor is the start of runtime.p.
type processor struct {
	id        int32
	_         uint32
	_         uintptr
	schedtick uint32
}

//go:linkname pin runtime.procPin
func pin() int

//go:linkname unpin runtime.procUnpin
func unpin()

// These two lists move only while the world is stopped, which pin prevents.
var (
	//go:linkname processors runtime.allp
	processors []*processor
	//go:linkname idleMask runtime.idlepMask
	idleMask []uint32
)

// Renew starts a new time slice for the caller, if other goroutines have processors to spare.
// Otherwise the monitor is what keeps the caller from starving them.
//
//go:norace
func Renew() {
	id := pin()
	if idle := idleMask[0]; idle&(idle-1) != 0 {
		processors[id].schedtick++
	}
	unpin()
}
