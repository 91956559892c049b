"""Changes to Python objects that a replay could not repeat."""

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
