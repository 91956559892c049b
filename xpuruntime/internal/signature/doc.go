// Package signature describes a kernel's parameters, as the C++ compiler sees them.
//
// A Signature comes from a probe, which is C++ added to the source so that the compiler encodes each
// parameter's type, size and alignment. For code that is already compiled, it is parsed from a
// declaration.
package signature
