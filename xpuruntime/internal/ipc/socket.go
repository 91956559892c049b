package ipc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/cgo/forkclose"
)

// A socket carries JSON messages, each with at most one descriptor. Package net would open descriptors
// that a forked child keeps.
type socket struct {
	fd   int
	file *os.File
}

const (
	socketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	maxMessage  = 4096
)

func addressOf(server ID) unix.Sockaddr {
	return &unix.SockaddrUnix{Name: "@xpuruntime-" + string(server)}
}

func openSocket(open func() (int, error)) (*socket, error) {
	fd, err := forkclose.Open(open)
	if err != nil {
		return nil, err
	}
	return &socket{fd, os.NewFile(uintptr(fd), "xpuruntime")}, nil
}

func newSocket() (*socket, error) {
	return openSocket(func() (int, error) { return unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|socketFlags, 0) })
}

func (s *socket) close() { forkclose.CloseWith(s.fd, s.file.Close) }

// retry makes a call that does not block until the socket is ready for it, or ctx ends.
func (s *socket) retry(ctx context.Context, writes bool, call func() error) error {
	raw, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = s.file.SetDeadline(time.Unix(1, 0)) })()
	wait := raw.Read
	if writes {
		wait = raw.Write
	}
	waitErr := wait(func(uintptr) bool {
		for err = call(); err == unix.EINTR; {
			err = call()
		}
		return err != unix.EAGAIN
	})
	if waitErr != nil {
		return cmp.Or(ctx.Err(), waitErr)
	}
	return err
}

// send lends the peer fd too, unless that is negative.
func (s *socket) send(ctx context.Context, message any, fd int) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if fd >= 0 {
		rights = unix.UnixRights(fd)
	}
	return s.retry(ctx, true, func() error { return unix.Sendmsg(s.fd, data, rights, nil, unix.MSG_NOSIGNAL) })
}

// receive returns the message's descriptor, or -1. The error is io.EOF once the peer has gone.
func (s *socket) receive(ctx context.Context, message any) (fd int, err error) {
	data, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4))
	var size, flags int
	err = s.retry(ctx, false, func() (err error) {
		fd, err = forkclose.Open(func() (_ int, err error) {
			var rightsSize int
			size, rightsSize, flags, _, err = unix.Recvmsg(s.fd, data, rights, unix.MSG_CMSG_CLOEXEC)
			return firstDescriptor(rights[:rightsSize]), err
		})
		return err
	})
	switch {
	case errors.Is(err, unix.ECONNRESET) || err == nil && size == 0:
		return -1, io.EOF
	case err != nil:
		return -1, err
	case flags&unix.MSG_CTRUNC != 0:
		err = unix.EMFILE
	default:
		err = json.Unmarshal(data[:size], message)
	}
	if err != nil && fd >= 0 {
		forkclose.Close(fd)
		fd = -1
	}
	return fd, err
}

func firstDescriptor(rights []byte) int {
	if messages, _ := unix.ParseSocketControlMessage(rights); len(messages) > 0 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			for _, other := range fds[1:] {
				_ = unix.Close(other)
			}
			return fds[0]
		}
	}
	return -1
}

// sameUser reports whether the kernel vouches for the peer as this process's user.
func (s *socket) sameUser() bool {
	peer, err := unix.GetsockoptUcred(s.fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(peer.Uid) == os.Geteuid()
}
