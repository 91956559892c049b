"""Changes to Python objects that a replay could not repeat."""

import collections
import dataclasses

import pytest

import xpuruntime as xr


@pytest.fixture
def doubled(kernels):
    def make(x):
        total = xr.empty_like(x)
        xr.current_stream().launch(kernels.add, 1, 4, x, x, total, 4)
        return total

    return make


@pytest.fixture
def ones(device):
    return xr.to_device([1, 1, 1, 1], dtype="float32")


@dataclasses.dataclass
class State:
    value: xr.Buffer


def test_a_changed_container_is_refused_after_one_effect(doubled, ones):
    items, named, state = [ones], {"x": ones}, State(ones)
    for change, argument in (
        (lambda items: items.append(doubled(items[0])), items),
        (lambda named: named.update(x=doubled(named["x"])), named),
        (lambda state: setattr(state, "value", doubled(state.value)), state),
    ):
        with pytest.raises(xr.CaptureError, match="changes a list, dict or dataclass"):
            xr.graphed(change)(argument)
    assert [b.numpy()[0] for b in (*items, named["x"], state.value)] == [1, 2, 2, 2]


def test_an_assigned_attribute_is_refused_and_keeps_the_first_calls_value(doubled, ones):
    class Model:
        state = ones

        @xr.graphed
        def step(self):
            self.state = doubled(self.state)

    model = Model()
    with pytest.raises(xr.CaptureError, match="assigns a Buffer to 'state'"):
        model.step()
    assert model.state.numpy().tolist() == [2] * 4


def test_an_assigned_nonlocal_is_refused_and_keeps_the_first_calls_value(doubled, ones):
    state = ones

    @xr.graphed
    def step():
        nonlocal state
        state = doubled(state)

    with pytest.raises(xr.CaptureError, match="assigns a Buffer to 'state'"):
        step()
    assert state.numpy().tolist() == [2] * 4


class Box:
    def __init__(self, content):
        self.content = content


class SlottedBox:
    __slots__ = ("content",)
    __init__ = Box.__init__


HIDING_PLACES = {
    "attribute": Box,
    "slot": SlottedBox,
    "list in an object": lambda x: Box([x]),
    "object in an object": lambda x: Box(Box(x)),
    "deque": lambda x: collections.deque([x]),
    "set": lambda x: {x},
    "dict's values": lambda x: {"x": x}.values(),
    "closure": lambda x: lambda: x,
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_calls_own_array_cannot_be_returned_inside_an_ordinary_object(doubled, ones, place):
    hide = HIDING_PLACES[place]
    for function in (lambda x: hide(doubled(x)), lambda x: (doubled(x), hide(x))):
        executor = xr.graphed(function)
        with pytest.raises(TypeError, match="cannot rebuild"):
            executor(ones)
        assert not executor.has_graph


def test_a_result_may_refer_to_arrays_that_outlast_the_call(doubled, ones):
    model = Box([xr.zeros(4)])
    executor = xr.graphed(lambda x: (doubled(x), Box(model)))
    for _ in range(2):
        result, box = executor(ones)
        assert result.numpy()[0] == 2
        assert box.content is model
    assert executor.replay_count == 1


def test_state_that_is_copied_in_place_carries_over(doubled, ones):
    class Model:
        state = ones

        @xr.graphed
        def step(self):
            xr.current_stream().copy(self.state, doubled(self.state))

    model = Model()
    for _ in range(4):
        model.step()
    assert model.state.numpy().tolist() == [16] * 4
