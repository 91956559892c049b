package bind

import (
	"sync/atomic"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/toolkit"
)

// exitPatience bounds the wait for a call that cannot be cancelled, such as one of NVRTC's.
const exitPatience = 5 * time.Second

// longCalls counts the jobs that run, and the calls that may take a slice.
var longCalls atomic.Int64

// OpenGates opens every gate, so that exit can wait for the callbacks behind them.
func OpenGates() {
	gates.each((*xr.Gate).Open)
}

// PrepareExit opens every gate and stops cleaning up. Python code may still run after it.
func PrepareExit() {
	OpenGates()
	xr.StopCleanup()
}

// FinishExit ends what daemon threads and interrupted calls have left running. Otherwise the exit
// handlers of the driver and NVRTC would run beside it, and a compiler would outlive the process.
// It is called once no Python thread can run any more.
//
//bind:entry
func FinishExit() {
	OpenGates() // any that were closed after PrepareExit
	jobs.each(func(j *job) { j.cancel() })
	xr.PrepareExit()
	for deadline := time.Now().Add(exitPatience); (longCalls.Load() > 0 || toolkit.Busy()) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}
