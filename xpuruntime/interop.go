package xpuruntime

import (
	"cmp"
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// Export is another library's use of a buffer. It keeps the memory, even after the buffer is freed.
type Export transfer.Export

// Consumer says how another library will use an exported buffer.
type Consumer struct {
	// Stream is the CUstream that it works on, which must outlive the export, or 0 for none.
	// 1 and 2 are CUDA's default streams.
	Stream uintptr
	// Host says that it reads or writes from the host, so the export waits for the work on the bytes.
	Host bool
	// Unordered says that its stream need not wait for that work.
	Unordered bool
	// Libraries, if not 0, names it in a [LibraryStreams]. Later work on the bytes is then ordered with
	// its current stream, in place of Stream. This field and the next are for bindings.
	Libraries uint8
	// Current answers [ErrAskLibraries], as in a [LibraryStreams]. The consumer follows those that have the bytes.
	Current *[8]uintptr
}

// Export lends the buffer to another library, whose stream is made to wait for the work queued on
// these bytes. [Buffer.Read] and [Buffer.HostView] wait for that stream while the export is open.
func (b *Buffer) Export(ctx context.Context, to Consumer) (*Export, error) {
	e, err := transfer.NewExport(ctx, b.impl(), transfer.Consumer(to))
	return (*Export)(e), fault.During("export", err)
}

// Address returns where the first item lies.
func (e *Export) Address() uintptr { return e.impl().Address() }

// Pending reports whether the consumer's stream had any work to follow.
func (e *Export) Pending() bool { return e.impl().Pending() }

// OnForeignStream reports whether the consumer's stream is one that another library may destroy.
func (e *Export) OnForeignStream() bool { return e.impl().OnForeignStream() }

// Close ends the export. What the consumer has queued on its stream so far counts as a use of the
// bytes, so they are not reused before it ends. Close never waits.
func (e *Export) Close() { e.impl().Close() }

// ExternalStream returns a Stream that queues its work on another library's, given as a CUstream.
// That must outlive the result, whose Close leaves it alone. The handle may also be one that
// [Stream.Handle] gave, which is the only kind that the CPU device has.
func (d *Device) ExternalStream(handle uintptr) (*Stream, error) {
	s, err := d.ExternalStreamForArrays(handle)
	if err == nil && !s.impl().Queue().Legacy() {
		if err = submit.HandOut(s.impl()); err != nil {
			memory.ReleaseStream(s.impl())
			return nil, fault.During("external stream", err)
		}
	}
	return s, err
}

// ExternalStreamForArrays is [Device.ExternalStream] for a library such as [Stream.HandleForArrays] serves.
// For bindings.
func (d *Device) ExternalStreamForArrays(handle uintptr) (*Stream, error) {
	return asStream(d.impl().ExternalStream(handle))
}

// ForeignArray describes an array in another library's memory.
type ForeignArray struct {
	Address uintptr
	Shape   []int
	// Strides count bytes, and must amount to C order. Nil is that.
	Strides  []int
	DType    DType
	Kind     MemoryKind
	ReadOnly bool

	// Pending says that the array is ready only after what the stream has been given so far, by
	// any library. Other streams then wait for that by themselves.
	Pending bool

	// Release, if set, is called once when no buffer, graph or queued work needs the memory any
	// more: by [ReturnImports], or soon after in the background. It must not block.
	Release func()

	// Libraries is as in a [Consumer]. For bindings.
	Libraries uint8
}

// Import returns a buffer over another library's array, with no copy. If it fails, Release is not called.
func (s *Stream) Import(ctx context.Context, array ForeignArray) (*Buffer, error) {
	b, err := memory.Import(ctx, s.impl(), &memory.ForeignArray{
		Address: array.Address, Shape: array.Shape, Strides: array.Strides, DType: array.DType.impl(),
		Kind: array.Kind, ReadOnly: array.ReadOnly, Pending: array.Pending, Release: array.Release, Libraries: array.Libraries,
	})
	return (*Buffer)(b), fault.During("import", err)
}

// ReadOnly reports whether the buffer is an import that may not be written.
func (b *Buffer) ReadOnly() bool { return b.impl().ReadOnly() }

// HandleForProducer is [Stream.Handle] for a library that only makes the stream wait for an array,
// at once, before that is imported as Pending. It does not lend the stream. It returns 0 in a
// capture that takes that library's work too, and so already has it in order.
func (s *Stream) HandleForProducer() (uintptr, error) { return memory.HandleForProducer(s.impl()) }

// ReturnImports calls [ForeignArray].Release for the imports that are known to be done with, as
// they are after a wait for their work. It asks the device nothing.
func ReturnImports() { memory.ReturnImports() }

// Handle lends the stream to other libraries, as a CUstream. Nothing says when they are done with
// it, so the handle stays valid for the life of the process, though after Close it may serve a later
// stream. While the stream captures, the work that they queue on it is recorded too.
func (s *Stream) Handle() (uintptr, error) {
	handle, err := s.HandleForArrays()
	if err == nil {
		err = fault.During("stream handle", submit.HandOut(s.impl().OrStandIn()))
	}
	return handle, err
}

// HandleForArrays is [Stream.Handle] for a library that works on its own arrays and on exports, and on no
// bare [Buffer.Address]. For bindings.
func (s *Stream) HandleForArrays() (uintptr, error) {
	handle, err := submit.ExportHandle(s.impl())
	return handle, fault.During("stream handle", err)
}

// External has calls queue another library's work on the stream's handle, as one operation that reads
// and writes just those buffers. It works in a capture too.
func (s *Stream) External(ctx context.Context, reads, writes []*Buffer, calls func(handle uintptr) error) error {
	if calls == nil {
		return fault.During("external", fault.Nil("function"))
	}
	e, err := s.BeginExternal(ctx, reads, writes)
	if err != nil {
		return err
	}
	defer e.End()
	return cmp.Or(calls(e.Handle()), e.End())
}

// External is [Stream.External] taken step by step. For bindings.
type External submit.External

// BeginExternal orders the stream for the other library's calls. The caller ends the result. For bindings.
func (s *Stream) BeginExternal(ctx context.Context, reads, writes []*Buffer) (*External, error) {
	e, err := submit.BeginExternal(ctx, s.impl(), implBuffers(reads), implBuffers(writes))
	return (*External)(e), fault.During("external", err)
}

// Handle returns the CUstream for the calls.
func (e *External) Handle() uintptr { return (*submit.External)(e).Handle() }

// End says that the calls have been made. It may be repeated.
func (e *External) End() error { return fault.During("external", (*submit.External)(e).End()) }

// LibraryStreams gives the current streams of up to eight libraries, each of which a binding names by
// a bit. Work on memory that one of them shares follows that stream, which then follows the work. For bindings.
type LibraryStreams struct {
	// Current holds a CUstream of the work's device for each bit: 1 for the legacy stream, and 0 for none.
	Current [8]uintptr
	// Also names the libraries whose arrays the work touches besides its buffers, as a graph of theirs does.
	Also uint8
	// Peers is Current for other GPUs whose memory the work touches, by index. One that is absent has its legacy stream.
	Peers map[int][8]uintptr
}

// ErrAskLibraries says that nothing was queued, because the work shares memory with a library that has
// a current stream. Make the call again through [Stream.WithLibraries]. For bindings.
var ErrAskLibraries = submit.ErrAskLibraries

// WithLibraries returns a view of the stream whose work is ordered with those streams. For bindings.
func (s *Stream) WithLibraries(streams LibraryStreams) *Stream {
	options := s.impl().Options()
	options.Libraries = (*queue.LibraryStreams)(&streams)
	return (*Stream)(s.impl().With(options))
}

// Libraries returns the bits of the libraries that share the buffer's bytes. For bindings.
func (b *Buffer) Libraries() uint8 { return b.impl().Libraries() }

// WaitForLibraries waits for those libraries' current streams. Call it before Read or HostView. For bindings.
func (b *Buffer) WaitForLibraries(ctx context.Context, streams LibraryStreams) error {
	return fault.During("read buffer", transfer.WaitForLibraries(ctx, b.impl(), (*queue.LibraryStreams)(&streams)))
}

// Lent reports whether other libraries may have the stream's handle. For bindings.
func (s *Stream) Lent() bool { return s.impl().Exported() }
