package drivertest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

func noise(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

func testInfo(f *fixture) {
	info := f.device.Info()
	least, greatest, err := f.device.PriorityRange()
	f.must(err)
	if info.Name == "" || info.TotalMemory <= 0 || info.Processors <= 0 || info.Major <= 0 ||
		greatest > least || info.MaxSharedMemory < 48<<10 {
		f.Errorf("implausible facts: %+v", info)
	}
	if available, err := f.device.Available(); err != nil || available <= 0 || available > info.TotalMemory {
		f.Errorf("Available() = %d, %v of %d", available, err, info.TotalMemory)
	}
}

func testAllocate(f *fixture) {
	for _, kind := range memoryKinds {
		for _, size := range []int{1, 1, 300, 513, 3<<20 + 1} {
			address, data := f.allocate(kind, int64(size)), noise(size, size)
			if address%512 != 0 {
				f.Errorf("%d bytes of %v memory are at %#x", size, kind, address)
			}
			f.put(address, data)
			f.expectBytes(kind.String(), address, data)
			if (kind != driver.DeviceMemory || f.device.Info().HostAccessible) && !bytes.Equal(hostmem.Bytes(address, size), data) {
				f.Errorf("the host sees other bytes in %v memory", kind)
			}
		}
	}
}

func testExhaustion(f *fixture) {
	for _, kind := range memoryKinds {
		if _, err := f.device.Allocate(kind, 1<<50); !errors.Is(err, fault.OutOfMemory) {
			f.Errorf("a petabyte of %v memory gave %v", kind, err)
		}
	}
	f.expectInts("afterwards", f.ints(7), 7)
}

func (f *fixture) reserve(size int64) uintptr {
	f.Helper()
	if f.device.PageSize() == 0 {
		f.Skip("the device has no virtual memory")
	}
	base, err := f.device.Reserve(size)
	f.must(err)
	f.later(func() { f.must(f.device.Unreserve(base, size)) })
	return base
}

func (f *fixture) mapPiece(address uintptr, size int64) {
	f.Helper()
	f.must(f.device.Map(address, size))
	f.later(func() { f.must(f.device.Unmap(address, size)) })
}

func testVirtualMemory(f *fixture) {
	page := f.device.PageSize()
	base := f.reserve(8 * page)
	second := base + uintptr(page)
	f.mapPiece(base, page)
	f.must(f.device.Map(second, page))
	f.store(f.main, base, 5)
	f.finish(f.main)
	f.must(f.device.Unmap(second, page))
	f.mapPiece(second, 2*page)
	f.expectInts("beside a piece that was replaced", base, 5)

	data, across := noise(1, 2048), second-1024
	f.put(across, data)
	f.expectBytes("a copy across pieces", across, data)
	f.replay(f.graph(driver.Node{Kind: driver.CopyNode, Copies: []driver.Copy{driver.Linear(base, across, 2048)}}))
	f.expectBytes("a graph's copy across pieces", base, data)
	f.replay(f.graph(driver.Node{Kind: driver.FillNode, Fill: driver.Fill{Address: across, Count: 2048, Pattern: []byte{9}}}))
	f.expectBytes("a graph's fill across pieces", across, bytes.Repeat([]byte{9}, 2048))
}

func testPrefetch(f *fixture) {
	data := noise(2, 1<<20)
	address := f.allocate(driver.ManagedMemory, 1<<20)
	copy(hostmem.Bytes(address, len(data)), data)
	for _, toHost := range []bool{false, true} {
		f.must(f.main.Prefetch(address, 1<<20, toHost))
		f.expectBytes("after a prefetch", address, data)
	}
}

func testWrite(f *fixture) {
	for _, size := range []int{1, 4096, driver.MaxInlineWrite} {
		f.run(fmt.Sprint(size), func(f *fixture) {
			address, data := f.allocate(driver.DeviceMemory, int64(size+1))+1, noise(size, size)
			open := f.hold(f.main)
			f.must(f.main.Write(address, data))
			clear(data)
			open()
			f.expectBytes("written", address, noise(size, size))
		})
	}
}

// A way does the work of one node: on a stream, in a graph, or in a conditional's body.
type way func(driver.Node)

func (f *fixture) onStream(node driver.Node) {
	f.Helper()
	if node.Kind == driver.FillNode {
		f.must(f.main.Fill(&node.Fill))
	}
	for i := range node.Copies {
		f.must(f.main.Copy(&node.Copies[i]))
	}
}

func testFills(f *fixture) {
	checkFills(f, func(f *fixture) way { return f.onStream })

	// Enough words for every thread of a large GPU to store several.
	const count = 2_000_003
	pattern, address := noise(3, 6), f.allocate(driver.DeviceMemory, 6*count+1)+1
	f.must(f.main.Fill(&driver.Fill{Address: address, Count: count, Pattern: pattern}))
	f.expectBytes("a large fill", address, bytes.Repeat(pattern, count))
}

func checkFills(f *fixture, choose func(*fixture) way) {
	patterns := [][]byte{make([]byte, 8), {1, 2, 1, 2, 1, 2}}
	for _, length := range []int{1, 2, 3, 4, 8, 16, 24, 512, 1100} {
		patterns = append(patterns, noise(length, length))
	}
	for _, kind := range memoryKinds {
		f.run(kind.String(), func(f *fixture) {
			do, base := choose(f), f.allocate(kind, 1<<16)
			for _, pattern := range patterns {
				for _, c := range []struct{ offset, count int }{{0, 1}, {16, 37}, {1, 1}, {6, 50}, {15, 3}} {
					want := noise(c.count, c.offset+c.count*len(pattern)+32)
					f.put(base, want)
					copy(want[c.offset:], bytes.Repeat(pattern, c.count))
					do(driver.Node{Kind: driver.FillNode, Fill: driver.Fill{Address: base + uintptr(c.offset), Count: int64(c.count), Pattern: pattern}})
					f.expectBytes(fmt.Sprintf("%d-byte pattern, %+v", len(pattern), c), base, want)
				}
			}
		})
	}
}

func testCopies(f *fixture) { checkCopies(f, func(f *fixture) way { return f.onStream }) }

func pitched(address uintptr, row, slice int64) driver.Pitched {
	return driver.Pitched{Address: address, RowPitch: row, SlicePitch: slice}
}

// copyCases have offsets for addresses.
var copyCases = [][]driver.Copy{
	{driver.Linear(0, 0, 4096)},
	{driver.Linear(3, 10, 1001)},
	{driver.Linear(0, 512, 24), driver.Linear(24, 2, 6), driver.Linear(100, 0, 1)},
	{{Dst: pitched(0, 256, 0), Src: pitched(16, 64, 0), Width: 64, Height: 9, Depth: 1}},
	{{Dst: pitched(4, 4, 0), Src: pitched(8, 36, 0), Width: 4, Height: 100, Depth: 1}},
	{{Dst: pitched(1, 7, 70), Src: pitched(2, 13, 52), Width: 5, Height: 3, Depth: 6}},
	{{Dst: pitched(8, 32, 160), Src: pitched(0, 24, 96), Width: 24, Height: 4, Depth: 5}},
	{{Dst: pitched(2, 10, 30), Src: pitched(0, 6, 6), Width: 6, Height: 1, Depth: 7}},
}

func checkCopies(f *fixture, choose func(*fixture) way) {
	const size = 4200
	for _, dstKind := range memoryKinds {
		for _, srcKind := range memoryKinds {
			f.run(fmt.Sprint(srcKind, "To", dstKind), func(f *fixture) {
				do, dst, src, source := choose(f), f.allocate(dstKind, size), f.allocate(srcKind, size), noise(0, size)
				f.put(src, source)
				for i, copies := range copyCases {
					want, node := noise(i+1, size), driver.Node{Kind: driver.CopyNode}
					f.put(dst, want)
					for _, c := range copies {
						copyOnHost(want, source, c)
						c.Dst.Address += dst
						c.Src.Address += src
						node.Copies = append(node.Copies, c)
					}
					do(node)
					f.expectBytes(fmt.Sprintf("%+v", copies), dst, want)
				}
			})
		}
	}
}

func copyOnHost(dst, src []byte, c driver.Copy) {
	for z := range c.Depth {
		for y := range c.Height {
			row := func(data []byte, p driver.Pitched) []byte {
				return data[int64(p.Address)+z*p.SlicePitch+y*p.RowPitch:][:c.Width]
			}
			copy(row(dst, c.Dst), row(src, c.Src))
		}
	}
}

func testHugePitch(f *fixture) {
	const pitch = 1<<31 + 1<<30
	var base uintptr
	if f.device.Info().HostAccessible {
		base = f.reserve(pitch + f.device.PageSize())
		f.mapPiece(base, f.device.PageSize())
		f.mapPiece(base+pitch, f.device.PageSize())
	} else if available, _ := f.device.Available(); available > 2*pitch {
		base = f.allocate(driver.DeviceMemory, pitch+16)
	} else {
		f.Skip("too little free memory for a pitch of 3 GiB")
	}
	f.put(base, int32Bytes(1, 2, 3, 4))
	f.put(base+pitch, int32Bytes(5, 6, 7, 8))
	for _, kind := range memoryKinds {
		dst := f.allocate(kind, 16)
		f.must(f.main.Copy(&driver.Copy{Dst: pitched(dst, 8, 0), Src: pitched(base, pitch, 0), Width: 8, Height: 2, Depth: 1}))
		f.expectInts("rows", dst, 1, 2, 5, 6)
		f.must(f.main.Copy(&driver.Copy{Dst: pitched(dst, 4, 8), Src: pitched(base, 8, pitch), Width: 4, Height: 2, Depth: 2}))
		f.expectInts("slices", dst, 1, 3, 5, 7)
	}
}
