// Package staging copies between ordinary host arrays and a device at the speed of the link.
//
// A device reads only pinned memory at full speed, and one core cannot fill pinned memory as fast
// as the link empties it. So an array passes through a ring of pinned memory. The cores move it in
// small pieces, which keeps them all busy, and the link in large chunks, since each costs it a pause.
//
// A ring is made of slots, each with two halves that are filled in turn. A device's transfers share a
// bounded pool of slots. Tune measures the settings on this host.
package staging
