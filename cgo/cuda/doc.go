// Package cuda calls the CUDA driver and NVRTC, which it loads at run time, so that a build needs
// no CUDA toolkit. It is no public API.
//
// Each driver function here crosses into C once, works from any thread, and leaves that thread's
// context and capture mode as it found them. None but Status's methods may be used until
// LoadDriver has succeeded.
package cuda
