package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/cgo/caller"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

// Profile records what every stream of the process does, with the devices' own times.
type Profile profiler.Profile

type (
	// Timeline is what a [Profile] recorded. It has the methods Summary and WriteChromeTrace.
	Timeline = timeline.Timeline
	// Span is a kernel, copy, fill, replay, wait or annotation of a [Timeline].
	Span = timeline.Span
	// Lane is the stream, or the host's thread, of a [Span].
	Lane = timeline.Lane
	// MemorySample is the memory in use at one time of a [Timeline].
	MemorySample = timeline.MemorySample
	// ProfileSummary sums a [Timeline] up.
	ProfileSummary = timeline.Summary
)

// DefaultMaxSpans is how many spans a profile keeps unless it is told otherwise.
const DefaultMaxSpans = profiler.DefaultMaxSpans

// ProfileConfig describes a new profile.
type ProfileConfig struct {
	// MaxSpans bounds the spans that are kept, and the memory samples. The oldest go first.
	// 0 is [DefaultMaxSpans].
	MaxSpans int
}

// StartProfile starts recording. One profile records at a time. The caller closes it.
func StartProfile(config ProfileConfig) (*Profile, error) {
	p, err := profiler.Start(config.MaxSpans)
	if err != nil {
		return nil, err
	}
	for _, d := range queue.AllDevices() {
		for kind := DeviceMemory; kind <= ManagedMemory; kind++ {
			if stats := memory.ManagerOf(d).Pool().Stats(kind); stats.Allocated > 0 {
				p.SampleMemory(d, kind, stats)
			}
		}
	}
	return (*Profile)(p), nil
}

// Stop ends the recording, and any annotation that is open. It does not wait for the work.
func (p *Profile) Stop() { p.impl().Stop() }

// Timeline stops the profile, waits for the work that it saw queued, and returns the record.
func (p *Profile) Timeline(ctx context.Context) (*Timeline, error) { return p.impl().Timeline(ctx) }

// Close stops the profile, and gives up the times of work that is still running.
func (p *Profile) Close() { p.impl().Close() }

// Annotate names the time until end is called, in the profile that is recording, if one is. The
// name also marks the work that is queued meanwhile, where and when it runs.
func Annotate(name string) (end func()) { return profiler.Annotate(name, 0) }

// AnnotateThread is [Annotate] for a goroutine that is locked to its thread. It leaves out the work
// of other threads that annotate.
func AnnotateThread(name string) (end func()) { return profiler.Annotate(name, caller.Thread()) }
