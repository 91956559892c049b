package bind

import (
	"context"
	"strings"
	"sync/atomic"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// A profile keeps its timeline once the work is done.
type profile struct {
	*xr.Profile
	timeline atomic.Pointer[xr.Timeline]
}

// StartProfile returns the id of a profile that is recording. Close stops it.
//
//bind:acquire
func StartProfile(maxSpans int64) int64 {
	p, err := xr.StartProfile(xr.ProfileConfig{MaxSpans: int(maxSpans)})
	return profiles.made(&profile{Profile: p}, err)
}

// AwaitProfile waits for the times of a profile's work. The three calls below need it done.
//
//bind:wait
func AwaitProfile(id, slice int64) int64 {
	p := profiles.get(id)
	if p.timeline.Load() != nil {
		return statusOK
	}
	return within(slice, func(ctx context.Context) int64 {
		timeline, err := p.Timeline(ctx)
		p.timeline.CompareAndSwap(nil, timeline)
		return statusOf(err)
	})
}

// ProfileTimeline replies with a profile's spans and memory samples.
func ProfileTimeline(id int64) int64 {
	return reply(*profiles.get(id).timeline.Load(), nil)
}

// ProfileSummary replies with a profile's summary.
func ProfileSummary(id int64) int64 {
	return reply(profiles.get(id).timeline.Load().Summary(), nil)
}

// ProfileTrace replies with the text of a profile's trace.
func ProfileTrace(id int64) int64 {
	var text strings.Builder
	err := profiles.get(id).timeline.Load().WriteChromeTrace(&text)
	return reply(text.String(), err)
}

// Annotate returns the id of a scope that has a name, given as JSON, in the recording profile.
//
//bind:acquire
func Annotate(name string) int64 {
	return scopes.add(new(xr.AnnotateThread(decode[string](name))))
}
