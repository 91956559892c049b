"""DLPack's structs in ctypes: a producer that counts its deleter's calls, and a bare consumer."""

import ctypes as c

import numpy as np


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Legacy(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}
USED_NAMES = {struct: b"used_" + name for struct, name in NAMES.items()}


def _api(name, result, *parameters):
    return c.PYFUNCTYPE(result, *parameters)((name, c.pythonapi))


_new = _api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, Deleter)
_name_at = _api("PyCapsule_GetName", c.c_char_p, c.c_void_p)
_pointer = _api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
_rename = _api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)

# C may call into these at any time.
_producers = []


class Producer:
    """Offers 8 float32 of host memory. `changes` are set in the tensor, to make it odd."""

    def __init__(self, struct=Versioned, version=(1, 1), flags=0, **changes):
        _producers.append(self)
        self.values, self.deleted = np.arange(8, dtype="float32"), 0
        self.managed = struct(deleter=Deleter(self._delete))
        if struct is Versioned:
            self.managed.version, self.managed.flags = version, flags
        fields = {"data": self.values.ctypes.data, "device": (1, 0), "ndim": 1, "shape": (8,)}
        for name, value in (fields | {"code": 2, "bits": 32, "lanes": 1} | changes).items():
            if name in ("shape", "strides") and value is not None:
                value = (c.c_int64 * len(value))(*value)
            setattr(self.managed.tensor, name, value)
        self._destructor = Deleter(self._destroy)

    def _delete(self, managed):
        self.deleted += 1

    def _destroy(self, capsule):
        if _name_at(capsule) in NAMES.values():
            self.deleted += 1

    def __dlpack_device__(self):
        return tuple(self.managed.tensor.device)

    def __dlpack__(self, *, stream=None, **options):
        if options and isinstance(self.managed, Legacy):
            raise TypeError("unexpected keyword argument")
        return _new(c.addressof(self.managed), NAMES[type(self.managed)], self._destructor)


def consume(capsule, struct):
    """Takes a capsule over, and returns its struct, whose deleter the caller must call."""
    managed = struct.from_address(_pointer(capsule, NAMES[struct]))
    _rename(capsule, USED_NAMES[struct])
    return managed


def delete(managed):
    """Calls the deleter as C does, without the GIL."""
    managed.deleter(c.addressof(managed))


def delete_on_a_foreign_thread(managed):
    """Calls the deleter on a thread that Python has never seen."""
    libc, thread = c.CDLL(None), c.c_ulong()
    assert libc.pthread_create(c.byref(thread), None, managed.deleter, c.byref(managed)) == 0
    assert libc.pthread_join(thread, None) == 0
