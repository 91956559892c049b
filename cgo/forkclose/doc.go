// Package forkclose opens descriptors that a forked child does not inherit.
//
// Go cannot run in such a child, so nothing would ever close them there. They would keep shared memory
// from going back, and make a process that has ended look alive to its peers.
package forkclose
