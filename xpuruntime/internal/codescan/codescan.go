package codescan

// Traits is what a kernel, or any function that it calls, does.
type Traits struct {
	SynchronizesGrid bool
	StoresTensors    bool // true when in doubt
}

type evidence uint8

const (
	readsWorkspace evidence = 1 << iota
	traps
	hasAtomic
	storesTensors

	gridBarrier = readsWorkspace | traps | hasAtomic
)

type function struct {
	evidence
	mentions []string // symbols, among which are those that it calls
}

// Code is a module's functions by their symbols. The zero Code stands for one that cannot be read.
type Code map[string]function

// Kernel returns the traits of the kernel with this symbol.
func (c Code) Kernel(symbol string) Traits {
	if _, known := c[symbol]; !known {
		return Traits{StoresTensors: true}
	}
	var found evidence
	seen := map[string]bool{symbol: true}
	for pending := []string{symbol}; len(pending) > 0; pending = pending[1:] {
		f := c[pending[0]]
		found |= f.evidence
		for _, name := range f.mentions {
			if _, known := c[name]; known && !seen[name] {
				seen[name], pending = true, append(pending, name)
			}
		}
	}
	return Traits{SynchronizesGrid: found&gridBarrier == gridBarrier, StoresTensors: found&storesTensors != 0}
}
