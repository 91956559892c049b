package bind

import (
	"fmt"

	"github.com/xpuruntime/xpuruntime/cgo/caller"
	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// Only Python can put its sites into words, so an error carries their numbers, between two NULs.
func init() {
	site.Current = caller.Site
	site.Describe = func(number uint64) string { return fmt.Sprintf("\x00%d\x00", number) }
}

// SiteAddress returns where C puts the site of the calling thread's next call.
//
//bind:entry
func SiteAddress() int64 {
	return int64(caller.Address())
}

// CheckRaces returns the id of a scope in which races are checked, or are not.
//
//bind:acquire
func CheckRaces(enabled bool) int64 {
	if !enabled {
		return scopes.add(new(xr.SuspendRaceCheck()))
	}
	return scopes.add(new(xr.CheckRaces(true)))
}

// CheckingRaces returns 1 while the race checker is on.
func CheckingRaces() int64 {
	return truth(xr.CheckingRaces(), nil)
}
