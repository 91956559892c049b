package bind

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/inbox"

type loopInbox struct{ *inbox.Inbox }

func (box loopInbox) drop() { box.Close() }

// NewInbox returns the id of an empty inbox.
func NewInbox() int64 {
	box, err := inbox.New()
	return addPattern(loopInbox{box}, err)
}

// InboxDescriptor returns the descriptor to poll. It stays the inbox's.
func InboxDescriptor(id int64) int64 {
	return int64(patternOf[loopInbox](id).Descriptor())
}

// Watch posts a new, positive number to an inbox once the target is ready: a stream, an event, a
// channel's turn or a pipeline's step.
func Watch(id, number, target int64) int64 {
	return statusOf(patternOf[loopInbox](id).Watch(number, notifierOf(target)))
}

type notifier interface {
	WhenReady(func(error)) (func() bool, error)
}

func notifierOf(target int64) inbox.Notifier {
	switch target >> tagShift {
	case tagStream:
		return streams.get(target).WhenDone
	case tagEvent:
		return events.get(target).WhenDone
	}
	return patternOf[notifier](target).WhenReady
}

// NextFinished returns the number of the oldest finished wait, or 0.
func NextFinished(id int64) int64 {
	return patternOf[loopInbox](id).Next()
}

// EndWatch forgets a wait, and returns its failure if it has finished with one.
func EndWatch(id, number int64) int64 {
	return statusOf(patternOf[loopInbox](id).End(number))
}
