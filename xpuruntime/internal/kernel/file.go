package kernel

import (
	"io"
	"os"
	"path/filepath"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// ReadUnit reads no more of a file than Compile needs to see that it is too long.
func ReadUnit(path string) (driver.Unit, error) {
	file, err := os.Open(path)
	if err != nil {
		return driver.Unit{}, err
	}
	defer file.Close()
	code, err := io.ReadAll(io.LimitReader(file, MaxSourceBytes+1))
	if err == nil {
		path, err = filepath.Abs(path)
	}
	return driver.Unit{Code: string(code), Path: path}, err
}
