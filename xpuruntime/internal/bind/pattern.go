package bind

import (
	"sync"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// A pattern is an object behind one of the concurrency classes. drop never blocks.
type pattern interface{ drop() }

var patterns = table[pattern]{tag: tagPattern}

func addPattern(p pattern, err error) int64 { return patterns.made(&p, err) }

func patternOf[T any](id int64) T { return (*patterns.get(id)).(T) }

// streamIDs gives one lasting id to each stream that a pattern made. Python owns the id from the
// first time that it sees it.
type streamIDs struct {
	mu  sync.Mutex
	ids map[*xr.Stream]int64
}

func (l *streamIDs) of(s *xr.Stream) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ids[s] == 0 {
		if l.ids == nil {
			l.ids = map[*xr.Stream]int64{}
		}
		l.ids[s] = streams.add(s)
	}
	return l.ids[s]
}

// only returns the ids of streams, and forgets all others.
func (l *streamIDs) only(streams []*xr.Stream) []int64 {
	ids, kept := make([]int64, len(streams)), map[*xr.Stream]int64{}
	for i, s := range streams {
		ids[i] = l.of(s)
		kept[s] = ids[i]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = kept
	return ids
}

// forget returns the id that a stream had, or 0.
func (l *streamIDs) forget(s *xr.Stream) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := l.ids[s]
	delete(l.ids, s)
	return id
}
