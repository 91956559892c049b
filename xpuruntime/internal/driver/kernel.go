package driver

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Source is CUDA C++, which may have host code, and the kernels wanted from it.
type Source struct {
	Code    string
	Units   []Unit   // linked with each other, and with Code if there is any
	Names   []string // C++ expressions, such as "scale<float>"; none means every kernel that is no template
	Options []string // NVRTC's spelling, such as "-DN=4" or "--use_fast_math"
	Dir     string   // where relative paths of headers are tried first; by default the working directory
}

// A Unit is one translation unit.
type Unit struct {
	// Code goes to the compiler as it is, so it need not be UTF-8. A later edit of the file does not change it.
	Code string
	// Path is the absolute path of the file that Code came from, or "". Messages name it, and its folder
	// is searched first for an #include in quotes.
	Path string
}

// AllUnits returns the translation units, of which there is at least one.
func (s Source) AllUnits() []Unit {
	if s.Code == "" && len(s.Units) > 0 {
		return s.Units
	}
	return append([]Unit{{Code: s.Code}}, s.Units...)
}

// Image is compiled code that the device that made it can load.
type Image interface {
	// Names returns the wanted kernels: Source.Names, or if that is empty the C++ names of those found.
	Names() []string
	// Signatures returns the signature of each wanted kernel, in order.
	Signatures() []signature.Signature
	// Output returns the same for a build from the kernel cache as for a new one.
	Output() Output
}

// Output is what a compiler made and said.
type Output struct {
	PTX, Cubin []byte // nil where there is none
	Log        string // a line with "warning:" or "warning #N:" makes it a warning to the user
}

// Compiler turns source into loaded code. Code that does not build or load is a fault.Compile
// that carries the compiler's own lines.
type Compiler interface {
	// Compile builds source, or finds it in the kernel cache. It does not touch the device.
	Compile(ctx context.Context, source Source) (Image, error)

	// Import wraps PTX or a cubin that holds the kernel with the given symbol and signature.
	Import(binary []byte, symbol string, sig signature.Signature) (Image, error)

	// Load puts an image on the device in full, so that no launch has anything left to load.
	// Each load has variables of its own.
	Load(image Image) (Module, error)
}

// Module is a loaded image.
type Module interface {
	// Functions returns the wanted kernels, in order.
	Functions() []Function

	// Symbol finds a __device__ or __constant__ variable by its C++ name.
	Symbol(name string) (address uintptr, size int64, found bool)

	// HasWritableVariables reports whether kernels may share state that their arguments do
	// not show. When in doubt it is true.
	HasWritableVariables() bool

	// Unload releases a module that no queued work or graph uses.
	Unload()
}

// VariableLister is a Module that knows its variables.
type VariableLister interface {
	// Variables returns the names, as Symbol takes them, of at least those that kernels may write.
	Variables() []string
}

// Function is a kernel ready to launch with any dynamic shared memory that the device allows.
type Function interface {
	// MaxThreads returns the most threads that a block may have.
	MaxThreads() int
	// StaticSharedMemory returns the bytes of __shared__ variables that the kernel declares.
	StaticSharedMemory() int
	// Attributes returns what the kernel needs of the device.
	Attributes() (Attributes, error)
	// Occupancy returns how many blocks, within the device's limits, one processor holds at once.
	Occupancy(threads, sharedMemory int) (int, error)
	// Handle returns the CUfunction, or 0 if there is none.
	Handle() uintptr
}

// Attributes is what a kernel needs of a device. The CPU device counts no registers, and neither local
// nor constant memory.
type Attributes struct {
	Registers   int // of each thread
	LocalBytes  int // of each thread
	SharedBytes int // static, of each block
	ConstBytes  int
	MaxThreads  int // in a block
}

// Check refuses what would mean something else once it is pasted into generated code, or passed to C.
func (s Source) Check() error {
	if strings.ContainsRune(strings.Join(s.Options, ""), 0) {
		return fault.New(fault.Value, "an option holds a NUL character; remove it")
	}
	for _, unit := range s.AllUnits() {
		switch {
		case unit.Path != "" && (!filepath.IsAbs(unit.Path) || strings.ContainsRune(unit.Path, 0)):
			return fault.New(fault.Value, "%q is not the absolute path of a file", unit.Path)
		case unit.Path != "" && strings.ContainsRune(unit.Code, 0):
			return fault.New(fault.Value, "%s holds a NUL byte, as UTF-16 and binary files do; save it as UTF-8", unit.Path)
		case strings.ContainsRune(unit.Code, 0):
			return fault.New(fault.Value, "the source holds a NUL character; remove it")
		}
	}
	for _, name := range s.Names {
		if err := signature.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

// IsSaved reports whether an #include of the unit's path gives its code.
func (u Unit) IsSaved() bool {
	if info, err := os.Stat(u.Path); err != nil || !info.Mode().IsRegular() || strings.ContainsAny(u.Path, "\"\r\n") {
		return false
	}
	saved, err := os.ReadFile(u.Path)
	return err == nil && string(saved) == u.Code
}
