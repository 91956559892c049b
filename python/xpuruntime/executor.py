"""Functions that capture themselves: `GraphExecutor` and `@graphed`."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from xpuruntime import _arguments, _pickling
from xpuruntime._executor.options import BatchOutputs, Buckets, Options, Place, Roles, Unset

if TYPE_CHECKING:
    from xpuruntime._executor.cache import Cache

__all__ = ["GraphExecutor", "graphed"]

Mode = Literal["direct", "capture_and_replay", "graph_only"]
Result = TypeVar("Result")


class GraphExecutor(Generic[Result]):
    """Is called like `fn`, and replays a graph of it for each kind of call that it has seen.

    A call gives what a plain call would. The first runs `fn`, then captures it without running it.
    A like call copies its arrays in, replays the graph, and copies the results and the written
    arguments out. Calls are alike when their arguments agree in shapes, dtypes and other values,
    and so does all the Python state that `fn` reached. A function that changes such state, or that
    cannot be captured, runs directly with one warning. So do calls that no graph fits, silently,
    while graphs are not being used again. `explain()` says why.

    Given a `torch.nn.Module`, it is a Module too, whose other attributes are the original's, and
    positions and names are those of its `forward`. Under autograd it replays a graph of the
    backward pass as well, and `fn` may be a whole training step.

    A call follows our current stream and each framework's, and they all then follow it. Like
    tensors also agree in the order of their axes in memory, in `requires_grad`, and in the
    conjugate and negative bits. Some are used in place, as if static: a `Parameter`, a tensor that
    is pinned or has attributes, hooks or a gradient, and arrays of two libraries that overlap. A
    graph of PyTorch's operations alone copies back the arguments that they write, and any other
    graph of a framework's work copies back all.

    As a method, each instance has graphs and counts of its own, which go when it does, and
    positions leave out `self`. Inside another capture, `fn` is simply recorded into that, with
    padding only if it is declared. Python's garbage collector is paused during a call that
    captures.

    Args:
        fn: A function or a model that queues work on the current stream, or on streams that it
            forks from that. Buffers, tensors and CuPy arrays go in and out in any nest of tuples,
            lists, dicts, dataclasses, `SimpleNamespace`s and whatever PyTorch's pytree knows.
            Timing events that it records time every call. Any other event that it records orders
            only its own streams.
        mode: "direct" only calls `fn`. "graph_only" raises `CaptureError` unless `capture` has
            seen a like call, with the same state. Its graphs are never evicted for memory.
        static_args: Positions or names of arguments to use in place, such as weights. Each
            address gets its own graph, which goes when the array does. One that only borrows its
            memory, as from `asbuffer`, is kept until its graph is evicted.
        buckets: Sizes to pad the first axis of the batch up to, or a dict of such sizes by axis. A
            negative axis counts from the end of each array. A larger batch calls `fn`, and a
            function whose results padding would change gets a graph for each shape. So does a
            batch that is broadcast along a padded axis, or shares bytes with an argument that is
            not padded in the same way. With several axes, a larger bucket's graph serves a call
            until the work wasted on that call's bucket adds up to 100 replays.
        batch_args: Positions or names of the arguments to pad. None is every array, static ones
            aside, that is as long as the first on an axis. If only the first axis is padded, and
            that is declared with one value, it is the first argument that holds an array.
        batch_outputs: Positions, keys or field names of the results to cut back, on the same axes
            as the arguments. Or a dict of the padded axis that each axis of each result follows,
            as in `{"hidden": (0, 1), "pooled": (0,), "attentions": (0, None, 1, 1)}`. It declares
            that `fn` is written for padding: nothing is tested, `fn` always sees padding, and each
            call takes its own bucket. None learns the axes from a plain call.
        pad_value: What the padding holds, by default 0: one value, one for each of `batch_args`, or
            a dict of them by position or name. It declares such padding harmless. If only the
            first axis is padded, nothing is tested, and every result is cut back on that axis.
            Otherwise results are compared only until their axes are known. With gradients or
            random numbers only their shapes are, so a result must not flatten a padded axis.
        max_graphs: How many graphs to keep. The least recently used goes first.
        copy_outputs: If false, a result is valid only until the next call.
        parallel: Whether independent work overlaps. None times both ways on early replays, and
            keeps the faster. Later graphs, and all that have buckets, try that only once the
            gain could have repaid a capture, after 100 to 3,300 replays. With "graph_only",
            `capture` makes both.

    Raises:
        TypeError: `fn` is async or a generator; or, from a call, `buckets` has no device array
            to pad.
        ValueError: From a call: `batch_args` differ in length, or padding is declared and a
            result lacks a padded axis.
    """

    # All that the state of a function which calls this one includes of it.
    _program_attributes = ("_fn",)

    def __new__(cls, fn: object = None, *args: Any, **kwargs: Any) -> GraphExecutor[Result]:
        nn = sys.modules.get("torch.nn")
        is_module = cls is GraphExecutor and nn is not None and isinstance(fn, nn.Module)
        return super().__new__(_module_class() if is_module else cls)

    def __init__(
        self,
        fn: Callable[..., Result],
        mode: Mode = "capture_and_replay",
        *,
        static_args: Iterable[Place] | Place = (),
        buckets: Buckets | None = None,
        batch_args: Iterable[Place] | Place | None = None,
        batch_outputs: BatchOutputs | None = None,
        pad_value: Any = Unset.UNSET,
        max_graphs: int = 64,
        copy_outputs: bool = True,
        parallel: bool | None = None,
    ) -> None:
        if not callable(fn):
            raise TypeError(
                f"GraphExecutor: fn must be callable, not {fn!r}; give a decorator's options "
                "by name, as in @graphed(mode=...)"
            )
        _arguments.require_function("GraphExecutor", "fn", fn)
        # A callable object's attributes are its state, not a description of it.
        functools.update_wrapper(self, fn, updated=("__dict__",) if inspect.isfunction(fn) else ())
        self._fn = fn
        self._options = Options(
            mode,
            static_args,
            buckets,
            batch_args,
            batch_outputs,
            pad_value,
            max_graphs,
            copy_outputs,
            parallel,
        )
        self._cache = self._new_cache(fn)
        self._instances: dict[int, tuple[weakref.ref[object], Cache]] = {}

    functools.update_wrapper(__new__, __init__, (), ())  # for `inspect.signature` and `help`

    def _new_cache(self, fn: Callable[..., Any]) -> Cache:
        from xpuruntime._executor.cache import Cache

        return Cache(_name_of(fn), Roles(fn, self._options))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Result:
        result: Result = _entry()(self._cache, self._fn, args, kwargs, False)
        return result

    def capture(self, /, *args: Any, **kwargs: Any) -> Result:
        """Makes a call that may capture, and returns its result.

        It does so in "graph_only" mode too, and however many graphs have gone unused, so use it to
        warm up many shapes.

        Raises:
            CaptureError: The current stream is capturing. Or the mode is "graph_only" and `fn`
                cannot be replayed, though that run has had its effect.
        """
        result: Result = _entry()(self._cache, self._fn, args, kwargs, True)
        return result

    def explain(self) -> str:
        """Describes each graph and what it depends on, and says why any call was captured again or
        ran directly, with the line and the remedy."""
        return self._cache.explain()

    @property
    def direct_count(self) -> int:
        """How many calls ran `fn`, and neither made nor replayed a graph."""
        return self._cache.direct_count

    @property
    def capture_count(self) -> int:
        """How many graphs it has captured, evicted ones included."""
        return self._cache.capture_count

    @property
    def replay_count(self) -> int:
        """How many calls a graph served, but for any that made it as a first call does."""
        return self._cache.replay_count

    @property
    def has_graph(self) -> bool:
        """Whether it holds any graph."""
        return bool(self._cache.table.graphs())

    def reset(self) -> None:
        """Drops every graph, with its memory, and zeroes the counts. Queued calls still run."""
        self._cache.reset()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles the function and its options, and no graph."""
        fn = self._fn
        if inspect.ismethod(fn):
            # The class is named too, as a subclass may override the method.
            for owner in type(fn.__self__).__mro__:
                for name, member in vars(owner).items():
                    if isinstance(member, GraphExecutor) and member._instances is self._instances:
                        return _pickling.reduce("method", owner, name, fn.__self__)
        # Pickle finds a function by its name, which the decorator took.
        name = getattr(fn, "__qualname__", "")
        if _pickling.imported_as(self.__module__, name) is self:
            return name
        return _pickling.reduce("executor", fn, self._options.as_arguments())

    def __repr__(self) -> str:
        graphs = len(self._cache.table.graphs())
        return f"<GraphExecutor of {_name_of(self._fn)}, {self._options.mode}, {graphs} graphs>"

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Callable[..., Result]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> GraphExecutor[Result]: ...

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Result]:
        if not inspect.isfunction(self._fn):
            return self  # as Python binds only functions
        if instance is None:
            return functools.wraps(self._fn)(
                lambda instance, /, *args, **kwargs: self.__get__(instance)(*args, **kwargs)
            )
        # Like a bound method, this holds the instance; the cache, which outlives it, does not.
        method = types.MethodType(self._fn, instance)
        bound: GraphExecutor[Result] = object.__new__(type(self))
        vars(bound).update(vars(self), _fn=method, __wrapped__=method)
        bound._cache = self._cache_of(instance, method)
        return bound

    def _cache_of(self, instance: object, method: Callable[..., Any]) -> Cache:
        instances, key = self._instances, id(instance)
        if key not in instances:
            try:
                watch = weakref.ref(instance, lambda _: instances.pop(key, None))
            except TypeError:
                raise TypeError(
                    f"@graphed: cannot tell when a {type(instance).__qualname__} is gone, to free "
                    'its graphs; add "__weakref__" to its __slots__'
                ) from None
            instances.setdefault(key, (watch, self._new_cache(method)))
        return instances[key][1]


@functools.cache
def _module_class() -> Any:
    """Returns the class of a graphed Module, which only a program that has PyTorch can define."""
    from xpuruntime._frameworks.torch.module import ModuleProxy

    class GraphedModule(GraphExecutor[Any], ModuleProxy):
        _own_attributes = ("_fn", "_options", "_cache", "_instances")
        # Accelerate takes its wrapper of `forward` out of this.
        __dict__: Any = property(lambda self: vars(self._fn))

    GraphedModule.__qualname__ = GraphedModule.__name__
    return GraphedModule


def _name_of(fn: object) -> str:
    return str(getattr(fn, "__qualname__", type(fn).__qualname__))


def _call(cache: Cache, fn: Callable[..., Any], args: Any, kwargs: Any, asked: bool) -> Any:
    return cache.call(fn, args, kwargs, asked)


# `_call` hidden from torch.compile, and the tests of whether that is tracing or is about to.
_compiler: tuple[Callable[..., Any], Callable[[], bool], Callable[[], object]] | None = None


def _entry() -> Callable[..., Any]:
    """Keeps torch.compile out, which Transformers' `generate` puts around a model unasked."""
    global _compiler
    if _compiler is None:
        if "torch._dynamo.decorators" not in sys.modules:
            return _call
        torch = sys.modules["torch"]
        # An old release cannot tell, and `object` always says that it is.
        callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", object)
        _compiler = torch.compiler.disable(_call), torch.compiler.is_dynamo_compiling, callback
    hidden, is_tracing, callback = _compiler
    return hidden if is_tracing() or callback() is not None else _call


@overload
def graphed(fn: Callable[..., Result], /, **options: Any) -> GraphExecutor[Result]: ...
@overload
def graphed(**options: Any) -> Callable[[Callable[..., Result]], GraphExecutor[Result]]: ...


def graphed(fn: Any = None, /, **options: Any) -> Any:
    """Makes a function, a method or a model a `GraphExecutor`, which lists the options.

    Write `@graphed`, `@graphed(buckets=...)` or `graphed(model)`.
    """
    if fn is None:
        return functools.partial(GraphExecutor, **options)
    return GraphExecutor(fn, **options)
