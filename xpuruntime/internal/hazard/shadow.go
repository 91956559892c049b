package hazard

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/interval"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// MaxJudged is how many distinct accesses to one allocation a check remembers while the host has not
// waited for them. Beyond it the older half is no longer judged, which may hide a race but never
// invents one.
const MaxJudged = 8192

var check atomic.Uint64

// SetCheck gives the number of the race check that is on, or 0. Each check has a new one.
func SetCheck(number uint64) { check.Store(number) }

// Checking reports whether a race check is on. It needs no lock.
func Checking() bool { return check.Load() != 0 }

// Mode says how an access takes part in the order.
type Mode uint8

// The modes.
const (
	Certain   Mode = iota // a conflict is waited for, or is a race to a check
	Possible              // the operation may not touch the bytes, so a conflict is only ever waited for
	Unordered             // it conflicts with nothing, though the host's reads and reuse wait for it
)

// An Op is what the accesses of one operation have in common.
type Op struct {
	Stamp
	Name string
	// OnHost says that the caller's thread does the work, so that the driver orders nothing after it,
	// and it may be given up.
	OnHost bool
}

// An Origin says who made an access that a check judges.
type Origin struct {
	Name   string
	Stream any
	Site   uint64
	// Replayed says that the access is a graph's, whose node was captured at NodeSite.
	Replayed bool
	NodeSite uint64
	// Owner tells apart the holders of memory that share a shadow.
	Owner any

	check uint64
}

// An Access is a read or a write of part of an allocation.
type Access struct {
	Region
	Write  bool
	Mode   Mode
	Origin *Origin // nil unless a check is to judge it
}

// A Record is the last time that one stream made an access.
type Record struct {
	Access
	Op
	// Age is higher for a later record, of any shadow.
	Age uint64

	room *Origin // for its own copy
}

// Judged reports whether the check that is on judges the record.
func (r *Record) Judged() bool { return r.Origin != nil && r.Origin.check == check.Load() }

// Acquit keeps checks from judging the record. Conflicts with it are still waited for.
func (r *Record) Acquit() { r.setOrigin(nil) }

func (r *Record) setOrigin(origin *Origin) {
	if r.Origin != nil {
		r.track.judged--
	}
	if r.Origin = origin; origin != nil {
		if r.room == nil {
			r.room = new(Origin)
		}
		*r.room = *origin
		r.Origin, r.room.check = r.room, check.Load()
		r.track.judged++
		r.track.list(withJudged)
	}
}

// spent reports whether neither a wait nor a verdict can depend on the record.
func (r *Record) spent() bool {
	return r.Point().Done() && (!r.Judged() || new(Stamp).Follows(&r.Stamp))
}

// precedes reports whether the device runs the access before the operation at.
func (r *Record) precedes(at *Stamp) bool { return !r.OnHost && at.Follows(&r.Stamp) }

type node = interval.Node[Record]

// Shared by all shadows, so that steady work allocates nothing.
var (
	lastAge uint64
	spare   []*node
	nodes   []*node
	records []*Record
)

const maxSpare = 4096

// A Shadow holds the accesses to one allocation that have not finished, or that a check may yet need.
// Reads lie apart, since a reader need not look at them, however many there are.
type Shadow struct {
	trees         [2]interval.Tree[Record] // of reads and of writes
	recent        [2]*node
	sole          *Track // that all the records are of, or nil
	size, sweepAt int32
}

func side(write bool) int {
	if write {
		return 1
	}
	return 0
}

// Quiet reports whether an access by t is sure to conflict with nothing.
func (s *Shadow) Quiet(t *Track, write bool) bool {
	return s.sole == t || s.size == 0 || !write && s.trees[1].Empty()
}

// Precedes reports whether the operation at is sure to follow every access. It looks only at the last
// read and the last write, which are all there is when one stream hands memory to another.
func (s *Shadow) Precedes(at *Stamp) bool {
	left := s.size
	for _, n := range s.recent {
		if n != nil && n.Value.precedes(at) {
			left--
		}
	}
	return left == 0
}

// Near returns the records that share a byte with a region: writes, and reads too if asked. It drops
// those that are spent. The result is valid until the next call on any shadow.
func (s *Shadow) Near(region Region, reads bool) []*Record {
	clear(records)
	records, nodes = records[:0], s.trees[1].Overlapping(nodes[:0], region.Start, region.End)
	if reads {
		nodes = s.trees[0].Overlapping(nodes, region.Start, region.End)
	}
	before := s.size
	for _, n := range nodes {
		if r := &n.Value; r.spent() {
			s.drop(n)
		} else if r.overlaps(region) {
			records = append(records, r)
		}
	}
	if s.size < before && s.sole == nil && s.size <= fewRecords {
		s.findSole()
	}
	return records
}

// fewRecords is how many are worth a look by findSole, and not yet worth a sweep.
const fewRecords = 8

// findSole makes memory quiet again that one stream has taken over from another.
func (s *Shadow) findSole() {
	if all := s.allNodes(); len(all) > 0 && !slices.ContainsFunc(all, func(n *node) bool { return n.Value.track != all[0].Value.track }) {
		s.sole = all[0].Value.track
	}
}

func (s *Shadow) allNodes() []*node {
	nodes = s.trees[1].Overlapping(s.trees[0].Overlapping(nodes[:0], 0, math.MaxInt), 0, math.MaxInt)
	return nodes
}

// All is Near for every access.
func (s *Shadow) All() []*Record { return s.Near(Region{End: math.MaxInt}, true) }

func (s *Shadow) drop(n *node) {
	i := side(n.Value.Write)
	s.trees[i].Remove(n)
	if s.size--; s.recent[i] == n {
		s.recent[i] = nil
	}
	recycle(n)
}

// recycle keeps a node that its shadow no longer has for later use.
func recycle(n *node) {
	n.Value.Acquit()
	if n.Value.room != nil {
		*n.Value.room = Origin{}
	}
	if n.Value = (Record{room: n.Value.room}); len(spare) < maxSpare {
		spare = append(spare, n)
	}
}

// tieOf tells apart the records of one range.
func tieOf(mode Mode, op *Op) uint64 {
	return op.track.id<<4 | uint64(mode)<<2 | uint64(side(op.OnHost))<<1
}

// Renew is Add for an unjudged access that repeats the last of its kind, and reports whether it does.
func (s *Shadow) Renew(start, end int, write bool, mode Mode, op *Op) bool {
	n := s.recent[side(write)]
	if n == nil || n.Start != start || n.End != end || n.Tie != tieOf(mode, op) || n.Value.Origin != nil {
		return false
	}
	lastAge++
	r := &n.Value
	r.seq, r.after, r.lastBarrier, r.nextBarrier, r.Name, r.Age = op.seq, op.after, op.lastBarrier, op.nextBarrier, op.Name, lastAge
	return true
}

// Add records an access by op.
func (s *Shadow) Add(a *Access, op *Op) {
	if a.Start >= a.End {
		return
	}
	lastAge++
	if a.Origin != nil && !op.OnHost {
		s.supersede(a, op)
	}
	i, tie := side(a.Write), tieOf(a.Mode, op)
	n := s.recent[i]
	if a.Items != nil {
		n = s.insert(a, op, lastAge<<1|1) // its range does not say which bytes it has
	} else if n == nil || n.Start != a.Start || n.End != a.End || n.Tie != tie {
		if n = s.trees[i].Find(a.Start, a.End, tie); n == nil {
			n = s.insert(a, op, tie)
		}
		s.recent[i] = n
	}
	r := &n.Value
	if r.Op, r.Age = *op, lastAge; r.Origin != nil || a.Origin != nil {
		r.setOrigin(a.Origin)
	}
}

// supersede acquits the records that a stands for: whatever would race with those does so with it.
func (s *Shadow) supersede(a *Access, op *Op) {
	for _, r := range s.Near(a.Region, true) {
		if r.Origin != nil && (a.Write || !r.Write) && a.covers(r.Region) && op.Follows(&r.Stamp) {
			r.Acquit()
		}
	}
}

func (s *Shadow) insert(a *Access, op *Op, tie uint64) (n *node) {
	if s.size > max(s.sweepAt, fewRecords) {
		s.sweep()
	}
	if n = xslices.Pop(&spare); n == nil {
		n = new(node)
	}
	n.Start, n.End, n.Tie = a.Start, a.End, tie
	n.Value.Region, n.Value.Write, n.Value.Mode = a.Region, a.Write, a.Mode
	s.trees[side(a.Write)].Insert(n)
	if s.size++; s.size == 1 {
		s.sole = op.track
	} else if s.sole != op.track {
		s.sole = nil
	}
	return n
}

func (s *Shadow) sweep() {
	if judged := slices.DeleteFunc(s.All(), func(r *Record) bool { return !r.Judged() }); len(judged) > MaxJudged {
		slices.SortFunc(judged, func(a, b *Record) int { return cmp.Compare(a.Age, b.Age) })
		for _, r := range judged[:len(judged)-MaxJudged/2] {
			r.Acquit()
		}
		s.All()
	}
	s.sweepAt = min(2*s.size+16, max(MaxJudged, s.size+s.size/8))
}

// Free forgets every access, and adds to points those that have not finished, and the work that made the
// memory ready. The stream of the newest access comes last.
//
// It leaves out what the newest follows, unless that is on home, the stream that allocates. A consumer that
// got its block back at once would make the producer of the next batch wait for it.
func (s *Shadow) Free(points []access.Point, readyAt access.Point, home *access.Timeline) []access.Point {
	if s.size == 0 {
		return access.Latest(points, readyAt)
	}
	all := s.allNodes()
	newest := &all[0].Value
	for _, n := range all[1:] {
		if n.Value.Age > newest.Age {
			newest = &n.Value
		}
	}
	for _, n := range all {
		if r := &n.Value; r.track == newest.track || newest.OnHost || newest.track.timeline == home || !r.precedes(&newest.Stamp) {
			points = access.Latest(points, r.Point())
		} else if readyAt.Timeline == r.track.timeline && readyAt.Seq <= r.seq {
			readyAt = access.Point{}
		}
	}
	points = access.Latest(points, readyAt)
	for i, last := 0, len(points)-1; i < last; i++ {
		if points[i].Timeline == newest.track.timeline {
			points[i], points[last] = points[last], points[i]
		}
	}
	for _, n := range all {
		recycle(n)
	}
	*s = Shadow{}
	return points
}
