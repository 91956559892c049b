package driver

import "sync"

// A SharedStream is another library's stream, which that library may destroy once we have no
// users of it. So the last user leaves a mark behind, and after that only marks are asked.
type SharedStream struct {
	Stream
	mu    sync.Mutex // held across questions to the driver, which do not block
	users int
}

func (s *SharedStream) Query() (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		return false, nil
	}
	return s.Stream.Query()
}

func (s *SharedStream) ForeignCapture() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.users > 0 && s.Stream.ForeignCapture()
}

// Count changes the number of users, unless it is at floor or below, and reports whether it did.
func (s *SharedStream) Count(change, floor int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users <= floor {
		return false
	}
	s.users += change
	return true
}

func (s *SharedStream) Unused() bool { return !s.Count(0, 0) }
