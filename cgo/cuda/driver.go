package cuda

/*
#include "call.h"

const char* xpu_bind_driver(void* library);

static int driver_version(void) {
  int version = 0;
  if (CU(cuDriverGetVersion)) CU(cuDriverGetVersion)(&version);
  return version;
}
static void describe_status(int status, const char** name, const char** text) {
  if (CU(cuGetErrorName)) CU(cuGetErrorName)(status, name);
  if (CU(cuGetErrorString)) CU(cuGetErrorString)(status, text);
}
static int init_driver(int* count) { return CU(cuInit)(0) ?: CU(cuDeviceGetCount)(count); }
static int describe_device(int index, int* device, char* name, int capacity, size_t* memory) {
  TRY(CU(cuDeviceGet)(device, index));
  TRY(CU(cuDeviceGetName)(name, capacity, *device));
  return CU(cuDeviceTotalMem_v2)(memory, *device);
}
static int device_attribute(int device, int attribute) {
  int value = 0;
  return CU(cuDeviceGetAttribute)(&value, attribute, device) == STATUS_OK ? value : 0;
}
static int retain_context(int device, Handle* context) {
  return RELAXED(CU(cuDevicePrimaryCtxRetain)(context, device));
}
static int synchronize_context(Handle context) { return GUARDED(context, CU(cuCtxSynchronize)()); }
static int record_context(Handle context, Handle event) {
  return GUARDED(context, IF_PRESENT(cuCtxRecordEvent, context, event));
}
*/
import "C"

// Status is a CUresult.
type Status int32

// The statuses that callers act on.
const (
	OK               Status = 0
	InvalidValue     Status = 1
	OutOfMemory      Status = 2
	StubLibrary      Status = 34
	NeedsNewerDriver Status = C.STATUS_NEEDS_NEWER_DRIVER // also for an optional function that is absent
	NoDevice         Status = 100
	InvalidHandle    Status = 400
	NotFound         Status = 500
	NotReady         Status = 600
	AssertFailed     Status = 710
	NotSupported     Status = 801
	CaptureImplicit  Status = 906

	InvalidClusterSize Status = 912
)

// Describe returns the driver's name and text for s, or empty strings if it has none.
func (s Status) Describe() (name, text string) {
	var cName, cText *C.char
	C.describe_status(C.int(s), &cName, &cText)
	return C.GoString(cName), C.GoString(cText)
}

// LoadDriver binds the driver at path. It returns the name of a required function that the library
// lacks, if there is one, or else the loader's error. It must not run beside any other call.
func LoadDriver(path string) (missing string, err error) {
	library, err := openLibrary(path)
	if err != nil {
		return "", err
	}
	return C.GoString(C.xpu_bind_driver(library)), nil
}

// DriverVersion returns the newest CUDA that the driver supports, as 1000*major + 10*minor.
func DriverVersion() int { return int(C.driver_version()) }

// Init starts the driver and counts its devices.
func Init() (devices int, status Status) {
	var count C.int
	status = Status(C.init_driver(&count))
	return int(count), status
}

// Device is a CUdevice.
type Device int32

// DescribeDevice returns the device with this index, its name and its bytes of memory.
func DescribeDevice(index int) (device Device, name string, memory int64, status Status) {
	var (
		cDevice C.int
		cName   [256]C.char
		cMemory C.size_t
	)
	status = Status(C.describe_device(C.int(index), &cDevice, &cName[0], C.int(len(cName)-1), &cMemory))
	return Device(cDevice), C.GoString(&cName[0]), int64(cMemory), status
}

// Attribute is a CUdevice_attribute.
type Attribute int32

// The attributes that the backend reads.
const (
	MaxPitch                Attribute = 11
	Multiprocessors         Attribute = 16
	CapabilityMajor         Attribute = 75
	CapabilityMinor         Attribute = 76
	ConcurrentManagedAccess Attribute = 89
	MaxSharedMemoryOptIn    Attribute = 97
	VirtualMemory           Attribute = 102
	MappedRDMA              Attribute = 110
	TensorMaps              Attribute = 127
)

// Attribute returns a fact about the device, or 0 if the driver does not know it.
func (d Device) Attribute(a Attribute) int { return int(C.device_attribute(C.int(d), C.int(a))) }

// Context is a CUcontext.
type Context uintptr

// NoContext is for the calls that need none.
const NoContext Context = 0

// RetainPrimaryContext returns the context that all libraries in the process share. If the driver
// refuses, every call in the result fails for the same reason.
func (d Device) RetainPrimaryContext() Context {
	var context C.Handle
	if status := C.retain_context(C.int(d), &context); Status(status) != OK {
		return Context(status)
	}
	return Context(context)
}

// Status says why the driver would not open the context.
func (c Context) Status() Status {
	if c < C.STATUS_LIMIT {
		return Status(c)
	}
	return OK
}

// PriorityRange returns the least and the most urgent stream priority.
func (c Context) PriorityRange() (least, greatest int, status Status) {
	var cLeast, cGreatest C.int
	status = Status(C.guarded_cuCtxGetStreamPriorityRange(C.Handle(c), &cLeast, &cGreatest))
	return int(cLeast), int(cGreatest), status
}

// Synchronize waits for all work in the context. It spins, and cannot be interrupted.
func (c Context) Synchronize() Status { return Status(C.synchronize_context(C.Handle(c))) }

// RecordAll makes e stand for all work in the context. It needs CUDA 12.5.
func (c Context) RecordAll(e Event) Status { return Status(C.record_context(C.Handle(c), C.Handle(e))) }
