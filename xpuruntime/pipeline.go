package xpuruntime

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Stage queues, on s, the work that maps one batch's buffers to the next stage's. It only borrows
// its inputs, though it may return them. The pipeline releases what it returns, so a stage that
// keeps a buffer of its own returns a view of it. Memory that another library has may be written
// again for the next batch, on s.
type Stage func(s *Stream, inputs []*Buffer) ([]*Buffer, error)

// Pipeline overlaps the upload of batches, their stages and the download of their results.
type Pipeline struct {
	Stages []Stage
	// Depth is the most batches in flight. Two more than there are stages lets everything overlap.
	Depth int
	// ReadAhead promises that asking for a batch changes no earlier one. The next upload can then
	// be ready the moment the last has ended.
	ReadAhead bool
}

// PipelineError says where a pipeline failed. Batches and stages count from 0.
type PipelineError struct {
	Batch int
	// Stage is -1 for a transfer, or for a device fault, which no stage can be blamed for.
	Stage int
	Err   error
}

func (e *PipelineError) Error() string {
	if e.Stage < 0 {
		return fmt.Sprintf("pipeline batch %d: %v", e.Batch, e.Err)
	}
	return fmt.Sprintf("pipeline batch %d, stage %d: %v", e.Batch, e.Stage, e.Err)
}

func (e *PipelineError) Unwrap() error { return e.Err }

// Map runs batches through the stages, on the device of after and behind what is queued there.
// It yields each batch's outputs in order, as pinned buffers that the caller frees. A failure
// comes last, after the results of all earlier batches. However the loop ends, no array is read
// and no memory is held afterwards.
func (p *Pipeline) Map(ctx context.Context, after *Stream, batches iter.Seq[[]HostArray]) iter.Seq2[[]*Buffer, error] {
	return func(yield func([]*Buffer, error) bool) {
		run, err := StartPipeline(after, PipelineConfig{Stages: len(p.Stages), Depth: p.Depth, ReadAhead: p.ReadAhead})
		if err != nil {
			yield(nil, err)
			return
		}
		pull, stopPulling := iter.Pull(batches)
		defer stopPulling()
		defer run.Close()
		wanted, err := p.drive(ctx, run, pull, yield)
		run.Stop()
		_ = run.Wait(ctx) // work that nobody wants has no outcome to report
		if wanted && err != nil {
			yield(nil, err)
		}
	}
}

// drive takes a run's steps, and reports whether yield still wants more.
func (p *Pipeline) drive(ctx context.Context, run *PipelineRun, pull func() ([]HostArray, bool),
	yield func([]*Buffer, error) bool) (wanted bool, failure error) {
	for ctx.Err() == nil {
		var outputs []*Buffer
		var err error
		step, batch := run.Next(true)
		stage := -1
		switch step {
		case StepFeed:
			if arrays, ok := pull(); ok {
				err = run.Feed(ctx, arrays)
			} else {
				run.EndInput()
			}
		case StepStages:
			stage, err = p.runStages(ctx, run)
		case StepResult:
			if outputs, _, err = run.Result(ctx); err == nil && !yield(outputs, nil) {
				return false, nil
			}
		default:
			return true, failure
		}
		if err != nil {
			failure = &PipelineError{batch, stage, err}
			run.FailStep()
		}
	}
	return true, ctx.Err()
}

func (p *Pipeline) runStages(ctx context.Context, run *PipelineRun) (failed int, err error) {
	buffers, err := run.Inputs(ctx)
	defer func() { releaseAll(buffers) }()
	if err != nil {
		return -1, err
	}
	for i, stage := range p.Stages {
		if stage == nil {
			return i, fault.During("pipeline", fault.Nil("stage"))
		}
		outputs, err := stage(run.stages[i], slices.Clone(buffers))
		releaseAll(slices.DeleteFunc(buffers, func(b *Buffer) bool { return slices.Contains(outputs, b) }))
		buffers = slices.Clone(outputs)
		if err == nil {
			err = run.Pass(ctx, outputs)
		}
		if err != nil {
			return i, err
		}
	}
	return 0, nil
}

func releaseAll(buffers []*Buffer) {
	for _, b := range buffers {
		if b != nil {
			b.Release()
		}
	}
}
