"""Several GPUs, as a test double of the driver shows them, or a second context of a real one."""

import functools
import pathlib
import re
import textwrap

import driver_double
import pytest
import support
from driver_double.client import RDMA_CAPABLE, Driver

import xpuruntime as xr

PROLOGUE = """
import ctypes, pytest
from driver_double.client import RDMA_CAPABLE, Driver, TorchHooks
driver, MiB = Driver(), 1 << 20
"""


@pytest.fixture(scope="session")
def double(tmp_path_factory):
    if not driver_double.ABI.exists():
        pytest.skip("the double is built with the source tree's declarations of the driver")
    folder = tmp_path_factory.mktemp("double")
    driver_double.build(folder)
    return folder


@pytest.fixture(scope="session")
def second_context(gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("second_context")
    loaded = re.search(r"/\S*/libcuda\.so\S*", pathlib.Path("/proc/self/maps").read_text())
    driver_double.build_second_context(folder, loaded[0])
    return folder


@pytest.fixture(params=["double", "second_context"])
def two_gpus(request):
    return request.getfixturevalue(request.param)


def run_in(folder, code, **machine):
    script = f"import sys\nsys.path.append({str(support.HELPERS)!r})" + PROLOGUE
    env = driver_double.environment(folder, **machine)
    return support.run_script(script + textwrap.dedent(code), env=env)


@pytest.fixture
def run(double):
    return functools.partial(run_in, double)


@functools.cache
def why_no_nvrtc(folder):
    code = """
        try:
            xr.Kernel("__global__ void nop() {}", "nop")
        except xr.CompileError as error:
            if "found no NVRTC" not in str(error):
                raise
            print(error)
    """
    return run_in(folder, code).stdout.strip()


def require_nvrtc(folder):
    """Asks under that driver, whose version decides which NVRTC will do."""
    if reason := why_no_nvrtc(folder):
        pytest.skip(reason)


def test_the_double_enforces_the_rules(run):
    run("""
        with pytest.raises(AssertionError, match="201"):
            driver.ask("cuEventCreate", 0)
        with driver.on(0):
            event, address = driver.ask("cuEventCreate", 0), driver.ask("cuMemAlloc_v2", 64)
            owner = driver.ask("cuCtxGetCurrent")
        with driver.on(1):
            with pytest.raises(AssertionError, match="400"):
                driver.call("cuEventRecord", event, 0)
            with pytest.raises(AssertionError, match="returned 1"):
                driver.call("cuMemsetD8Async", address, 0, 64, 0)
            driver.call("cuCtxEnablePeerAccess", owner, 0)
            driver.call("cuMemsetD8Async", address, 0, 64, 0)
    """)


@pytest.mark.parametrize("peers", [1, 0])
def test_copies_and_graphs(two_gpus, peers):
    require_nvrtc(two_gpus)
    tests = pathlib.Path(__file__).with_name("test_two_devices.py")
    options = "-q", "--tb=short", "-k", "cuda or another_kind", "-p", "no:cacheprovider"
    env = driver_double.environment(two_gpus, peers=peers)
    result = support.run_python("-m", "pytest", *options, tests, env=env)
    assert "skipped" not in result.stdout


def test_sharing_between_processes(double):
    require_nvrtc(double)
    if any(each.kind == "cuda" for each in xr.devices()):
        pytest.skip("the same tests run on this machine's own GPU")
    tests = pathlib.Path(__file__).parents[1] / "process" / "test_ipc.py"
    # Those are slow here, or compile a kernel, which the double cannot run.
    chosen = "cuda and not (thousand or memory_back or other_buffers_bytes)"
    options = "-q", "--tb=short", "-k", chosen, "-p", "no:cacheprovider"
    result = support.run_python(
        "-m", "pytest", *options, tests, env=driver_double.environment(double)
    )
    assert "skipped" not in result.stdout


def test_a_large_buffer_is_handed_over_in_few_pieces(run):
    run("""
        from peer import Peer
        x = xr.empty(1024 * MiB, "uint8")
        xr.current_stream().fill(x[-1:], 7)
        with Peer(x.device) as other:
            assert other.run("(x := xr.from_ipc(h))[-1].item()", h=x.ipc_handle()) == 7
            assert other.run("open('/proc/self/maps').read().count('memfd:piece')") == 8
    """)


@pytest.mark.parametrize("peers", [1, 0])
def test_the_halo_example(two_gpus, peers):
    require_nvrtc(two_gpus)
    example = support.ROOT / "examples" / "halo_exchange.py"
    env = driver_double.environment(two_gpus, peers=peers, gpus=3)
    output = support.run_python(example, "--steps", 10, env=env).stdout
    assert "cuda:0, cuda:1" in output and "matches NumPy" in output


def test_copies_between_peers_avoid_the_host_for_earlier_memory_too(run):
    run(
        """
        sizes = 64, MiB
        earlier = [xr.to_device(np.arange(size), device=0) for size in sizes]
        there = [xr.empty(size, "int64", device=2) for size in sizes]
        later = [xr.to_device(np.arange(size), device=0) for size in (65, 8 * MiB)]
        for source, target in zip(earlier + later, there * 2):
            xr.current_stream(2).copy(target, source[: len(target)])
            assert (target.numpy() == np.arange(len(target))).all()
        assert driver.bytes_through_host() == 0
        assert driver.opened() == [0, 2]
        """,
        gpus=4,
    )


@pytest.mark.parametrize("peers", [1, 0])
def test_can_access_peer_opens_neither(run, peers):
    run(
        f"""
        assert xr.Device(0).can_access_peer(1) is {peers == 1}
        assert xr.Device(1).can_access_peer("cuda:0") is {peers == 1}
        assert driver.opened() == []
        """,
        peers=peers,
    )


def test_a_tensor_on_our_allocator_can_be_copied_to_another_gpu(run):
    run("""
        hooks = TorchHooks()
        source, target = (hooks.allocate(4 * MiB, index, 0) for index in range(2))
        with driver.on(0):  # as in Tensor.to, once PyTorch has seen that they are peers
            driver.call("cuMemcpyAsync", target, source, 4 * MiB, 0)
            driver.call("cuMemcpyAsync", source, target, 4 * MiB, 0)
        assert driver.bytes_through_host() == 0
    """)


def test_without_peer_access_a_tensors_copy_names_both_gpus(run):
    run(
        """
        hooks, word, number, calls = TorchHooks(), ctypes.c_uint64, ctypes.c_int, []
        copy = word, number, word, number, word, word  # to, its GPU, from, its GPU, size, stream
        method = ctypes.CFUNCTYPE(number, word, *copy, ctypes.c_bool)
        plain = method(lambda *given: calls.append(given) or 0)
        by_devices = ctypes.CFUNCTYPE(number, *copy)(lambda *given: calls.append(given) or 0)
        hooks.library.xpuruntime_torch_copy_with(plain, by_devices)
        ours = method(("xpuruntime_torch_copy", hooks.library))
        for source, peers in [(0, False), (0, True), (1, False)]:
            ours(7, 10, 1, 20, source, 30, 40, peers)
        assert calls == [
            (10, 1, 20, 0, 30, 40),
            (7, 10, 1, 20, 0, 30, 40, True),
            (7, 10, 1, 20, 1, 30, 40, False)
        ]
        """
    )


def test_an_export_is_open_to_a_gpu_that_only_its_consumer_has_used(run):
    run("""
        ours = xr.zeros(MiB)
        with driver.on(1):
            theirs = driver.ask("cuMemAlloc_v2", MiB)
            ours.__dlpack__()
            driver.call("cuMemcpyAsync", theirs, ours.ptr, MiB, 0)
    """)


RECORD_STREAM = """
    hooks = TorchHooks()
    first = hooks.allocate(4 * MiB, 0, 0)
    with {elsewhere}:
        stream = {stream}
        with driver.stalled(stream):
            hooks.record_stream(first, stream)
            hooks.free(first, 4 * MiB, 0, 0)
            second = hooks.allocate(4 * MiB, 0, 0)
            with driver.on(0):
                driver.call("cuEventRecord", reached := driver.ask("cuEventCreate", 0), 0)
            ordered = driver.library.cuEventQuery(ctypes.c_uint64(reached)) != 0
            assert second != first or ordered, "the block was reused while busy"
        driver.call("cuCtxSynchronize")
    hooks.free(second, 4 * MiB, 0, 0)
    xr.Device(0).synchronize()
    xr.Device(0).memory.empty_cache()
    assert xr.Device(0).memory.stats().reserved == 0
"""
NEW_STREAM = "driver.ask('cuStreamCreateWithPriority', 1, 0)"


@pytest.mark.parametrize("stream", [NEW_STREAM, "0"], ids=["created", "default"])
@pytest.mark.parametrize("known", [True, False])
def test_record_stream_with_another_gpus_stream(two_gpus, stream, known):
    use = "    hooks = TorchHooks()\n    hooks.allocate(8, 1, 0)" if known else ""
    run_in(two_gpus, use + RECORD_STREAM.format(elsewhere="driver.on(1)", stream=stream))


@pytest.mark.parametrize("current", [None, 0, 1])
def test_dlpack_is_called_with_the_arrays_gpu_current(run, current):
    run(f"""
        import contextlib
        owner = xr.to_device(np.arange(4), device=1)
        with driver.on(1) as wanted:
            pass

        class Array:
            fails = False
            __dlpack_device__ = owner.__dlpack_device__

            def __dlpack__(self, **options):
                assert driver.ask("cuCtxGetCurrent") == wanted
                if self.fails:
                    raise KeyError
                return owner.__dlpack__(**options)

        with contextlib.nullcontext(0) if {current is None} else driver.on({current}) as before:
            assert xr.asbuffer(Array()).numpy().tolist() == [0, 1, 2, 3]
            assert driver.ask("cuCtxGetCurrent") == before
            Array.fails = True
            with pytest.raises(KeyError):
                xr.asbuffer(Array())
            assert driver.ask("cuCtxGetCurrent") == before
    """)


def test_listing_devices_and_reading_their_facts_opens_none(double, run):
    require_nvrtc(double)
    run(
        """
        for each in xr.devices():
            assert each.name and each.total_memory and each.sm_count and each.compute_capability
            assert each.max_shared_memory and repr(each)
        assert xr.cuda_available() and driver.opened() == []
        with xr.Device(3):
            assert xr.zeros(MiB).numpy().sum() == 0
            kernel = xr.Kernel("__global__ void nop() {}", "nop")
            with xr.GraphCapture() as graph:
                xr.current_stream().launch(kernel, 1, 1)
            with xr.profile():
                graph.replay()
            xr.Device().synchronize()
        assert driver.opened() == [3]
        """,
        gpus=4,
    )


def test_a_gpu_that_is_taken_fails_only_its_own_use(double, run):
    require_nvrtc(double)
    run(
        """
        assert len(xr.devices()) == 3
        taken = xr.Device(0)
        source = "__global__ void nop() {}"
        for use in (
            lambda: xr.zeros(4, device=taken),
            lambda: xr.empty(MiB, device=taken),
            lambda: xr.Kernel(source, "nop", device=taken),
            lambda: taken.free_memory,
            taken.create_stream,
            taken.record_event,
        ):
            with pytest.raises(xr.XpuRuntimeError, match="UNAVAILABLE"):
                use()
        assert xr.to_device(np.arange(4), device=1).numpy().sum() == 6
        """,
        taken=0,
    )


@pytest.mark.parametrize(("rdma", "expected"), [(1, 1), (0, 0), (2, 0)])
def test_mapped_memory_is_for_network_cards_where_the_device_allows(run, rdma, expected):
    run(f"assert driver.attribute(xr.empty(MiB).ptr, RDMA_CAPABLE) == {expected}", rdma=rdma)


def test_mapped_memory_of_a_real_gpu_is_for_network_cards(on_gpu):
    driver, buffer = Driver(), xr.empty(1 << 20)
    with driver.on(0):
        if not driver.ask("cuDeviceGetAttribute", 110, 0):
            pytest.skip("this GPU has no GPUDirect RDMA for mapped memory")
        assert driver.attribute(buffer.ptr, RDMA_CAPABLE)


def test_without_concurrent_access_the_host_never_touches_managed_memory(run):
    run(
        """
        stream = xr.Stream(non_blocking=True)
        xr.Device().synchronize()
        with driver.on(0), driver.stalled(handle := driver.ask("cuStreamCreateWithPriority", 1, 0)):
            driver.call("cuMemsetD8Async", driver.ask("cuMemAlloc_v2", 4), 0, 4, handle)
            for size in (1000, 4 * MiB):
                values = np.arange(size)
                managed = xr.empty(size, "int64", kind="managed", stream=stream)
                stream.copy(managed, values)
                assert (managed.numpy() == values).all() and managed[5:6].item() == 5
                stream.copy(back := np.empty_like(values), managed)
                stream.prefetch(managed)
                stream.synchronize()
                assert (back == values).all()
            with pytest.raises(ValueError, match="pinned"):
                managed.host_view()[0] = 1
        """,
        concurrent_managed=0,
    )
