"""Builds the test double of the driver library, which driver.cpp describes."""

import os
import pathlib
import runpy
import subprocess

import support

HERE = pathlib.Path(__file__).resolve().parent
ABI = support.ROOT / "cgo" / "cuda"


def build(folder: pathlib.Path) -> None:
    """Leaves a libcuda.so.1 there that can run the tests' kernels and the halo example's."""
    example = runpy.run_path(str(support.ROOT / "examples" / "halo_exchange.py"))
    defined = "".join(f"KERNEL({name})\n" for name in (*support.KERNEL_NAMES, "relax"))
    (folder / "kernels.inc").write_text(support.KERNEL_SOURCE + example["SOURCE"] + defined)
    common = ["-fPIC", f"-I{ABI}", f"-I{folder}"]
    subprocess.run(["cc", *common, "-c", HERE / "rest.c"], cwd=folder, check=True)
    link = ["-shared", "-pthread", "-Wl,-Bsymbolic,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
    sources = [HERE / "driver.cpp", "rest.o"]
    subprocess.run(["c++", "-std=gnu++17", *common, *sources, *link], cwd=folder, check=True)


def build_second_context(folder: pathlib.Path, driver: str) -> None:
    """Leaves a libcuda.so.1 there whose cuda:1 is a second context of the real `driver`."""
    shared = ["cc", "-shared", "-fPIC"]
    # Linked directly, the driver would be needed by its own name, which is this library's too.
    real = folder / "libcuda-real.so"
    subprocess.run([*shared, "-xc", "/dev/null", "-o", real.name], cwd=folder, check=True)
    link = ["-Wl,--no-as-needed,-soname,libcuda.so.1", "-L.", "-lcuda-real", "-ldl"]
    source = HERE / "second_context.c"
    subprocess.run([*shared, source, *link, "-o", "libcuda.so.1"], cwd=folder, check=True)
    real.unlink()
    real.symlink_to(driver)


def environment(folder: pathlib.Path, **machine: int) -> dict[str, object]:
    """The variables that make a child process load the library in that folder."""
    path = ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    described = {f"DOUBLE_{name.upper()}": value for name, value in machine.items()}
    return {"LD_LIBRARY_PATH": path, "XPURUNTIME_DEVICE": None, **described}
