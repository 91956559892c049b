package bind

import (
	"math"
	"unsafe"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// What an argument's value holds.
//
//bind:shared
const (
	argNil         = iota
	argBuffer      // an id
	argParam       // an id
	argTensorMap   // an id
	argBool        // 0 or 1
	argInt         // the number
	argUint        // the number's bits
	argFloat       // the bits of a float64
	argHugeInt     // the bits of the nearest float64
	argVector      // the address of length arguments
	argStruct      // the address of length bytes
	argUnsupported // the address of a type's name, of length bytes
)

// An argument is a tagged Python value. Only the runtime checks it.
//
//bind:shared
type argument struct{ tag, value, length int64 }

func (a *argument) arg() xr.Arg {
	switch a.tag {
	case argNil:
		return xr.NilArg()
	case argBuffer:
		return xr.BufferArg(buffers.get(a.value))
	case argParam:
		return xr.ParamArg(params.get(a.value))
	case argTensorMap:
		return xr.TensorMapArg(tensorMaps.get(a.value))
	case argBool:
		return xr.BoolArg(a.value != 0)
	case argInt:
		return xr.IntArg(a.value)
	case argUint:
		return xr.UintArg(uint64(a.value))
	case argFloat:
		return xr.FloatArg(math.Float64frombits(uint64(a.value)))
	case argHugeInt:
		return xr.HugeIntArg(math.Float64frombits(uint64(a.value)))
	case argVector:
		lanes := make([]xr.Arg, a.length)
		for i, lane := range arrayAt[argument](a.value, a.length) {
			lanes[i] = lane.arg()
		}
		return xr.VectorArg(lanes)
	case argStruct:
		return xr.StructArg(arrayAt[byte](a.value, a.length))
	}
	return xr.UnsupportedArg(string(arrayAt[byte](a.value, a.length)))
}

//bind:shared
type launch struct {
	stream, kernel, sharedMemory int64
	grid, block                  [3]int64

	// Each is 0 if it was not given.
	cooperative, cluster int64 // 1 for false and 2 for true; the address of three extents

	// At arguments lie the kernel's, then the buffers that it reads, then those that it writes.
	arguments, argumentCount, readCount, writeCount int64
}

func buffersOf(arguments []argument) []*memory.Buffer {
	list := make([]*memory.Buffer, len(arguments))
	for i, a := range arguments {
		list[i] = (*memory.Buffer)(buffers.get(a.value))
	}
	return list
}

// Launch queues a kernel.
//
//bind:entry
func Launch(request int64) int64 {
	l := at[launch](request)
	s := orderedStream(l.stream)
	if s.Full() {
		if status := makeRoom(s); status != statusOK {
			return status
		}
	}
	var config kernel.Config // in which, as in Python, no 0 stands for a missing axis
	config.Grid.X, config.Grid.Y, config.Grid.Z = int(l.grid[0]), int(l.grid[1]), int(l.grid[2])
	config.Block.X, config.Block.Y, config.Block.Z = int(l.block[0]), int(l.block[1]), int(l.block[2])
	config.SharedMemory = int(l.sharedMemory)
	if l.readCount|l.writeCount|l.cooperative|l.cluster != 0 {
		config.Cooperative, config.Cluster = cooperation[l.cooperative], at[kernel.Dim3](l.cluster)
		config.Reads, config.Writes = l.declared()
	}
	var few [12]xr.Arg
	args := few[:]
	if l.argumentCount > int64(len(few)) {
		args = make([]xr.Arg, l.argumentCount)
	}
	args = args[:l.argumentCount]
	for i := range args {
		// The commonest tags are spared a call.
		switch a := at[argument](l.arguments + int64(i)*int64(unsafe.Sizeof(argument{}))); a.tag {
		case argBuffer:
			args[i] = xr.BufferArg(buffers.get(a.value))
		case argInt:
			args[i] = xr.IntArg(a.value)
		case argFloat:
			args[i] = xr.FloatArg(math.Float64frombits(uint64(a.value)))
		default:
			args[i] = a.arg()
		}
	}
	if kernelcheck.On() {
		verdict, err := kernelcheck.Launch((*queue.Stream)(s), (*kernel.Kernel)(kernels.get(l.kernel)), &config, args)
		return judged(s, verdict, err)
	}
	return queued(s, submit.Launch((*queue.Stream)(s), (*kernel.Kernel)(kernels.get(l.kernel)), &config, args))
}

var cooperation = [...]*bool{nil, new(false), new(true)}

func (l *launch) declared() (reads, writes []*memory.Buffer) {
	declared := arrayAt[argument](l.arguments, l.argumentCount+l.readCount+l.writeCount)[l.argumentCount:]
	return buffersOf(declared[:l.readCount]), buffersOf(declared[l.readCount:])
}

// SetParam sets a Param to an argument. Given the Param 0, it returns the id of a new one.
//
//bind:entry
func SetParam(param, value int64) int64 {
	arg := at[argument](value).arg()
	if param == 0 {
		return params.made(xr.NewParam(arg))
	}
	return statusOf(params.get(param).Set(arg))
}

// NewTensorMap returns the id of a tensor map. box is a list of integers in JSON.
func NewTensorMap(buffer int64, box string, swizzle int64, nan bool) int64 {
	options := xr.TensorMapOptions{Swizzle: int(swizzle), FillNaN: nan}
	return tensorMaps.made(xr.NewTensorMap(buffers.get(buffer), decode[[]int](box), options))
}
