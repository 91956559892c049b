// Package hostmem works on raw host memory: addresses, page advice, fast copies and faults.
// It also says how much memory the host has.
//
// That memory lies outside the Go heap, and may map a file. So Guard turns a bad page into an error,
// where the process would otherwise die. CopyUncached uses non-temporal stores.
package hostmem
