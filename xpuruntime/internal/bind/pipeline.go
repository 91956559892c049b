package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// Python makes one call at a time on a pipelineRun, and closes it before it lets the arrays go.
type pipelineRun struct{ *xr.PipelineRun }

func (r pipelineRun) drop() { go r.Close() }

// CheckPipeline says what is wrong with a pipeline's settings.
func CheckPipeline(stages, depth int64) int64 {
	return statusOf(xr.PipelineConfig{Stages: int(stages), Depth: int(depth)}.Check())
}

// StartPipeline returns the id of a run.
func StartPipeline(after, stages, depth int64, readAhead bool) int64 {
	config := xr.PipelineConfig{Stages: int(stages), Depth: int(depth), ReadAhead: readAhead}
	r, err := xr.StartPipeline(streams.get(after), config)
	return addPattern(pipelineRun{r}, err)
}

// PipelineStreams replies with new ids for the stages' streams.
func PipelineStreams(run int64) int64 {
	return reply(new(streamIDs).only(patternOf[pipelineRun](run).Streams()), nil)
}

// NextPipelineStep returns the number of the next step's batch times 4, plus the step.
func NextPipelineStep(run int64, canFeed bool) int64 {
	step, batch := patternOf[pipelineRun](run).Next(canFeed)
	return int64(batch)<<2 + int64(step)
}

// FeedPipeline starts the upload of a batch, given as the bytes of a JSON list of arrays.
//
//bind:wait
func FeedPipeline(run, batch, size, slice int64) int64 {
	var arrays []xr.HostArray
	for _, a := range decode[[]struct {
		Data, ItemType int64
		Shape, Strides []int
	}](string(arrayAt[byte](batch, size))) {
		item := itemTypes.get(a.ItemType)
		arrays = append(arrays, xr.HostArray{
			Data: pointerTo(a.Data), Shape: a.Shape, Strides: a.Strides, DType: item.dtype, Swapped: item.swapped,
		})
	}
	return within(slice, func(ctx context.Context) int64 { return statusOf(patternOf[pipelineRun](run).Feed(ctx, arrays)) })
}

// PipelineInputs waits for the next upload, and writes its buffers' ids to an array.
//
//bind:wait
func PipelineInputs(run, ids, count, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 {
		inputs, err := patternOf[pipelineRun](run).Inputs(ctx)
		giveBuffers(inputs, ids, count)
		return statusOf(err)
	})
}

func giveBuffers(given []*xr.Buffer, ids, count int64) {
	for i, b := range given {
		arrayAt[int64](ids, count)[i] = buffers.add(b)
	}
}

// PassPipelineStage ends a stage, whose outputs' ids are in an array.
//
//bind:wait
func PassPipelineStage(run, ids, count, slice int64) int64 {
	var outputs []*xr.Buffer
	for _, id := range arrayAt[int64](ids, count) {
		outputs = append(outputs, buffers.get(id))
	}
	return within(slice, func(ctx context.Context) int64 { return statusOf(patternOf[pipelineRun](run).Pass(ctx, outputs)) })
}

// PipelineResult waits for the oldest batch, and writes its pinned buffers' ids to an array.
// It returns 1 if they should be copied out.
//
//bind:wait
func PipelineResult(run, ids, count, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 {
		outputs, scarce, err := patternOf[pipelineRun](run).Result(ctx)
		giveBuffers(outputs, ids, count)
		return truth(scarce, err)
	})
}

// WaitForPipeline waits until the step that was given last need not.
//
//bind:wait
func WaitForPipeline(run, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 { return statusOf(patternOf[pipelineRun](run).Wait(ctx)) })
}

// EndPipelineInput says that no batch is left.
func EndPipelineInput(run int64) {
	patternOf[pipelineRun](run).EndInput()
}

// FailPipelineStep gives up the batch of the last step, and all later ones.
func FailPipelineStep(run int64) {
	patternOf[pipelineRun](run).FailStep()
}

// StopPipeline gives up every batch. Their arrays are read no more once it returns.
func StopPipeline(run int64) {
	patternOf[pipelineRun](run).Stop()
}

// ClosePipeline is StopPipeline that also closes the run's streams.
func ClosePipeline(run int64) {
	patternOf[pipelineRun](run).Close()
}
