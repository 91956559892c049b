// Package kernel loads modules, and checks and packs a launch against its kernel's signature.
//
// Packing gives a [Call] for the driver, and the launch's operands: a const pointer is a read, and any
// other a write. The module's code is an operand too, so queued launches and graphs keep it loaded.
package kernel
