"""The words for why a call has no graph, or needs another."""

from __future__ import annotations

from collections.abc import Hashable

from xpuruntime._executor.call import Call
from xpuruntime._executor.journal import located, remedy_for
from xpuruntime._executor.table import Entry, Table, is_reserved
from xpuruntime._state.causes import Cause
from xpuruntime._state.nodes import names_in, spell
from xpuruntime._state.observer import site_naming
from xpuruntime.errors import CaptureError

NESTED = Cause("it was called inside a capture or inside itself", "none is needed")
GATED = Cause("testing its padding takes a wait, and a gate was closed", "none is needed")
VARYING = Cause(
    "two captures of it differed, so C code that it calls has state of its own",
    "make that call outside the function, and pass what it gives as a Param",
)
UNKNOWN = Cause("it calls C code that might not bear being run twice", "none is needed")
NO_ROOM = Cause("its graph would hold more memory than is left", "use smaller batches")
RESERVED = Cause("an earlier call's backward pass was still to come", "none is needed")
TOO_MANY = Cause(
    "the backward passes of several earlier calls were still to come",
    "graph the loop that makes those calls",
)
UNMOVABLE = Cause(
    "a batch is broadcast, or shares bytes with an argument that is not padded in the same way",
    "pass a copy of it",
)


def no_bucket(call: Call) -> Cause:
    axes, held = call.options.axes, f"{call.lengths[0]} rows"
    if axes != (0,):
        held = f"the lengths {dict(zip(axes, call.lengths, strict=True))}"
    return Cause(f"no bucket holds {held}", "add a larger bucket, or split it")


def why_unfit(missed: Entry) -> Cause:
    if is_reserved(missed):
        return located(RESERVED)
    path, was, _ = missed.guards.difference()
    what = f"`{spell(path)}` has changed" + (f" from {was}" if was else "")
    remedy = "if it changes often, keep it in a Param or a device array, and set that"
    remedy = remedy_for(names_in(path), remedy)
    return located(Cause(what, remedy, site_naming(missed.codes, path)))


def why_again(call: Call, missed: Entry | None, table: Table, last_key: Hashable) -> Cause | None:
    """Says why no earlier graph serves a call, unless it is the first."""
    if missed is not None:
        return why_unfit(missed)
    if call.key in table.outlived:
        what, remedy = "an array that its graph used is gone", "reuse arrays where you can"
    elif call.key in table.entries:
        what = "a Param or a tensor whose value it reads has another"
        remedy = "only pass it to kernels"
    elif last_key is None or (difference := call.difference(last_key)) is None:
        return None
    else:
        what, remedy = difference, "pass a number that only kernels take as a Param; give buckets"
    return located(Cause(what, remedy))


def no_graph_fits(why: Cause | None) -> CaptureError:
    return CaptureError(
        'graphed call: the mode is "graph_only" and no graph fits '
        + ("these arguments" if why is None else f"the call, as {why.what}")
        + "; call .capture first with the same shapes, dtypes, overlap, values and state"
    )
