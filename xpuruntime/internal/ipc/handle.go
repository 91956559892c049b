package ipc

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// An ID cannot be guessed. The zero ID names nothing.
type ID string

const idLength = 26 // of rand.Text

func NewID() ID { return ID(rand.Text()[:idLength]) }

// A Handle is what another process needs to find an offer, and to make a buffer or an event of it.
type Handle struct {
	Server, Offer ID
	Ticket        Ticket `json:",omitempty"`

	Backend, Device string // the device's kind, and what it is called in every process
	Event           bool   `json:",omitempty"`

	// Of a buffer.
	Start    int    `json:",omitempty"` // in its allocation
	Shape    []int  `json:",omitempty"`
	DType    string `json:",omitempty"`
	ItemSize int    `json:",omitempty"`
	Opaque   bool   `json:",omitempty"`
}

const (
	family       = "xpuruntime-ipc-"
	format       = family + "1:" // it covers the messages and an event's page too
	checksumSize = 8
)

var ErrDamaged = fault.New(fault.Value, "the handle is damaged; pass it on as it was made, or have a new one made")

var errFormat = fault.New(fault.Value, "the handle is damaged, or of another version of xpuruntime; install the same one on both sides")

func (h *Handle) String() string {
	body, _ := json.Marshal(h) // no field can fail
	sum := sha256.Sum256(body)
	return format + base64.RawURLEncoding.EncodeToString(append(body, sum[:checksumSize]...))
}

// Parse reads what Handle.String wrote.
func Parse(text string) (*Handle, error) {
	encoded, current := strings.CutPrefix(text, format)
	if !current && strings.HasPrefix(text, family) {
		return nil, errFormat
	}
	data, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if !current || err != nil || len(data) < checksumSize {
		return nil, ErrDamaged
	}
	body, h := data[:len(data)-checksumSize], new(Handle)
	if sum := sha256.Sum256(body); !bytes.Equal(sum[:checksumSize], data[len(body):]) || json.Unmarshal(body, h) != nil {
		return nil, ErrDamaged
	}
	return h, nil
}
