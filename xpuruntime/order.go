package xpuruntime

import (
	"context"
	"log"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// Unordered returns a view of the stream. Work that is queued through it gets no wait for the bytes that
// it shares with other streams' work, and causes none. That is plain CUDA, for atomics and for kernels
// that share a buffer on purpose. In all else the view is the stream.
func (s *Stream) Unordered() *Stream {
	options := s.impl().Options()
	options.Unordered = true
	return (*Stream)(s.impl().With(options))
}

// CheckRaces switches the race checker on, for the whole process, until restore is called. While it
// is on, an access that would get a wait for an earlier one fails with [ErrRace] instead, and changes
// nothing. XPURUNTIME_CHECK_RACES=1 switches it on from the start.
//
// Calls nest, and the newest decides. With enabled false, all that the process queues meanwhile is
// [Stream.Unordered], and a check that is already on goes on following the order.
func CheckRaces(enabled bool) (restore func()) {
	if enabled {
		return order.Open(order.Checking)
	}
	return order.Open(order.Unordered)
}

// SuspendRaceCheck is CheckRaces(false) that leaves work ordered: waits are added as with no check.
// For bindings.
func SuspendRaceCheck() (restore func()) { return order.Open(order.Waiting) }

// CheckingRaces reports whether the race checker is on, even if it is suspended.
func CheckingRaces() bool {
	order.ReadSetting()
	return hazard.Checking()
}

// WaitForHostAccess waits for the queued work that conflicts with reading array, or with writing it, if
// it lies in a [HostView]. The runtime cannot see plain loads and stores, so call this before them.
// While races are checked it is [CheckHostAccess].
func WaitForHostAccess(ctx context.Context, array HostArray, write bool) error {
	return fault.During("host access", transfer.HostAccess(ctx, array.impl(), write, true))
}

// CheckHostAccess returns [ErrRace] if array lies in a [HostView], and queued work that the host
// has not waited for conflicts with reading it, or with writing it. It does nothing while the checker
// is off.
func CheckHostAccess(array HostArray, write bool) error {
	return fault.During("host access", transfer.HostAccess(context.Background(), array.impl(), write, false))
}

// OnWarning has warn called, on a goroutine of the runtime's, in place of log.Print. There is one warning,
// given once: that the host has waited for ten seconds behind a wait that the runtime added. nil restores
// the default.
func OnWarning(warn func(message string)) {
	if warn == nil {
		warn = func(message string) { log.Print("xpuruntime: ", message) }
	}
	order.Warn.Store(&warn)
}

func init() { OnWarning(nil) }
