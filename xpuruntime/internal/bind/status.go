package bind

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

//bind:shared
const (
	statusOK      = 0
	statusPending = -1 // the slice of time ran out and nothing changed: call again
	statusMiss    = -2 // the cache had no block: call Allocate
	statusAsk     = -3 // nothing changed: call again with the libraries' current streams
)

// exceptions names the Python class of each kind of error.
var exceptions = map[fault.Kind]string{
	fault.Runtime:     "XpuRuntimeError",
	fault.Device:      "CudaError",
	fault.OutOfMemory: "OutOfMemoryError",
	fault.Capture:     "CaptureError",
	fault.Compile:     "CompileError",
	fault.Closed:      "ClosedError",
	fault.NoDevice:    "NoDeviceError",
	fault.Type:        "TypeError",
	fault.Value:       "ValueError",
	fault.Overflow:    "OverflowError",
	fault.Index:       "IndexError",
	fault.Race:        "RaceError",
	fault.Kernel:      "KernelError",
}

// A failure is the reply from which Python builds an exception.
type failure struct {
	Class, Message string
	Code           int
	Name           string
}

func statusOf(err error) int64 {
	if err == nil {
		return statusOK
	}
	return failed(err)
}

func failed(err error) int64 {
	if errors.Is(err, context.DeadlineExceeded) {
		return statusPending
	} else if errors.Is(err, xr.ErrAskLibraries) {
		return statusAsk
	}
	kind := fault.Runtime
	errors.As(err, &kind)
	f := failure{Class: exceptions[kind], Message: err.Error()}
	if detail, ok := errors.AsType[*fault.Error](err); ok {
		f.Code, f.Name = detail.Code, detail.Name
	}
	return -reply(f, nil)
}

// Rescue is deferred by the generated wrapper of every function. It turns a panic, which would abort
// the interpreter, into a failure.
//
//bind:unwrapped
func Rescue(status *int64) {
	if cause := recover(); cause != nil {
		*status = panicked(cause)
	}
}

func panicked(cause any) int64 {
	if err, ok := cause.(*fault.Error); ok {
		return failed(err)
	}
	return failed(fmt.Errorf("internal error in xpuruntime: Go panic: %v; please report it with this trace:\n%s",
		cause, debug.Stack()))
}

func number[T int | int64 | uintptr](value T, err error) int64 {
	if err != nil {
		return failed(err)
	}
	return int64(value)
}

func truth(value bool, err error) int64 {
	if value {
		return number(1, err)
	}
	return statusOf(err)
}

// reply keeps value, as JSON, for TakeReply.
func reply(value any, err error) int64 {
	if err != nil {
		return failed(err)
	}
	encoded, err := json.Marshal(value)
	text := string(encoded)
	return replies.made(&text, err)
}

// TakeReply returns the JSON of a reply, once. For any other id it returns "null".
//
//bind:unwrapped
func TakeReply(id int64) (text string) {
	defer func() {
		if recover() != nil {
			text = "null"
		}
	}()
	return *replies.take(id)
}

// decode reads an argument that Python wrote as JSON. It panics, for Rescue, on anything else.
func decode[T any](text string) (value T) {
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		panic(err)
	}
	return value
}
