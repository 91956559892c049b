package bind

import _ "github.com/xpuruntime/xpuruntime/cgo/environ" // for what Python set before the first use
