package xpuruntime

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// CheckRaces switches the race checker on, for the whole process, until restore is called. While it
// is on, an access that nothing orders against an earlier conflicting one fails with [ErrRace]
// where it is queued, and changes nothing. XPURUNTIME_CHECK_RACES=1 switches it on from the start.
//
// Calls nest, and the newest decides. With enabled false, what is queued meanwhile races with
// nothing, and a check that is already on goes on following the order.
func CheckRaces(enabled bool) (restore func()) { return order.CheckRaces(enabled) }

// CheckingRaces reports whether the race checker is on, even if it is suspended.
func CheckingRaces() bool { return order.CheckingRaces() }

// CheckHostAccess returns [ErrRace] if array lies in a [HostView], and queued work that the host
// has not waited for conflicts with reading it, or with writing it. The checker cannot see plain
// loads and stores, so call this beside them. It does nothing while the checker is off.
func CheckHostAccess(array HostArray, write bool) error {
	return transfer.CheckHostAccess(array.impl(), write)
}
