package queue_test

import (
	"errors"
	"slices"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
)

var oneByte = BufferSpec{Shape: []int{1}, DType: Uint8}

// These take several steps, and a failed one leaves the earlier done. So their work may be repeated.
var patternOperations = map[string]func(*trial){
	"WhenDone": func(r *trial) {
		gate := r.stall()
		r.attempt(func() error {
			done := r.stream.Done()
			gate.Open()
			return <-done
		})
	},
	"StreamPool": func(r *trial) {
		x := r.filled(1, 1)
		r.attempt(func() error {
			pool, err := r.device.NewStreamPool(StreamPoolConfig{Size: 2, MaxSize: 3})
			if err != nil {
				return err
			}
			defer pool.Close()
			done, err := pool.Submit(r.ctx, r.stream, func(s *Stream) error { return s.Fill(x, []byte{2}) })
			if err != nil {
				return err
			}
			return errors.Join(<-done, second(pool.Get(r.stream)), pool.Synchronize(r.ctx))
		})
		r.expect(x, 2)
	},
	"TaskGraph": func(r *trial) {
		x, y, z := r.filled(1, 0), r.filled(1, 0), r.filled(1, 0)
		var tasks TaskGraph
		r.atEnd(tasks.Close)
		fill, err := tasks.Add(func(s *Stream) error { return s.Fill(x, []byte{2}) })
		r.check(err, second(tasks.Add(func(s *Stream) error { return s.Copy(y, x) }, fill)),
			second(tasks.Add(func(s *Stream) error { return s.Copy(z, x) }, fill)))
		r.attempt(func() error { return tasks.Run(r.ctx, r.stream) })
		r.expect(y, 2)
		r.expect(z, 2)
	},
	"NewChannel": func(r *trial) {
		r.attempt(func() error {
			c, err := r.stream.NewChannel(r.ctx, BufferSpec{Shape: []int{2 << 20}, DType: Uint8}, 2)
			if err == nil {
				r.atEnd(c.Release)
			}
			return err
		})
	},
	"Channel": func(r *trial) {
		c, err := r.stream.NewChannel(r.ctx, oneByte, 1)
		r.check(err)
		r.atEnd(c.Release)
		reader := r.newStream()
		x := r.filledOn(reader, DeviceMemory, 1, 0)
		r.attempt(func() error {
			if c.Len() == 0 {
				if err := c.Produce(r.ctx, r.stream, func(b *Buffer) error { return r.stream.Fill(b, []byte{2}) }); err != nil {
					return err
				}
			}
			return c.Consume(r.ctx, reader, func(b *Buffer) error { return reader.Copy(x, b) })
		})
		r.expect(x, 2)
	},
	"Pipeline": func(r *trial) {
		add := func(s *Stream, inputs []*Buffer) ([]*Buffer, error) { return inputs, s.Fill(inputs[0], []byte{2}) }
		pipeline := Pipeline{Stages: []Stage{add}, Depth: 2}
		batches := slices.Values([][]HostArray{{Host([]byte{1})}, {Host([]byte{1})}})
		var results []*Buffer
		r.attempt(func() error {
			results = nil
			for outputs, err := range pipeline.Map(r.ctx, r.stream, batches) {
				if err != nil {
					return err
				}
				r.atEnd(outputs[0].Free)
				results = append(results, outputs[0])
			}
			return nil
		})
		r.expect(results[0], 2)
		r.expect(results[1], 2)
	},
	"Export": func(r *trial) {
		x := r.filled(1, 1)
		r.attempt(func() error {
			export, err := x.Export(r.ctx, Consumer{Host: true})
			if err == nil {
				r.atEnd(export.Close)
			}
			return err
		})
	},
	"WaitBuffer": func(r *trial) {
		x, other := r.filled(1, 1), r.newStream()
		r.attempt(func() error { return other.WaitBuffer(r.ctx, x) })
	},
	"Profile": func(r *trial) {
		add, x := r.add(), r.filled(1, 1)
		launched := false
		r.attempt(func() error {
			profile, err := StartProfile(ProfileConfig{})
			if err != nil {
				return err
			}
			defer profile.Close()
			if !launched {
				if err := add(x, 2); err != nil {
					return err
				}
				launched = true
			}
			profile.Stop()
			return second(profile.Timeline(r.ctx))
		})
		r.expect(x, 3)
	},
}
