package queue

import "unsafe"

// maxLocals is how many packages may keep state for each queue, and for each device.
const maxLocals = 4

type locals [maxLocals]unsafe.Pointer

var (
	queueLocals  []func() unsafe.Pointer
	deviceLocals []func(*Device) unsafe.Pointer
)

// A Local is a T for every queue, as a thread-local is for every thread. It is how a package above
// keeps state of its own for a queue, under whichever lock it chooses.
type Local[T any] int

// NewLocal gives every queue a zero T. Call it while packages initialise.
func NewLocal[T any]() Local[T] {
	queueLocals = append(queueLocals, func() unsafe.Pointer { return unsafe.Pointer(new(T)) })
	return Local[T](len(queueLocals) - 1)
}

// Of returns the queue's T.
func (l Local[T]) Of(q *Queue) *T { return (*T)(q.locals[l]) }

// A DeviceLocal is a [Local] for devices.
type DeviceLocal[T any] int

// NewDeviceLocal gives every device the T that open makes for it. Call it while packages initialise.
func NewDeviceLocal[T any](open func(*Device) *T) DeviceLocal[T] {
	deviceLocals = append(deviceLocals, func(d *Device) unsafe.Pointer { return unsafe.Pointer(open(d)) })
	return DeviceLocal[T](len(deviceLocals) - 1)
}

// Of returns the device's T.
func (l DeviceLocal[T]) Of(d *Device) *T { return (*T)(d.locals[l]) }

func (q *Queue) makeLocals() {
	for i, open := range queueLocals {
		q.locals[i] = open()
	}
}
