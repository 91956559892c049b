// Package races finds conflicting accesses that nothing orders, with vector clocks over byte ranges.
//
// It is told of calls and never of progress, so its verdict does not depend on timing. The host is
// one observer: what any thread has waited for precedes all that is queued later. That knowledge
// lives in each Track, so clocks list only what the host has not yet seen finish, and stay short.
//
// Nothing here locks. The caller makes one call at a time.
package races
