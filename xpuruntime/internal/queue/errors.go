package queue

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"

var ErrWaitOutsideCapture = fault.New(fault.Capture, "a capturing stream cannot wait for work outside its capture; "+
	"wait before the capture, or before each replay")

var ErrStreamClosed = fault.New(fault.Closed, "the stream is closed; make a new one")

var ErrForeignCapture = fault.New(fault.Capture, "another library is capturing on this stream, and its graph can "+
	"take only launches, fills and copies between buffers; end that capture first, or use another stream")
