package cpukernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// A mirror keeps a checked build's variables like those of the plain one, which are the module's.
type mirror struct {
	plain, checked []placed // the functions and variables that both have, in the same order

	mu        sync.Mutex
	borrowers int
	lent      [][]byte // for each variable, the checked copy when the two were last alike
}

type placed struct {
	address, size uintptr
	variable      bool
}

func (p placed) bytes() []byte { return hostmem.Bytes(p.address, int(p.size)) }

// isVariable reports whether a kernel or the host may write a symbol of a library.
func (f elfFile) isVariable(s elf.Symbol, declared map[string]variable) bool {
	if f.isWritableVariable(s) {
		return true
	}
	for _, v := range declared {
		if v == (variable{s.Value, s.Size}) {
			return elf.ST_TYPE(s.Info) == elf.STT_OBJECT
		}
	}
	return false
}

func newMirror(plain *cpu.Library, plainFile elfFile, checked *cpu.Library, checkedFile elfFile, declared map[string]variable) *mirror {
	byName := map[string][]elf.Symbol{} // linked sources may each have a static one
	for _, s := range plainFile.symbols {
		if kind := elf.ST_TYPE(s.Info); s.Value != 0 && (kind == elf.STT_OBJECT || kind == elf.STT_FUNC) {
			byName[s.Name] = append(byName[s.Name], s)
		}
	}
	m := new(mirror)
	for _, s := range checkedFile.symbols {
		if twins := byName[s.Name]; len(twins) > 0 {
			byName[s.Name] = twins[1:]
			isVariable := checkedFile.isVariable(s, declared) && s.Size == twins[0].Size
			m.plain = append(m.plain, placed{plain.Address(twins[0].Value), uintptr(twins[0].Size), isVariable})
			m.checked = append(m.checked, placed{checked.Address(s.Value), uintptr(s.Size), isVariable})
		}
	}
	m.lent = make([][]byte, len(m.plain))
	return m
}

// borrow copies the variables to the checked build, and returns what copies their changes back.
func (m *mirror) borrow() (giveBack func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.borrowers++; m.borrowers == 1 {
		for i, p := range m.plain {
			if p.variable {
				m.lent[i] = append(m.lent[i][:0], p.bytes()...)
				translatePointers(m.lent[i], m.plain, m.checked)
				copy(m.checked[i].bytes(), m.lent[i])
			}
		}
	}
	return m.giveBack
}

func (m *mirror) giveBack() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.borrowers--
	for i, p := range m.checked {
		if !p.variable || bytes.Equal(p.bytes(), m.lent[i]) {
			continue
		}
		before, now := m.lent[i], bytes.Clone(p.bytes())
		m.lent[i] = bytes.Clone(now)
		translatePointers(before, m.checked, m.plain)
		translatePointers(now, m.checked, m.plain)
		// The kernel may have written other bytes there itself, through an argument.
		for at, plain := 0, m.plain[i].bytes(); at < len(now); at++ {
			if now[at] != before[at] {
				plain[at] = now[at]
			}
		}
	}
}

// translatePointers makes those that point to one build's functions and variables point to the other's.
func translatePointers(data []byte, from, to []placed) {
	low, high := ^uintptr(0), uintptr(0)
	for _, p := range from {
		low, high = min(low, p.address), max(high, p.address+p.size)
	}
	for ; len(data) >= 8; data = data[8:] {
		if word := uintptr(binary.NativeEndian.Uint64(data)); word >= low && word < high {
			if i := slices.IndexFunc(from, func(p placed) bool { return word-p.address < p.size }); i >= 0 {
				binary.NativeEndian.PutUint64(data, uint64(to[i].address+word-from[i].address))
			}
		}
	}
}
