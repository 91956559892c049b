package order

import (
	"fmt"
	"go/token"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// RaceError returns the error for a race between streams, or between the branches of a graph.
func RaceError(earlier, later hazard.Access, inGraph bool) error {
	alloc := later.Origin.Owner.(*memory.Allocation).Space()
	var what string
	switch {
	case alloc.IsForeignSpace():
		what = "another library's array"
	case alloc.IsCode():
		what = "a module's variable on " + alloc.Device().String()
	default:
		what = fmt.Sprintf("%s of %s memory on %s", dtype.FormatBytes(alloc.Size()), alloc.Kind(), alloc.Device())
	}
	if alloc.IsForeignSpace() || alloc.IsCode() { // its offsets are addresses
		shift := min(earlier.Start, later.Start)
		for _, a := range []*hazard.Access{&earlier, &later} {
			a.Start, a.End = a.Start-shift, a.End-shift
		}
	}
	if inGraph {
		what += ", between two branches of a graph"
	}
	return fault.New(fault.Race, "nothing orders these two accesses to %s\n  earlier: %s\n  later: %s\n%s",
		what, describeAccess(&earlier), describeAccess(&later), remedy(earlier.Origin, later.Origin, inGraph))
}

func describeAccess(a *hazard.Access) string {
	var text strings.Builder
	text.WriteString(a.Origin.Name)
	if a.Origin.Replayed {
		text.WriteString(", in a graph replay,")
	}
	verb := "reads"
	if a.Write {
		verb = "writes"
	}
	if a.Items != nil {
		verb += " some of"
	}
	fmt.Fprintf(&text, " %s bytes %d:%d", verb, a.Start, a.End)
	if s, _ := a.Origin.Stream.(*queue.Stream); s != nil {
		text.WriteString(" on " + s.String())
	}
	if a.Origin.Site != 0 {
		text.WriteString("\n    at " + site.Describe(a.Origin.Site))
	}
	if a.Origin.NodeSite != 0 {
		text.WriteString("\n    captured at " + site.Describe(a.Origin.NodeSite))
	}
	return text.String()
}

var earlierStream, laterStream = fault.Spell("earlierStream", "earlier_stream"), fault.Spell("laterStream", "later_stream")

func remedy(first, second *hazard.Origin, inGraph bool) string {
	earlier := variableFor(first.Stream, earlierStream)
	if second.Stream == nil {
		return fmt.Sprintf("To order them, call %s.%s first, or take a new %s, which waits.",
			earlier, fault.Spell("Synchronize", "synchronize()"), fault.Spell("HostView", "host_view()"))
	}
	later := variableFor(second.Stream, laterStream)
	if later == earlier {
		earlier, later = earlierStream, laterStream
	}
	text := fmt.Sprintf("To order them, call %s.%s(%s) between the two, or %s on an event "+
		"recorded after the earlier one.", later, fault.Spell("WaitStream", "wait_stream"), earlier, fault.Spell("WaitEvent", "wait_event"))
	if inGraph {
		text += " A capture with " + fault.Spell("GraphConfig.Parallel", "parallel=True") + " finds that order by itself."
	}
	return text
}

// variableFor guesses what the user's program calls a stream.
func variableFor(stream any, otherwise string) string {
	switch s, _ := stream.(*queue.Stream); {
	case s == nil:
	case s.Queue().Legacy():
		return fault.Spell("device.DefaultStream()", "device.default_stream")
	case token.IsIdentifier(s.Name()):
		return s.Name()
	}
	return otherwise
}
