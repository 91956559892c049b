package bind

import (
	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/idtable"
)

// The tag of an id, found above tagShift, says what it names.
//
//bind:shared
const (
	tagReply = iota + 1
	tagJob
	tagDevice
	tagItemType
	tagStream
	tagEvent
	tagGate
	tagBuffer
	tagHostView
	tagModule
	tagKernel
	tagPattern
	tagParam
	tagGraph
	tagGraphPool
	tagExport
	tagExternalBlock
	tagScope
	tagProfile
	tagExternal
	tagTensorMap

	tagShift = idtable.TagShift
)

var (
	replies        = table[string]{tag: tagReply}
	jobs           = table[job]{tag: tagJob}
	devices        = table[xr.Device]{tag: tagDevice}
	itemTypes      = table[itemType]{tag: tagItemType}
	streams        = table[xr.Stream]{tag: tagStream}
	events         = table[xr.Event]{tag: tagEvent}
	gates          = table[xr.Gate]{tag: tagGate}
	buffers        = table[xr.Buffer]{tag: tagBuffer}
	hostViews      = table[xr.HostView]{tag: tagHostView}
	modules        = table[xr.Module]{tag: tagModule}
	kernels        = table[xr.Kernel]{tag: tagKernel}
	params         = table[xr.Param]{tag: tagParam}
	tensorMaps     = table[xr.TensorMap]{tag: tagTensorMap}
	graphs         = table[xr.GraphCapture]{tag: tagGraph}
	exports        = table[xr.Export]{tag: tagExport}
	externalBlocks = table[uintptr]{tag: tagExternalBlock}
	graphPools     = table[xr.GraphPool]{tag: tagGraphPool}
	scopes         = table[func()]{tag: tagScope} // what ends a race check or an annotation
	externals      = table[xr.External]{tag: tagExternal}
	profiles       = table[profile]{tag: tagProfile}
)

// Drop gives up whatever a status names: an object, a reply or a failure. It never blocks.
// Devices and item types last as long as the process.
//
//bind:entry
func Drop(id int64) {
	id = max(id, -id)
	switch id >> tagShift {
	case tagReply:
		replies.take(id)
	case tagStream:
		streams.take(id).Release()
	case tagEvent:
		events.take(id).Close()
	case tagGate:
		gates.take(id).Open()
	case tagBuffer:
		buffers.take(id).Release()
	case tagHostView:
		hostViews.take(id).Close()
	case tagExternalBlock:
		xr.TakeBack(*externalBlocks.take(id))
	case tagExport:
		exports.take(id).Close()
	case tagModule:
		modules.take(id).Release()
	case tagKernel:
		kernels.take(id)
	case tagPattern:
		(*patterns.take(id)).drop()
	case tagParam:
		params.take(id)
	case tagTensorMap:
		tensorMaps.take(id)
	case tagGraph:
		graphs.take(id).Close()
	case tagGraphPool:
		graphPools.take(id)
	case tagScope:
		(*scopes.take(id))()
	case tagProfile:
		profiles.take(id).Close()
	case tagExternal:
		go externals.take(id).End() // unless it has ended, which may have to wait
	}
}

// Close closes an object and leaves its id valid, so that later use gets the object's own error.
//
//bind:entry
func Close(id int64) int64 {
	switch id >> tagShift {
	case tagStream:
		return statusOf(streams.get(id).Close())
	case tagEvent:
		events.get(id).Close()
	case tagGate:
		gates.get(id).Open()
	case tagBuffer:
		buffers.get(id).Free()
	case tagModule:
		modules.get(id).Close()
	case tagGraph:
		graphs.get(id).Close()
	case tagScope:
		(*scopes.get(id))()
	case tagProfile:
		profiles.get(id).Stop()
	case tagExternal:
		return statusOf(externals.get(id).End())
	}
	return statusOK
}
