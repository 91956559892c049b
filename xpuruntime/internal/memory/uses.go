package memory

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// contendedUses is how many uses of an allocation get a fence at once after a wait was added for it.
// The next such wait then covers no later work, and a wrong guess costs only so many fences.
const contendedUses = 4

// PlainLocked reports whether the operation at, on q and its track t, may use the operands with no
// further check. The caller holds the queue's lock too.
func (l Operands) PlainLocked(q *queue.Queue, t *hazard.Track, at *hazard.Stamp) bool {
	for i := range l {
		o := &l[i]
		if a := o.Memory; o.closed() || a.shared != nil && !a.leftAloneLocked(q, t) || a.unwritten != nil || a.holdsAddresses || a.contended > 0 ||
			!a.shadow.Quiet(t, o.Write) && !a.shadow.Precedes(at) || !q.Follows(a.readyAt) {
			return false
		}
	}
	return true
}

// leftAloneLocked reports whether memory that is known outside is ours, and can be reached by no other
// library and no unseen work but on q.
func (a *Allocation) leftAloneLocked(q *queue.Queue, t *hazard.Track) bool {
	if a.parent != nil || len(a.shared.exports) > 0 || a.shared.interprocess != nil {
		return false
	}
	m := ManagerOf(a.device)
	if a.shared.written.end > 0 && m.addressed > 0 {
		return false
	}
	return a.shared.slot == 0 || m.unseen.contended == 0 && m.unseen.shadow.Quiet(t, false) &&
		(len(m.handedOut) == 0 || len(m.handedOut) == 1 && m.handedOut[0].Queue() == q)
}

// Region returns the operand's bytes in its space.
func (o *Operand) Region() hazard.Region {
	return hazard.Region{Start: o.Start, End: o.Start + o.Size, Items: o.Items}
}

// QuietLocked reports whether a use of the operand on t is sure to conflict with nothing.
func (o *Operand) QuietLocked(t *hazard.Track) bool { return o.Memory.Space().shadow.Quiet(t, o.Write) }

// NearLocked returns the uses that the operand conflicts with, unless they are in order. The result is
// valid until the next call that concerns any uses.
func (o *Operand) NearLocked() []*hazard.Record {
	return o.Memory.Space().shadow.Near(o.Region(), o.Write)
}

// addNearLocked adds to stamps the last of those uses on each stream.
func (o *Operand) addNearLocked(stamps []hazard.Stamp) []hazard.Stamp {
	for _, r := range o.NearLocked() {
		stamps = hazard.Latest(stamps, &r.Stamp)
	}
	return stamps
}

// NoteUseLocked records that op touches the operand. origin is nil unless a check is to judge that.
func (o *Operand) NoteUseLocked(op *hazard.Op, mode hazard.Mode, origin *hazard.Origin) {
	a := o.Memory
	if s := &a.Space().shadow; origin != nil || o.Items != nil || !s.Renew(o.Start, o.Start+o.Size, o.Write, mode, op) {
		s.Add(&hazard.Access{Region: o.Region(), Write: o.Write, Mode: mode, Origin: origin}, op)
	}
	if a.exposed = true; a.parent != nil {
		a.shared.uses = access.Latest(a.shared.uses, op.Point())
	}
}

// NotePlainLocked records that op touches operands which PlainLocked has passed.
func (l Operands) NotePlainLocked(op *hazard.Op) {
	for i := range l {
		o := &l[i]
		if o.NoteUseLocked(op, o.Mode, nil); o.Memory.shared != nil && o.Mode != hazard.Unordered {
			if slot, addressed := o.Memory.unseenLocked(); addressed {
				slot.NoteUseLocked(op, slot.Mode, nil)
			}
		}
	}
}

// NoteContendedLocked says that a wait was added for a use of the operand.
func (o *Operand) NoteContendedLocked() {
	if !o.Memory.Space().IsForeignSpace() {
		o.Memory.Space().contended = contendedUses
	}
}

// WantsFenceLocked reports whether a use of the operand is likely to be waited for, and counts it.
func (o *Operand) WantsFenceLocked() bool {
	a := o.Memory.Space()
	if a.contended == 0 {
		return false
	}
	a.contended--
	return true
}

// PendingLocked adds to stamps the work that may write the buffer's bytes, and that which may read them
// too if asked. It is for a wait that is no operation, so unordered work counts.
func (b *Buffer) PendingLocked(stamps []hazard.Stamp, readers bool) []hazard.Stamp {
	o := b.Operand(readers)
	stamps = o.addNearLocked(stamps)
	if unseen, addressed := b.memory.unseenLocked(); addressed {
		stamps = unseen.addNearLocked(stamps)
	}
	if a := b.memory; a.parent != nil && !a.readyAt.Done() {
		stamps = hazard.Latest(stamps, &a.ready)
	}
	return stamps
}

// FollowUses makes all later work on q follow what PendingLocked gave, and a new buffer's readiness.
func FollowUses(ctx context.Context, q *queue.Queue, stamps []hazard.Stamp, readyAt access.Point) error {
	if err := q.FollowAll(ctx, stamps...); err != nil {
		return err
	}
	return q.FollowPoint(ctx, readyAt, nil)
}

// AcquitLocked keeps checks from judging those uses of the operand's bytes that match.
func (o *Operand) AcquitLocked(match func(*hazard.Record) bool) {
	if hazard.Checking() {
		for _, r := range o.Memory.Space().shadow.Near(o.Region(), true) {
			if r.Origin != nil && match(r) {
				r.Acquit()
			}
		}
	}
}
