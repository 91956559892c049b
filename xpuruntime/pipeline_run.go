package xpuruntime

import (
	"context"
	"fmt"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
)

const (
	maxPipelineStages = 1024
	maxPipelineDepth  = 1024
)

var errPipelineStep = fault.New(ErrRuntime, "the call is out of turn; do what Next says")

// PipelineConfig describes a run. Its fields are those of a [Pipeline], with the stages counted. For bindings.
type PipelineConfig struct {
	Stages, Depth int
	ReadAhead     bool
}

// Check says what is wrong with the configuration.
func (c PipelineConfig) Check() (err error) {
	switch {
	case c.Stages < 1 || c.Stages > maxPipelineStages:
		err = fault.New(ErrValue, "there are %d stages; give 1 to %d", c.Stages, maxPipelineStages)
	case c.Depth < 1 || c.Depth > maxPipelineDepth:
		err = fault.New(ErrValue, "the depth is %d; give 1 to %d", c.Depth, maxPipelineDepth)
	}
	return fault.During("pipeline", err)
}

// PipelineStep is what a run needs its caller to do next. For bindings.
type PipelineStep int

// The steps of a run.
const (
	StepFeed   PipelineStep = iota // call Feed with the next batch, or EndInput
	StepStages                     // call Inputs, then Pass after each stage
	StepResult                     // call Result
	StepEnd                        // call Close
)

// PipelineRun is [Pipeline.Map] taken step by step, for a caller that calls the stages itself.
// One goroutine uses it, and ends it with Close.
//
// The order of the steps does not depend on timing, so neither does the memory that a run needs. For bindings.
type PipelineRun struct {
	config   PipelineConfig
	uploads  [2]*Stream // in turns, so that one starts before the last has left the link
	download *Stream
	stages   []*Stream

	window  []*batch // in flight, oldest first; the first staged have been through the stages
	staged  int
	stage   int // the stage that the next of them is in, or -1
	taken   int // results
	step    PipelineStep
	ended   bool
	results keptResults
}

// StartPipeline begins a run on the device of after, behind what is queued there. For bindings.
func StartPipeline(after *Stream, config PipelineConfig) (*PipelineRun, error) {
	err := config.Check()
	switch {
	case err != nil:
		return nil, err
	case after == nil:
		return nil, fault.During("pipeline", fault.Nil("stream"))
	case after.IsCapturing() || queue.CheckHostWait() != nil:
		return nil, fault.During("pipeline", fault.New(ErrCapture, "a pipeline waits on the host, which a graph "+
			"cannot repeat; replay graphs inside its stages instead"))
	}
	r := &PipelineRun{config: config, stage: -1}
	if err := r.makeStreams(after); err != nil {
		r.releaseStreams()
		return nil, fault.During("pipeline", err)
	}
	return r, nil
}

func (r *PipelineRun) makeStreams(after *Stream) (err error) {
	newStream := func(name string) (s *Stream) {
		if err == nil {
			s, err = after.Device().NewStream(StreamConfig{Priority: after.Priority(), NonBlocking: true, Name: name})
		}
		return s
	}
	// The stages go first, to get the handles of the last run's, for which libraries have cached memory.
	for i := range r.config.Stages {
		r.stages = append(r.stages, newStream(fmt.Sprintf("pipeline stage %d", i)))
	}
	r.uploads = [2]*Stream{newStream("pipeline upload 0"), newStream("pipeline upload 1")}
	r.download = newStream("pipeline download")
	if err != nil {
		return err
	}
	return r.stages[0].WaitStream(after)
}

func (r *PipelineRun) releaseStreams() {
	for _, s := range append([]*Stream{r.uploads[0], r.uploads[1], r.download}, r.stages...) {
		if s != nil {
			s.Release()
		}
	}
}

// Streams returns the stream of each stage. They stay the run's.
func (r *PipelineRun) Streams() []*Stream { return slices.Clone(r.stages) }

// Next returns the next step and the number of its batch. A caller whose source has no batch yet
// says so, and is given other steps for as long as there are any.
func (r *PipelineRun) Next(canFeed bool) (PipelineStep, int) {
	uploading := len(r.window) - r.staged
	room := !r.ended && len(r.window) < r.config.Depth
	switch {
	case room && (canFeed || len(r.window) == 0) && (uploading == 0 || uploading == 1 && r.config.ReadAhead):
		r.step = StepFeed
		return r.step, r.taken + len(r.window)
	// In a full window the newest upload is left to run while the oldest result is taken.
	case uploading > 1 || uploading == 1 && (room || r.ended || r.staged == 0):
		r.step = StepStages
		return r.step, r.taken + r.staged
	case len(r.window) > 0:
		r.step = StepResult
	default:
		r.step = StepEnd
	}
	return r.step, r.taken
}

// Wait waits until the step that Next gave need not. After Stop, that is until nothing is running,
// unless a closed gate might make it for ever.
func (r *PipelineRun) Wait(ctx context.Context) error {
	switch {
	case r.step == StepStages && r.staged < len(r.window):
		return r.window[r.staged].uploaded.wait(ctx)
	case r.step == StepResult && r.staged > 0:
		return r.waitForResult(ctx)
	case r.step == StepEnd && !semaphore.AnyGateClosed():
		return r.download.Synchronize(ctx)
	}
	return nil
}

// waitForResult also waits until no upload reads an array, which the caller may change once it has a result.
func (r *PipelineRun) waitForResult(ctx context.Context) error {
	if err := r.window[0].progress.Synchronize(ctx); err != nil {
		return err
	}
	return r.window[len(r.window)-1].read.wait(ctx)
}

// WhenReady calls callback, which must not block, with what Wait would return.
func (r *PipelineRun) WhenReady(callback func(error)) (cancel func() bool, err error) {
	switch {
	case r.step == StepStages && r.staged < len(r.window):
		return r.window[r.staged].uploaded.whenFired(callback), nil
	case r.step == StepResult && r.staged > 0:
		read := r.window[len(r.window)-1].read
		return r.window[0].progress.WhenDone(func(err error) { read.whenFired(func(error) { callback(err) }) })
	case r.step == StepEnd && !semaphore.AnyGateClosed():
		return r.download.WhenDone(callback)
	}
	callback(nil)
	return func() bool { return false }, nil
}

// Feed starts a batch's upload in the background. The arrays are read until the batch's Inputs,
// or any Result, Fail, Stop or Close returns.
func (r *PipelineRun) Feed(ctx context.Context, arrays []HostArray) error {
	if r.ended || len(r.window) >= r.config.Depth {
		return fault.During("pipeline", errPipelineStep)
	}
	if len(arrays) == 0 {
		return fault.During("pipeline", fault.New(ErrValue, "the batch has no array; give at least one"))
	}
	var previous *batch
	if len(r.window) > 0 {
		previous = r.window[len(r.window)-1]
	}
	b, err := startBatch(ctx, r.uploads[(r.taken+len(r.window))%len(r.uploads)], slices.Clone(arrays), previous)
	if err == nil {
		r.window = append(r.window, b)
	}
	return fault.During("pipeline upload", err)
}

// EndInput says that no batch is left.
func (r *PipelineRun) EndInput() { r.ended = true }

// Inputs waits for the next batch's upload, readies the first stage's stream for it, and returns
// its buffers, which the caller releases.
func (r *PipelineRun) Inputs(ctx context.Context) ([]*Buffer, error) {
	if r.staged == len(r.window) || r.stage >= 0 {
		return nil, fault.During("pipeline", errPipelineStep)
	}
	b := r.window[r.staged]
	if err := b.uploaded.wait(ctx); err != nil {
		return nil, err
	}
	if err := r.enter(ctx, b, 0); err != nil {
		return nil, fault.During("pipeline", err)
	}
	inputs := b.inputs
	b.inputs, r.stage = nil, 0
	return inputs, b.keep(inputs, -1)
}

// enter orders a stage's stream after the batch's progress so far.
func (r *PipelineRun) enter(ctx context.Context, b *batch, stage int) error {
	s := r.stages[stage]
	if err := s.WaitForRoom(ctx); err != nil {
		return err
	}
	for _, earlier := range r.window[:r.staged] {
		// A stage that still has an earlier batch's output may be about to write it again.
		if earlier.keptBy(stage) {
			if err := s.WaitEvent(&earlier.progress); err != nil {
				return err
			}
		}
	}
	// So may its library, but only the later stages read that: the download has a snapshot.
	if last := r.stages[len(r.stages)-1]; s != last && slices.ContainsFunc(r.window[:r.staged], func(e *batch) bool { return e.sharedBy(stage) }) {
		if err := s.WaitStream(last); err != nil {
			return err
		}
	}
	return s.WaitEvent(&b.progress)
}

// Pass hands a stage's outputs, which stay the caller's to release, to the next stage, or after
// the last one to the download. If ctx ends it, it may be called again.
func (r *PipelineRun) Pass(ctx context.Context, outputs []*Buffer) error {
	return fault.During("pipeline", r.pass(ctx, outputs))
}

func (r *PipelineRun) pass(ctx context.Context, outputs []*Buffer) error {
	switch {
	case r.stage < 0:
		return errPipelineStep
	case len(outputs) == 0 || slices.Contains(outputs, nil):
		return fault.New(ErrType, "the stage returned no buffer; return what the next step is to take")
	}
	b, s := r.window[r.staged], r.stages[r.stage]
	if err := s.WaitForRoom(ctx); err != nil {
		return err
	}
	next := r.stage + 1
	if next == len(r.stages) {
		if err := b.chooseSources(ctx, s, outputs); err != nil {
			return err
		}
		outputs = b.sources
	}
	if err := b.keep(outputs, r.stage); err != nil {
		return err
	}
	if err := s.Record(&b.progress); err != nil {
		return err
	}
	if next < len(r.stages) {
		err := r.enter(ctx, b, next)
		if err == nil {
			r.stage = next
		}
		return err
	}
	err := b.download(ctx, r.download)
	if err == nil {
		r.staged, r.stage = r.staged+1, -1
	}
	return err
}

// Result waits for the oldest batch and returns its outputs in pinned memory, which the caller
// frees. scarce says that so many earlier results are still held that this one should be copied out.
func (r *PipelineRun) Result(ctx context.Context) (outputs []*Buffer, scarce bool, err error) {
	if r.staged == 0 {
		return nil, false, fault.During("pipeline", errPipelineStep)
	}
	b := r.window[0]
	if err := r.waitForResult(ctx); err != nil {
		return nil, false, fault.During("pipeline", err)
	}
	outputs, b.outputs = b.outputs, nil
	b.discard()
	r.window, r.staged, r.taken = slices.Delete(r.window, 0, 1), r.staged-1, r.taken+1
	return outputs, !r.results.admit(outputs, r.config.Depth+1), nil
}

// Fail gives up the batch that is in the stages and all later ones. Earlier results still come.
func (r *PipelineRun) Fail() { r.dropFrom(r.staged) }

// FailStep gives up the batch of the step that Next gave, and all later ones. Earlier results still
// come, so at StepEnd the last failure is the one to report.
func (r *PipelineRun) FailStep() {
	r.dropFrom([...]int{StepFeed: len(r.window), StepStages: r.staged, StepResult: 0, StepEnd: 0}[r.step])
}

func (r *PipelineRun) dropFrom(first int) {
	for _, b := range r.window[first:] {
		b.cancel()
	}
	for _, b := range r.window[first:] {
		b.discard()
	}
	r.window, r.staged = slices.Delete(r.window, first, len(r.window)), min(r.staged, first)
	r.stage, r.ended = -1, true
}

// Stop gives up every batch. Work that is already queued still runs, and Wait waits for it.
func (r *PipelineRun) Stop() {
	r.dropFrom(0)
	r.step = StepEnd
	for _, s := range r.stages {
		_ = r.download.WaitStream(s) // a fault or a closed stream leaves nothing to wait for
	}
}

// Close gives up every batch and releases the streams. It waits only for an upload to stop.
func (r *PipelineRun) Close() {
	r.dropFrom(0)
	r.step = StepEnd
	r.releaseStreams()
}
