package ipc

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// ErrStale says that an offer has been withdrawn.
var ErrStale = fault.New(fault.Closed, "the handle is stale, because its process has freed what it names; "+
	"keep that open until the handle has been opened")

var (
	errGone = fault.New(fault.Closed, "the handle is stale, because its process has ended, or runs on another machine or in "+
		"another network namespace; open a handle beside its process, while that runs")
	errOtherUser = fault.New(fault.Runtime, "the handle is of another user's process; run both processes as one user")
)

// systemError explains the failure of a call to the kernel, and passes other errors on.
func systemError(err error) error {
	errno, fromKernel := errors.AsType[unix.Errno](err)
	switch {
	case err == io.EOF || errno == unix.ECONNREFUSED || errno == unix.EPIPE || errno == unix.ECONNRESET:
		return errGone
	case errno == unix.EMFILE:
		return fault.New(fault.Runtime, "the process has too many open files; close some, or raise the limit with ulimit -n")
	case fromKernel:
		return fault.New(fault.Runtime, "the system refuses to connect the processes: %v", err)
	}
	return err
}

// ask connects to a server and sends it a request.
func ask(ctx context.Context, server ID, r request) (*socket, error) {
	s, err := newSocket()
	if err != nil {
		return nil, err
	}
	for err = unix.Connect(s.fd, addressOf(server)); err == unix.EAGAIN || err == unix.EINTR; {
		time.Sleep(reclaim.ShortestNap) // its backlog is full
		if err = ctx.Err(); err == nil {
			err = unix.Connect(s.fd, addressOf(server))
		}
	}
	if err == nil && !s.sameUser() {
		err = errOtherUser
	}
	if err == nil {
		err = s.send(ctx, r, -1)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// Fetch has open take the pieces of the handle's offer. Each descriptor that next gives is for forkclose.Close.
func (h *Handle) Fetch(ctx context.Context, open func(next func() (Piece, int, error)) error) error {
	s, err := ask(ctx, h.Server, request{Offer: h.Offer})
	if err != nil {
		return systemError(err)
	}
	defer s.close()
	return open(func() (Piece, int, error) {
		var r reply
		fd, err := s.receive(ctx, &r)
		if err == nil && fd < 0 {
			err = fault.New(r.Kind, "%s", r.Refusal)
		}
		return r.Piece, fd, systemError(err)
	})
}

// Redeem tells the exporter that the handle has been opened. If the work that was pending at the export
// still is, wait returns when that work or its process has ended, and the caller must call close.
func (h *Handle) Redeem(ctx context.Context) (wait func(context.Context) error, close func(), err error) {
	if h.Ticket == 0 {
		return nil, nil, nil
	}
	s, err := ask(ctx, h.Server, request{Ticket: h.Ticket})
	if err == nil {
		if _, err = s.receive(ctx, new(reply)); err != nil {
			s.close()
		}
	}
	if err = systemError(err); err == errGone {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	return func(ctx context.Context) error {
		_, _ = s.receive(ctx, new(reply)) // nothing more is sent
		return ctx.Err()
	}, s.close, nil
}
