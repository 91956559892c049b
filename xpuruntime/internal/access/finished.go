package access

func RangesOverlap(start, size, otherStart, otherSize int) bool {
	return max(start, otherStart) < min(start+size, otherStart+otherSize)
}

// Finished polls for points, and reports whether all are done.
func Finished(points ...Point) bool {
	for _, p := range points {
		if !p.Done() {
			if p.Timeline.Queue.Poll(); !p.Done() {
				return false
			}
		}
	}
	return true
}
