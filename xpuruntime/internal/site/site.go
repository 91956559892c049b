package site

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
)

// Current returns the caller's site, and Describe a site's text. A binding for another language
// replaces both before any call.
var (
	Current  = goCaller
	Describe = describeGo
)

// runtimePath starts the name of every function of the runtime.
var runtimePath = strings.TrimSuffix(reflect.TypeFor[marker]().PkgPath(), "/internal/site")

type marker struct{}

var isUsers sync.Map // by program counter

func goCaller() uint64 {
	var stack [32]uintptr
	for _, pc := range stack[:runtime.Callers(2, stack[:])] {
		users, known := isUsers.Load(pc)
		if !known {
			name := frameAt(pc).Function
			users = !strings.HasPrefix(name, runtimePath+".") && !strings.HasPrefix(name, runtimePath+"/internal/") &&
				!strings.HasPrefix(name, "runtime.")
			isUsers.Store(pc, users)
		}
		if users.(bool) {
			return uint64(pc)
		}
	}
	return 0
}

func frameAt(pc uintptr) runtime.Frame {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	return frame
}

func describeGo(site uint64) string {
	frame := frameAt(uintptr(site))
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}
