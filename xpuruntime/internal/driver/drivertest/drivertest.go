package drivertest

import (
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// Run runs the whole suite on a device that nothing else is using. Each subtest stands alone, and a
// semaphore that a backend wrongly waits for is signaled late, and fails the subtest.
func Run(t *testing.T, device driver.Device) {
	shared := &kernels{}
	defer shared.unload()
	for _, test := range []struct {
		name string
		run  func(*fixture)
	}{
		{"Info", testInfo},
		{"Allocate", testAllocate},
		{"Exhaustion", testExhaustion},
		{"VirtualMemory", testVirtualMemory},
		{"Prefetch", testPrefetch},
		{"Write", testWrite},
		{"Fills", testFills},
		{"Copies", testCopies},
		{"HugePitch", testHugePitch},

		{"Streams", testStreams},
		{"Events", testEvents},
		{"Timing", testTiming},
		{"CancelledWaits", testCancelledWaits},
		{"Sleep", testSleep},
		{"Synchronize", testSynchronize},
		{"Semaphores", testSemaphores},
		{"SemaphoreBlocksNoCall", testSemaphoreBlocksNoCall},
		{"LegacyFollowsBlocking", testLegacyFollowsBlocking},
		{"BlockingFollowsLegacy", testBlockingFollowsLegacy},
		{"LegacyAnswersForBlocking", testLegacyAnswersForBlocking},
		{"FreshThreads", testFreshThreads},

		{"Launch", testLaunch},
		{"Arguments", testArguments},
		{"SharedMemory", testSharedMemory},
		{"Variables", testVariables},
		{"CompileErrors", testCompileErrors},
		{"FirstLaunchBehindSemaphore", testFirstLaunchBehindSemaphore},

		{"GraphOrder", testGraphOrder},
		{"GraphFills", testGraphFills},
		{"GraphCopies", testGraphCopies},
		{"GraphEvents", testGraphEvents},
		{"LargeGraph", testLargeGraph},
		{"UpdateArguments", testUpdateArguments},
		{"UpdateAddresses", testUpdateAddresses},
		{"If", testIf},
		{"While", testWhile},
		{"WhileWithAnEarlyFlag", testWhileWithAnEarlyFlag},
		{"NestedConditionals", testNestedConditionals},
		{"BodyFills", testBodyFills},
		{"BodyCopies", testBodyCopies},
		{"UpdateConditionals", testUpdateConditionals},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(newFixture(t, device, shared)) })
	}
}
