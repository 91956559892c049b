// Package kernelcheck checks launches and replays while that is switched on, and brings what is found to the caller.
//
// A backend that can follow each access is told what the launch may reach. On any other, the guards around
// the launch's buffers are compared once it has ended. Either way the caller waits for the work, unless that
// may be waiting for the caller: its [Verdict] is then kept, and given at the next chance.
package kernelcheck
