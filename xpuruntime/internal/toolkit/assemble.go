package toolkit

import (
	"bytes"
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Assemble turns the top-level statements of PTX into code, as Build would have with these options.
//
// The driver's assembler and nvJitLink's may be of other versions, and the latter makes relocatable code,
// so either could round otherwise or run slower. NVRTC takes no PTX, and drops an asm at file scope. So the
// statements go in as an inline one, which closes the function around it and opens another.
func (c *Compiler) Assemble(ctx context.Context, statements string, options []string) ([]byte, error) {
	code := `extern "C" __global__ void xpu_before() { asm volatile(R"xpu_ptx(ret; }` + "\n" +
		statements + `.func xpu_after() {)xpu_ptx"); }`
	binary, err := c.cached(ctx, driver.Source{Code: code, Options: options}, "assembly", func(j *job) (*Binary, error) {
		u := j.units()[0]
		built, err := u.takeAmended(route{}, nil)
		if err != nil {
			return nil, u.explain(err)
		}
		return built.binary(), nil
	})
	if err != nil {
		return nil, err
	}
	if !bytes.Contains(binary.PTX, []byte(statements)) {
		return nil, fault.New(fault.Compile, "%s does not pass inline PTX on as it is", c)
	}
	return binary.Code, nil
}
