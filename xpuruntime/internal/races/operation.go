package races

// An Origin says who made an access. It is only carried along, for the report.
type Origin struct {
	Name   string
	Stream any
	Site   uint64

	// Replayed says that the access is a graph's, whose node was captured at NodeSite.
	Replayed bool
	NodeSite uint64
}

// An Access is a read or a write of part of an allocation.
type Access struct {
	Shadow *Shadow
	Region
	Write bool
	// Unjudged accesses race with nothing, but a wait for their bytes covers them.
	Unjudged bool
	// Owner tells apart the holders of memory that share a shadow; see [Shadow.Disown].
	Owner  any
	Origin Origin
}

// An Operation is the accesses of one call. They never race with one another.
type Operation struct {
	Accesses []Access
	// After is what it follows apart from its stream's order.
	After []Stamp
	// Initialises says that all later accesses to the first one's allocation follow it.
	Initialises bool
	// Provisional says that it may yet be withdrawn.
	Provisional bool
}

// A Race is two conflicting accesses that nothing orders.
type Race struct{ Earlier, Later Access }

func (op *Operation) stampOn(t *Track, after []Stamp) Stamp {
	at := t.next()
	for _, earlier := range op.After {
		at = at.join(earlier)
	}
	for _, earlier := range after {
		at = at.join(earlier)
	}
	for i := range op.Accesses {
		at = at.join(op.Accesses[i].Shadow.readyAt)
	}
	return at
}

func (op *Operation) raceAt(at Stamp) *Race {
	for i := range op.Accesses {
		a := &op.Accesses[i]
		if r := a.Shadow.conflict(a, at); r != nil {
			return &Race{r.Access, *a}
		}
	}
	return nil
}

// Check returns a race that op would be part of if it were queued now, after these stamps too.
// It changes nothing.
func (t *Track) Check(op *Operation, after ...Stamp) *Race { return op.raceAt(op.stampOn(t, after)) }

// Queue adds op to the track, or returns its race and changes nothing.
func (t *Track) Queue(op *Operation) *Race {
	at := op.stampOn(t, nil)
	if race := op.raceAt(at); race != nil {
		return race
	}
	t.enter(op, at)
	return nil
}

func (t *Track) enter(op *Operation, at Stamp) {
	t.records++ // or the operation would be past before its records are in
	t.commit(at)
	for i := range op.Accesses {
		a := &op.Accesses[i]
		a.Shadow.add(a, at, !op.Provisional)
	}
	if op.Initialises {
		op.Accesses[0].Shadow.readyAt = at
	}
	t.release(1)
}

// CheckHost returns a race that op would be part of if the host did it now.
func CheckHost(op *Operation) *Race { return op.raceAt(Stamp{}) }

// A Graph judges operations that are ordered only by edges. They are numbered from 0 as added.
type Graph struct {
	device Device
	stamps []Stamp
}

// Len returns how many operations have been added.
func (g *Graph) Len() int { return len(g.stamps) }

// place returns a track that an operation after these can continue, and their stamps.
func (g *Graph) place(after []int) (t *Track, stamps []Stamp) {
	for _, earlier := range after {
		s := g.stamps[earlier]
		if stamps = append(stamps, s); t == nil && s.epoch == s.track.newest.epoch {
			t = s.track
		}
	}
	if t == nil {
		t = g.device.NewTrack(NonBlocking)
	}
	return t, stamps
}

// Check returns a race that op would be part of. It changes nothing.
func (g *Graph) Check(op *Operation, after []int) *Race {
	t, stamps := g.place(after)
	return t.Check(op, stamps...)
}

// Add adds op, race or not.
func (g *Graph) Add(op *Operation, after []int) {
	t, stamps := g.place(after)
	t.enter(op, op.stampOn(t, stamps))
	g.stamps = append(g.stamps, t.newest)
}
