// Package bind presents package xpuruntime to CPython as flat functions over integers.
//
// An exported function returns nothing, or a status: a result or an object's id if it is not
// negative, else statusPending, statusMiss or the negated id of a reply that describes the failure.
// Results that are no integer come back as the id of a reply too. C and gopy see only generated
// wrappers, each of which defers Rescue and returns a status.
//
// Python reaches these functions through gopy's extension, by the typed functions that
// "make generate" writes to _go.py. Directives choose another route:
//
//	//bind:entry      Only C calls this function, directly.
//	//bind:wait       Python calls it through C, which supplies the last parameter, a slice of time.
//	//bind:acquire    Python hands its result to a receiver, so that no interrupt can lose it.
//	//bind:unwrapped  It returns no status, and the generated code names it itself.
//	//bind:shared     C needs this struct, or these constants.
//
// An address passed in is borrowed until the call returns. An address of a user's array
// is borrowed until the job that the call returned has ended.
package bind
