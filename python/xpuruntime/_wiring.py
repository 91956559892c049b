"""Gives the C module the classes that it makes and the functions that it falls back on."""

from xpuruntime import (
    _array_checks,
    _core,
    _dtypes,
    _exchange,
    _frameworks,
    _native,
    _shortage,
    _transfer,
    errors,
)
from xpuruntime.buffer import Buffer
from xpuruntime.device import Device
from xpuruntime.event import Event, Gate
from xpuruntime.kernel import Kernel
from xpuruntime.stream import Stream


def connect() -> None:
    _core.connect(
        Buffer=Buffer,
        Event=Event,
        Gate=Gate,
        Kernel=Kernel,
        Stream=Stream,
        ClosedError=errors.ClosedError,
        ForkError=errors.ForkError,
        exception_for=_native.exception_for,
        warn=_native.warn,
        open_device=Device,
        default_device=Device._named,
        item_types=_dtypes.item_types,
        item_type=_dtypes.item_type,
        item_bytes=_dtypes.item_bytes,
        argument_kind=_dtypes.argument_kind,
        copy=_transfer.copy,
        release_memory=_shortage.release_memory,
        dlpack_code=_exchange.dlpack_code,
        dlpack_item_type=_exchange.dlpack_item_type,
        stream_for_array=_exchange.stream_for_array,
        import_ndarray=_exchange.import_ndarray,
        import_cuda_array=_exchange.import_cuda_array,
        make_producer_wait=_exchange.make_producer_wait,
        stream_owner=_exchange.stream_owner,
        clone=_exchange.clone,
        watch_import_owners=_exchange.watch_import_owners,
        stream_reader=_frameworks.stream_reader,
        libraries_of=_frameworks.libraries_of,
        check_for=_array_checks.check_for,
    )
