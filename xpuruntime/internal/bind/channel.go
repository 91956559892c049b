package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

type channel struct{ *xr.Channel }

func (c channel) drop() { c.Release() }

type turn struct{ *xr.Turn }

func (t turn) drop() { go t.Abort() } // it may record an event

// NewChannel starts a job that returns a channel's id. shape is a JSON list.
func NewChannel(stream int64, shape string, itemType, kind, slots int64) int64 {
	s := streams.get(stream)
	spec := xr.BufferSpec{Shape: decode[[]int](shape), DType: itemTypes.get(itemType).dtype, Kind: xr.MemoryKind(kind)}
	return startJob(false, func(ctx context.Context) int64 {
		c, err := s.NewChannel(ctx, spec, int(slots))
		return addPattern(channel{c}, err)
	})
}

// ChannelLength returns how many filled slots wait for a consumer.
func ChannelLength(id int64) int64 {
	return int64(patternOf[channel](id).Len())
}

// CloseChannel turns producers away, and lets consumers drain the channel.
func CloseChannel(id int64) {
	patternOf[channel](id).Close()
}

// RequestTurn returns the id of a turn that waits for a slot.
//
//bind:acquire
func RequestTurn(id, stream int64, consuming bool) int64 {
	role := xr.Producing
	if consuming {
		role = xr.Consuming
	}
	t, err := patternOf[channel](id).Request(role, streams.get(stream))
	return addPattern(turn{t}, err)
}

// BeginTurn waits for a turn's slot, and returns the id of a view of it.
//
//bind:wait
func BeginTurn(id, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 {
		b, err := patternOf[turn](id).Begin(ctx)
		if err != nil {
			return failed(err)
		}
		return buffers.made(b.Reshape(b.Shape()...))
	})
}

// EndTurn commits a turn, or aborts it.
func EndTurn(id int64, commit bool) int64 {
	t := patternOf[turn](id)
	if commit {
		return statusOf(t.Commit())
	}
	t.Abort()
	return statusOK
}
