package hostmem

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/cgo/forkclose"
)

// NewFile returns a descriptor, for forkclose.Close, of size bytes of zeros that have no name. They last
// while any process has them open or mapped, and nobody can change their size.
func NewFile(size int64) (int, error) {
	fd, err := forkclose.Open(func() (int, error) { return unix.MemfdCreate("xpuruntime", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING) })
	if err != nil {
		return -1, err
	}
	if err = cmp.Or(unix.Fchmod(fd, 0o600), unix.Ftruncate(fd, size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		forkclose.Close(fd)
		return -1, err
	}
	return fd, nil
}

// MapFile maps size bytes of such a file, from offset on. An address other than 0 is replaced.
func MapFile(fd int, offset, size int64, address uintptr) (uintptr, error) {
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil || file.Size < offset+size {
		return 0, cmp.Or(err, error(unix.EINVAL))
	}
	flags := unix.MAP_SHARED
	if address != 0 {
		flags |= unix.MAP_FIXED
	}
	mapping, err := unix.MmapPtr(fd, offset, Pointer(address), uintptr(size), unix.PROT_READ|unix.PROT_WRITE, flags)
	return uintptr(mapping), err
}
