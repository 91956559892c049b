"""Arrays in memory that a device can reach."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, final

from xpuruntime import _core, _go, _native, _pickling
from xpuruntime._dtypes import item_type
from xpuruntime._numpy import np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from xpuruntime.ipc import IPCHandle


class _HostView(_core.Handle):
    """The base of a NumPy view, which keeps the memory for as long as any array needs it."""

    __slots__ = ("__array_interface__", "_fork_copy")

    def __init__(self, view: int, nbytes: int, read_only: bool, copy_on_fork: bool) -> None:
        self._adopt(view)
        address = _go.host_view_address(view)
        if copy_on_fork and nbytes:
            self._fork_copy = _core.copy_on_fork(address, nbytes)
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, read_only),
        }


@final
class Buffer(_core.Buffer):
    """A C-contiguous array in device, pinned or managed memory.

    Make one with `empty`, `zeros`, their `_like` forms, `to_device`, `asbuffer` or
    `MemoryManager.allocate`. It has no arithmetic or item assignment: use a kernel, `Stream.fill`
    or `Stream.copy`. `bool(buffer)` raises, so that no wait is hidden.

    Indexing, iteration, `view` and `reshape` give views, as in NumPy, but an index must select
    contiguous items. The memory goes back to the cache with the last view, and a buffer may be
    dropped at any moment, even while queued work uses it.

    Other libraries take it with no copy through `__dlpack__` and, on a GPU,
    `__cuda_array_interface__`. A pickle holds its contents, and loads on any device.
    """

    __slots__ = ()

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Buffer: make one with empty, zeros, to_device or MemoryManager.allocate")

    device = _native.device_property("The device that it belongs to.")

    @property
    def readonly(self) -> bool:
        """Whether it came from another library's array that may not be written."""
        return _go.is_read_only(self._id)

    def numpy(self, *, timeout: float | None = None) -> NDArray[Any]:
        """Waits for the writes queued on these bytes, on any stream, and returns a copy.

        Raises:
            TimeoutError: `timeout` seconds have passed.
            CaptureError: An open capture uses the buffer, or a graph that made it has not run yet.
        """
        array = np.empty(self.shape, self.dtype)
        _core.read_into("Buffer.numpy", self, array, timeout)
        return array

    def item(self, *, timeout: float | None = None) -> Any:
        """Like `numpy`, for a buffer of one item, which it returns as a Python scalar."""
        if self.size != 1:
            raise ValueError(f"Buffer.item: there are {self.size} items; index one, or use numpy()")
        array = np.empty(self.shape, self.dtype)
        _core.read_into("Buffer.item", self, array, timeout)
        return array.item()

    def host_view(self, *, timeout: float | None = None) -> NDArray[Any]:
        """Waits for all work queued on these bytes, and returns a NumPy view of them.

        The view keeps the memory, even after `free()`. Each use of it, or of a slice of it, waits
        for the queued work that conflicts with the items used. That covers indexing, assignment,
        iteration, operators, NumPy's functions and methods, printing, pickling, and the moment at
        which `memoryview`, a file, DLPack or `.ctypes` takes the bytes. The last two, `flat`, and
        one item of a structured array count as writes. Ctrl-C ends such a wait, which has no
        timeout. Results that are computed from the view are plain arrays.

        C code that takes the memory without asking the view cannot be made to wait:
        `np.asarray(view)`, `np.array(view)`, `plain[:] = view`, `plain[view]`, NumPy's random
        generators, `torch.from_numpy` and other extensions. Give those a new `host_view()`.

        Raises:
            ValueError: The memory is neither pinned nor managed. Or it is managed, on a system
                such as WSL2, where the host may touch none while any kernel runs.
            TimeoutError: `timeout` seconds have passed.
        """
        from xpuruntime._host_array import HostArray  # it needs NumPy

        return self._view_on_host(timeout, copy_on_fork=False).view(HostArray)

    def _into_array(self) -> NDArray[Any]:
        """Returns pinned memory that no device uses any more as an ordinary array, uncopied."""
        return self._view_on_host(None, copy_on_fork=self._device.kind == "cuda")

    def _view_on_host(self, timeout: float | None, copy_on_fork: bool) -> NDArray[Any]:
        _core.wait_for_libraries("Buffer.host_view", self, timeout)
        view = _go.open_host_view(self._id, op="Buffer.host_view", timeout=timeout)
        owner = _HostView(view, self.nbytes, self.readonly, copy_on_fork)
        if self.nbytes == 0:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, np.asarray(owner))

    def view(self, dtype: DTypeLike) -> Buffer:
        """Returns a view with another dtype. As in NumPy, the last axis takes up the difference."""
        new = item_type(dtype)
        if dtype is not new.dtype and new.dtype != np.dtype(dtype):
            raise TypeError(
                f"Buffer.view: a Buffer is in the native byte order, and {np.dtype(dtype)} is not; "
                "view the result of numpy() instead"
            )
        return _core.adopt_buffer(_go.view(self._id, new.id), self, new)

    def reshape(self, shape: SupportsIndex | Sequence[int], *more: SupportsIndex) -> Buffer:
        """Returns a view with another shape, of which one extent may be -1."""
        return self._reshape((shape, *more) if more else shape)

    def ipc_handle(self, *, keep: bool = False) -> IPCHandle[Buffer]:
        """Returns a handle from which `from_ipc` makes a buffer of these bytes in another process.

        That buffer's uses follow the work that is queued on them now. The first call may move the
        allocation to pages of its own, so make it before `ptr` or another library has the address.

        Args:
            keep: Whether the memory lasts until the handle has been opened, even if this buffer
                is dropped. If nobody opens it, that is until this process ends.

        Raises:
            ValueError: It is not device memory that this runtime allocated, or it shares a page
                with other memory and its address has been given out.
            CaptureError: This thread is capturing, or a capture made the buffer.
        """
        from xpuruntime import ipc

        return ipc.export_buffer(self, keep)

    def _whole(self) -> Buffer:
        """Returns all the bytes of its allocation."""
        uint8 = item_type("uint8")
        return _core.adopt_buffer(_go.whole_buffer(self._id), self._device, uint8)

    def _sharing(self) -> tuple[bool, bool]:
        """Whether its allocation has other Buffers, and whether its address has been given out."""
        bits = _go.buffer_sharing(self._id)
        return bool(bits & 1), bool(bits & 2)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len(): a Buffer with no axes has no length; use .size")
        return self.shape[0]

    def __iter__(self) -> Iterator[Buffer]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> NoReturn:
        raise TypeError("in: a Buffer's values are on the device; search the result of numpy()")

    def __bool__(self) -> NoReturn:
        raise TypeError("bool(): a Buffer's value is on the device; use item(), or `is None`")

    def _host_array(self, refusal: type[Exception]) -> NDArray[Any]:
        if self.kind == "device" and not self._closed:
            raise refusal("device memory is not read by accident; use numpy(), or Stream.copy")
        return self._view_on_host(None, copy_on_fork=False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        view = self._host_array(TypeError)
        if copy is False and dtype is not None and np.dtype(dtype) != view.dtype:
            raise ValueError(f"Buffer: {view.dtype} becomes {dtype} only in a copy; allow one")
        return view.astype(view.dtype if dtype is None else dtype, copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3. Reading it makes the legacy stream wait for the work on these bytes."""
        if self._device.kind != "cuda":
            raise AttributeError(f"a Buffer on {self._device} has no __cuda_array_interface__")
        address, read_only, pending = self._export_in_place()
        dtype = self.dtype
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": dtype.str,
            **({"descr": dtype.descr} if dtype.names else {}),
            "data": (address if self.size else 0, read_only),
            "strides": None,
            "stream": 1 if pending else None,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles its contents and kind, after the queued writes. It loads on any device."""
        return _pickling.reduce("buffer", self.numpy(), self.kind)

    __copy__ = _pickling.copy_on_own_device

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()  # the contents need no second copy

    @_native.safe_repr
    def __repr__(self) -> str:
        freed = ", freed" if self._closed else ""
        return f"{self.shape} {self.dtype}, {self.kind} memory on {self._device}{freed}"
