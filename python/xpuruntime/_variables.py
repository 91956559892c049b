"""The values of a module's variables, in a form that another load of its code can take.

Only those that differ from a new load's are saved, since a build for another device may lack some.
Addresses differ between loads, so the words that hold one are saved apart.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xpuruntime import _core, _go
from xpuruntime._dtypes import item_type
from xpuruntime._numpy import np
from xpuruntime.errors import ClosedError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from xpuruntime.buffer import Buffer
    from xpuruntime.kernel import Module

_Place = tuple[str, int]  # a variable, and an offset in it
# By variable and word: the place that it points to, or None if the loader is to keep its own.
Pointers = dict[str, dict[int, _Place | None]]


def _words(contents: NDArray[Any]) -> NDArray[Any]:
    return contents[: contents.size // 8 * 8].view("int64")


class _Load:
    """A module on its own device."""

    def __init__(self, owner: _core.Handle, like: Module) -> None:
        self._owner, self._like = owner, like
        found = _go.module_variables(owner._id) or ()
        self.spans = {v["Name"]: (v["Address"], v["Address"] + v["Bytes"]) for v in found}

    def another(self) -> _Load:
        """Returns a new load of the same code."""
        owner = _core.Handle()
        owner._adopt(_go.load_again(self._like._id, op="pickle Module"), self._like._device)
        return _Load(owner, self._like)

    def view(self, name: str) -> Buffer:
        home = self._like._device
        symbol = _go.find_symbol(self._owner._id, name, home._id)
        return _core.adopt_buffer(symbol, home, item_type("uint8"))

    def read(self, name: str) -> NDArray[Any]:
        return self.view(name).numpy()

    def places(self, contents: NDArray[Any]) -> dict[int, _Place]:
        """Returns where those words point that point into a variable, or else to its end."""
        words, found = _words(contents), {}
        spans = sorted(self.spans.items(), key=lambda item: item[1])
        last = max(end for _, (_, end) in spans)
        near = np.flatnonzero((words >= spans[0][1][0]) & (words <= last))
        for name, (start, end) in spans:
            for word in near[(words[near] >= start) & (words[near] <= end)].tolist():
                found[word] = name, int(words[word]) - start
        return found


def views(module: Module) -> list[Buffer]:
    """Returns the variables that kernels may have written, or none if it is closed."""
    try:
        own = _Load(module, module)
        return list(map(own.view, own.spans))
    except ClosedError:
        return []


def save(module: Module) -> tuple[dict[str, Any], Pointers]:
    """Returns the variables that the host or a kernel may have changed, and their pointers."""
    own = _Load(module, module)
    variables = {name: own.read(name) for name in sorted(module._symbols.difference(own.spans))}
    pointers: Pointers = {}
    if not own.spans:
        return variables, pointers
    values = {name: own.read(name) for name in own.spans}  # first, as a load waits for no gate
    first, second = own.another(), None
    for name, now in values.items():
        initial = first.read(name)
        if np.array_equal(now, initial):
            continue
        second = second or own.another()
        # What differs between two new loads is an address that an initializer gave. It is kept
        # unless it is seen to have been replaced.
        kept = (_words(initial) != _words(second.read(name))) & (_words(now) != 0)
        places, initial_places = own.places(now), first.places(initial)
        if module._device.kind == "cpu":  # all of a load moves together, its functions too
            kept &= _words(now) - _words(initial) == own.spans[name][0] - first.spans[name][0]
        for word, place in initial_places.items():
            kept[word] = places.get(word) == place
        found: dict[int, _Place | None] = dict.fromkeys(np.flatnonzero(kept).tolist())
        moved = places.items() - initial_places.items()
        found.update(sorted(moved))
        _words(now)[list(found)] = _words(initial)[list(found)] = 0
        if moved or not np.array_equal(now, initial):
            variables[name] = now
            if found:
                pointers[name] = found
    return variables, pointers


def restore(module: Module, variables: dict[str, Any], pointers: Pointers) -> None:
    """Gives a new module what `save` returned."""
    stream, own = _core.current_stream(), _Load(module, module)
    for name, contents in variables.items():
        if name in pointers:
            contents, initial = contents.copy(), _words(own.read(name))
            for word, place in pointers[name].items():
                address = initial[word] if place is None else module.symbol(place[0]).ptr + place[1]
                _words(contents)[word] = address
        stream.copy(module.symbol(name), contents)
    stream._wait_for_work()  # its kernels may be launched on any stream
