package ipc

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/cgo/forkclose"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// A Source serves one importer. It calls send for each piece in order, and lends it the descriptor.
type Source func(ctx context.Context, send func(Piece, int) error) error

// A Piece describes one descriptor of an offer.
type Piece struct {
	Size, Total  int64 // its bytes, and those of all pieces
	Start, Bytes int   // the part of all pieces that is the allocation
}

// A Ticket stands for one export: the work that was pending then, and what is kept until it is opened.
// The zero Ticket has neither.
type Ticket uint64

type request struct {
	Offer  ID // to send, or else:
	Ticket Ticket
}

type reply struct {
	Piece
	Pending bool   `json:",omitempty"` // the connection ends when the ticket's work has
	Refusal string `json:",omitempty"`
	Kind    fault.Kind
}

type ticketState struct {
	done   chan struct{} // nil once the work has finished
	opened func()        // nil once called
}

var server struct {
	sync.Mutex // taken under any other lock
	name       ID
	offers     map[ID]Source
	tickets    map[Ticket]*ticketState
	lastTicket Ticket
}

// Listen returns the name of this process's server, and starts that if need be.
func Listen() (ID, error) {
	server.Lock()
	defer server.Unlock()
	if server.name != "" {
		return server.name, nil
	}
	name := NewID()
	listener, err := newSocket()
	if err != nil {
		return "", systemError(err)
	}
	if err := cmp.Or(unix.Bind(listener.fd, addressOf(name)), unix.Listen(listener.fd, unix.SOMAXCONN)); err != nil {
		listener.close()
		return "", systemError(err)
	}
	server.name = name
	go accept(listener)
	return name, nil
}

// Offer lets other processes fetch from source, until Withdraw.
func Offer(id ID, source Source) {
	server.Lock()
	defer server.Unlock()
	if server.offers == nil {
		server.offers = map[ID]Source{}
	}
	server.offers[id] = source
}

// Withdraw makes the handles of an offer stale. It never waits.
func Withdraw(id ID) {
	server.Lock()
	defer server.Unlock()
	delete(server.offers, id)
}

// NewTicket returns a ticket whose work is pending until finish is called. opened, which may be nil, is
// called when the first importer has come.
func NewTicket(opened func()) (t Ticket, finish func()) {
	server.Lock()
	defer server.Unlock()
	if server.tickets == nil {
		server.tickets = map[Ticket]*ticketState{}
	}
	server.lastTicket++
	t, state := server.lastTicket, &ticketState{make(chan struct{}), opened}
	server.tickets[t] = state
	return t, func() {
		server.Lock()
		defer server.Unlock()
		close(state.done)
		if state.done = nil; state.opened == nil {
			delete(server.tickets, t)
		}
	}
}

// redeem notes that an importer has come, and returns what it must wait for, or nil.
func redeem(t Ticket) <-chan struct{} {
	server.Lock()
	var before ticketState
	if state := server.tickets[t]; state != nil {
		if before, state.opened = *state, nil; state.done == nil {
			delete(server.tickets, t)
		}
	}
	server.Unlock()
	if before.opened != nil {
		before.opened()
	}
	return before.done
}

func accept(listener *socket) {
	for {
		var peer *socket
		err := listener.retry(context.Background(), false, func() (err error) {
			peer, err = openSocket(func() (int, error) {
				fd, _, err := unix.Accept4(listener.fd, socketFlags)
				return fd, err
			})
			return err
		})
		if err == nil {
			go serve(peer)
		} else {
			time.Sleep(reclaim.LongestNap) // descriptors may come free
		}
	}
}

func serve(peer *socket) {
	defer peer.close()
	if !peer.sameUser() {
		return
	}
	ctx := context.Background()
	var asked request
	fd, err := peer.receive(ctx, &asked)
	if fd >= 0 {
		forkclose.Close(fd)
	}
	switch {
	case err != nil:
	case asked.Offer != "":
		reclaim.InBackground(func(ctx context.Context) { sendOffer(ctx, peer, asked.Offer) })
	default:
		if done := redeem(asked.Ticket); done != nil && peer.send(ctx, reply{Pending: true}, -1) == nil {
			<-done
		}
	}
}

func sendOffer(ctx context.Context, peer *socket, id ID) {
	server.Lock()
	source := server.offers[id]
	server.Unlock()
	err := ErrStale
	if source != nil {
		err = source(ctx, func(p Piece, fd int) error { return peer.send(ctx, reply{Piece: p}, fd) })
	}
	if err != nil {
		refusal := reply{Refusal: err.Error()}
		if err != ErrStale {
			refusal.Refusal = "in the exporting process: " + refusal.Refusal
		}
		errors.As(err, &refusal.Kind)
		_ = peer.send(ctx, refusal, -1) // the peer may be what failed
	}
}
