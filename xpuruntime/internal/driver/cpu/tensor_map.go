package cpu

import (
	"encoding/binary"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// EncodeTensorMap keeps only the address, since this device compiles no instruction that copies a box.
func (d *device) EncodeTensorMap(out *driver.TensorMap, address uintptr, _ *driver.Tiling) error {
	return d.MoveTensorMap(out, address)
}

func (d *device) MoveTensorMap(m *driver.TensorMap, address uintptr) error {
	binary.NativeEndian.PutUint64(m[:], uint64(address))
	return nil
}
