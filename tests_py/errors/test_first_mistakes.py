"""Mistakes that a newcomer makes, whose errors must give the cause and the remedy."""

import functools

import numpy as np
import pytest

import xpuruntime as xr

TEMPLATE = "template <typename T> __global__ void clear(T* x) { *x = 0; }"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (TEMPLATE, "clear"),
        (TEMPLATE, "clear<float32>"),
        ("__global__ void clear(int* x) {} __global__ void clear(float* x) {}", "clear"),
        ("namespace ns { __global__ void clear(int* x) {} }", "clear"),
    ],
    ids=["no arguments", "unknown argument", "overloaded", "no namespace"],
)
def test_a_name_that_fits_no_one_kernel_is_explained(source, name):
    with pytest.raises(xr.CompileError, match="namespace and template arguments") as caught:
        xr.Kernel(source, name, device="cpu")
    assert "__xr" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("__global__ void clear(int* x) { if (x) { *x = 0; }", "clear"),
        ("namespace ns { __global__ void clear(int* x) {}", "ns::clear"),
        ("template <typename T> __global__ void clear(T* x) { x->field = 0; }", "clear<int>"),
    ],
    ids=["open brace", "open namespace", "in an instance"],
)
def test_an_error_in_the_source_is_not_blamed_on_the_name(source, name):
    with pytest.raises(xr.CompileError, match=r"kernel\.cu:\d+:\d+: error") as caught:
        xr.Kernel(source, name, device="cpu")
    assert "Each name" not in str(caught.value)


@pytest.mark.parametrize("name", ["annotate", "check_races"])
def test_a_decorator_without_its_parentheses_is_refused(name):
    with pytest.raises(TypeError, match=rf"write @{name}\("):
        getattr(xr, name)(lambda x: x)


def test_a_decorator_with_them_serves_every_call():
    double = xr.annotate("double")(xr.check_races()(lambda x: 2 * x))
    assert [double(1), double(2)] == [2, 4]


def test_something_else_in_the_place_of_a_dtype(device):
    with pytest.raises(TypeError, match="A shape is one tuple"):
        xr.zeros(4, 4)
    with pytest.raises(TypeError, match="chooses the device"):
        xr.to_device([1.0], "cpu")


def test_a_view_is_not_offered_as_a_conversion(stream):
    kernel, doubles = xr.Kernel(TEMPLATE, "clear<float>"), xr.to_device(np.ones(2))
    with pytest.raises(TypeError, match="float64; make it with the parameter's type"):
        stream.launch(kernel, 1, 1, doubles)
    with pytest.raises(TypeError, match="converts nothing"):
        stream.copy(xr.empty(2), doubles)


def test_bad_options_name_the_class_that_was_called():
    with pytest.raises(TypeError, match=r"^Kernel: options"):
        xr.Kernel(TEMPLATE, "clear<int>", options="-DN=1")


def test_buckets_say_what_to_do_with_a_numpy_batch(device):
    with pytest.raises(TypeError, match="to_device"):
        xr.graphed(xr.zeros_like, buckets=[4])(np.ones(3))


def test_a_bool_is_no_priority():
    with pytest.raises(TypeError, match="non_blocking"):
        xr.Stream(True, device="cpu")


async def _coroutine(x=None):
    return x


def _generator(x=None):
    yield x


async def _async_generator(x=None):
    yield x


class _AsyncCallable:
    async def __call__(self, x=None):
        return x


@pytest.mark.parametrize(
    "fn",
    [
        _coroutine,
        _generator,
        _async_generator,
        _AsyncCallable().__call__,
        functools.partial(_AsyncCallable()),
    ],
)
def test_a_function_whose_call_runs_none_of_its_body_is_refused(stream, fn):
    with xr.StreamPool(1) as pool:
        takers = xr.graphed, xr.benchmark, xr.Pipeline, xr.TaskGraph().add
        for take in (*takers, pool.submit, stream.when_done, stream.enqueue):
            with pytest.raises(TypeError, match="give a plain function"):
                take(fn)
