package signature

// Scalar is the element type of a parameter, or of what it points to.
type Scalar uint8

// The element types. An enum is its underlying integer.
const (
	Void Scalar = iota // only behind a pointer
	Bool
	Char // plain char, whose sign is the platform's choice
	Int8
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	Struct  // any other type
	Address // only behind a pointer: the parameter points to pointers
)

// Param is one parameter of a kernel.
type Param struct {
	Scalar   Scalar
	Lanes    int  // 1, or 2 to 4 for a vector such as float4 or __half2; 2 for a Struct that is a complex number
	Pointer  bool // the parameter points to Scalar
	Const    bool // what it points to is const
	Volatile bool // what it points to is volatile

	// Size and Align describe the value, or for a pointer what it points to
	// (0 and 1 for void and incomplete types).
	Size, Align int

	// Offset is the parameter's place in the packed arguments.
	Offset int
}

// Signature lists a kernel's parameters.
type Signature struct {
	Params []Param

	// Size is the length of the packed arguments: each at the next multiple of its
	// alignment, with no padding after the last. A backend whose layout differs moves them.
	Size int
}
