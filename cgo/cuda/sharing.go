package cuda

/*
#include <fcntl.h>
#include "call.h"

static int device_uuid(int index, char* uuid) {
  int device;
  return CU(cuDeviceGet)(&device, index) ?: CU(cuDeviceGetUuid_v2)(uuid, device);
}

static int export_at(Handle address, int* fd) {
  Handle piece;
  TRY(CU(cuMemRetainAllocationHandle)(&piece, address));
  int status = CU(cuMemExportToShareableHandle)(fd, piece, HANDLE_DESCRIPTOR, 0);
  if (status == STATUS_OK) fcntl(*fd, F_SETFD, FD_CLOEXEC);
  CU(cuMemRelease)(piece);
  return status;
}
static int export_piece(Handle context, Handle address, int* fd) { return GUARDED(context, export_at(address, fd)); }

static int import_at(Handle address, size_t size, int fd) {
  Handle piece;
  TRY(CU(cuMemImportFromShareableHandle)(&piece, fd, HANDLE_DESCRIPTOR));
  int status = CU(cuMemMap)(address, size, 0, piece, 0);
  CU(cuMemRelease)(piece);
  return status;
}
static int import_piece(Handle context, Handle address, size_t size, int fd) {
  return GUARDED(context, import_at(address, size, fd));
}
*/
import "C"

import "unsafe"

// SharesByDescriptor is the attribute of a device that has ExportPiece and ImportPiece.
const SharesByDescriptor Attribute = C.DEVICE_HAS_DESCRIPTORS

// UUID returns what the device with this index is called in every process.
func UUID(index int) (uuid [16]byte, status Status) {
	status = Status(C.device_uuid(C.int(index), (*C.char)(unsafe.Pointer(&uuid))))
	return uuid, status
}

// ExportPiece returns a new descriptor of the piece that is mapped at an address.
func (c Context) ExportPiece(address uintptr) (int, Status) {
	var fd C.int
	status := Status(C.export_piece(C.Handle(c), C.Handle(address), &fd))
	return int(fd), status
}

// ImportPiece puts a descriptor's memory behind reserved addresses, for Unmap. No device can use it yet.
func (c Context) ImportPiece(address uintptr, size int64, fd int) Status {
	return Status(C.import_piece(C.Handle(c), C.Handle(address), C.size_t(size), C.int(fd)))
}
