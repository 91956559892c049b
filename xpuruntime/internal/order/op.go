package order

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// An Op is an operation that is about to be queued, or an access by the host.
type Op struct {
	hazard.Op
	Queue     *queue.Queue // nil for the host
	Unordered bool
	Waits     []Wait

	judged bool
	site   uint64
	origin hazard.Origin // scratch
}

// A Node says which part of a graph an operand of a replay belongs to.
type Node struct {
	Name     string
	Site     uint64
	Unjudged bool
}

// A Wait is an earlier operation that a later one must follow.
type Wait struct {
	queue.AddedWait
	on    hazard.Stamp // the earlier operation
	at    hazard.Stamp // the waiting queue, from the wait on
	point access.Point
	age   uint64
	// A conflict is shown to the user. The rest is the runtime's own business, such as reused memory.
	conflict bool
}

// BeginLocked readies the operation for ExamineLocked and NoteLocked.
func (op *Op) BeginLocked() {
	scope := Current()
	op.Unordered = op.Unordered || scope == Unordered
	if op.judged = scope == Checking && !op.Unordered; op.judged {
		op.site = site.Current()
	}
}

func (op *Op) modeOf(o *memory.Operand) hazard.Mode {
	if op.Unordered {
		return hazard.Unordered
	}
	return o.Mode
}

func (op *Op) originOf(o *memory.Operand, node *Node) *hazard.Origin {
	if !op.judges(o, node) {
		return nil
	}
	origin := &op.origin
	*origin = hazard.Origin{Name: op.Name, Site: op.site, Owner: o.Memory}
	if op.Queue != nil {
		origin.Stream = op.Queue.Owner()
	}
	if node != nil {
		origin.Name, origin.NodeSite, origin.Replayed = node.Name, node.Site, true
	}
	return origin
}

func (op *Op) judges(o *memory.Operand, node *Node) bool {
	return op.judged && o.Mode == hazard.Certain && (node == nil || !node.Unjudged)
}

func (op *Op) follows(p access.Point) bool { return p.Done() || op.Queue != nil && op.Queue.Follows(p) }

// AfterLocked has the operation follow an earlier one in any case, such as the one that makes its memory
// ready. s, which may stand for nothing, is the stamp of p. Call it before ExamineLocked.
func (op *Op) AfterLocked(p access.Point, s *hazard.Stamp) {
	if !op.follows(p) && (s.Point() != p || !op.Follows(s)) {
		op.Waits = append(op.Waits, Wait{point: p, age: math.MaxUint64})
	}
	if op.Queue != nil {
		op.Join(s)
	}
}

// ExamineLocked adds to Waits what the operand conflicts with, or returns a race. node is nil unless the
// operation is a replay. The caller holds the queue's lock too.
func (op *Op) ExamineLocked(o *memory.Operand, node *Node) error {
	if op.modeOf(o) == hazard.Unordered || op.Queue != nil && o.QuietLocked(op.Queue.TrackLocked()) {
		return nil
	}
	for _, r := range o.NearLocked() {
		ordered := r.Mode == hazard.Unordered || op.Follows(&r.Stamp)
		if !ordered && r.Judged() && op.judges(o, node) {
			later := hazard.Access{Region: o.Region(), Write: o.Write, Origin: op.originOf(o, node)}
			return RaceError(r.Access, later, false)
		}
		if (!ordered || r.OnHost && r.Mode != hazard.Unordered) && !op.follows(r.Point()) {
			op.addWait(r)
			o.NoteContendedLocked()
		}
	}
	return nil
}

func (op *Op) addWait(r *hazard.Record) {
	w := Wait{AddedWait: queue.AddedWait{Earlier: r.Name, Later: op.Name}, on: r.Stamp, point: r.Point(), age: r.Age, conflict: true}
	i := slices.IndexFunc(op.Waits, func(other Wait) bool { return other.conflict && other.point.Timeline == w.point.Timeline })
	if i < 0 {
		op.Waits = append(op.Waits, w)
	} else if op.Waits[i].point.Seq < w.point.Seq {
		op.Waits[i] = w
	}
}

// NoteLocked records the operand as a use, once the operation has its place.
func (op *Op) NoteLocked(o *memory.Operand, node *Node) {
	o.NoteUseLocked(&op.Op, op.modeOf(o), op.originOf(o, node))
}

// Follow puts waits on q, the latest first, since that may follow the others. The caller holds no
// queue's lock.
func Follow(ctx context.Context, q *queue.Queue, waits []Wait) error {
	slices.SortFunc(waits, func(a, b Wait) int { return cmp.Compare(b.age, a.age) })
	for i := range waits {
		w := &waits[i]
		if !w.conflict {
			if err := q.FollowPoint(ctx, w.point, nil); err != nil {
				return err
			}
			continue
		}
		lock.State.Lock()
		covered := i > 0 && new(q.TrackLocked().Newest()).Follows(&w.on)
		lock.State.Unlock()
		if covered {
			continue
		}
		if err := q.FollowPoint(ctx, w.point, &w.AddedWait); err != nil {
			return err
		}
		lock.State.Lock()
		// A check must not take for order what depends on timing, as this wait does.
		if noteAddedLocked(q, w); !hazard.Checking() {
			q.TrackLocked().Wait(&w.on)
		}
		lock.State.Unlock()
	}
	return nil
}

// Await makes the waits of conflicts on the host.
func Await(ctx context.Context, waits []Wait) error {
	for i := range waits {
		if err := queue.Await(ctx, waits[i].on); err != nil {
			return err
		}
	}
	return nil
}
