// Package environ gives Go the process's present environment when it is initialised. Go inside a
// shared library starts from the one that the process began with, and so misses what the host
// program set before loading it.
//
// Other packages read a variable when they first need it, never in an init of their own.
package environ
