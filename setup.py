"""Builds the two extensions: `_bind` (the Go library, through gopy) and `_core` (C only)."""

import fcntl
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
GENERATED = ROOT / "xpuruntime" / "_gen"
INTERNAL = "github.com/xpuruntime/xpuruntime/xpuruntime/internal"
BIND = f"{INTERNAL}/bind"
WRAPPERS = "github.com/xpuruntime/xpuruntime/xpuruntime/_gen/bind"

# PyTorch's C++ exceptions pass through our frames, but unwinding must run no cleanup (`OWNED`).
UNWINDING = ["-fasynchronous-unwind-tables", "-fno-exceptions"]

GO_LIBRARY = Extension("xpuruntime._bind", sources=[])
C_MODULE = Extension(
    "xpuruntime._core",
    sources=sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("cgo/python/*.c")),
    include_dirs=[str(GENERATED / "include")],
    libraries=["dl", "pthread"],
    extra_compile_args=["-std=gnu17", "-O2", "-g0", "-Wall", "-fvisibility=hidden", *UNWINDING],
    extra_link_args=["-s"],
)


def run(*command: str, cwd: Path = ROOT) -> None:
    """Runs a build step, and shows what it printed only if it fails."""
    headers = {sysconfig.get_path("include"), sysconfig.get_path("platinclude")}
    include_flags = " ".join(f'"-I{folder}"' for folder in sorted(headers))
    env = os.environ | {
        "CGO_ENABLED": "1",
        "CGO_CPPFLAGS": f"{os.environ.get('CGO_CPPFLAGS', '')} {include_flags}",
        "GOFLAGS": f"{os.environ.get('GOFLAGS', '')} -trimpath -buildvcs=false",
        "GOWORK": "off",
    }
    step = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if step.returncode != 0:
        raise CompileError(f"`{' '.join(command)}` failed:\n{step.stdout}{step.stderr}")


@contextmanager
def empty_generated_folder() -> Iterator[None]:
    """Keeps other builds of this tree out of the generated folder, and empties it."""
    GENERATED.mkdir(exist_ok=True)
    lock = os.open(GENERATED, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for path in GENERATED.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        yield
    finally:
        os.close(lock)


def generate() -> None:
    """Writes a Go main package that is a whole CPython extension."""
    run("go", "run", f"{BIND}/generate", BIND, str(GENERATED))
    gopy_flags = ["-no-make", "-no-warn", f"-vm={sys.executable}", f"-output={GENERATED}"]
    run("go", "tool", "gopy", "gen", *gopy_flags, WRAPPERS)

    # gopy's own flags link libpython by this machine's path, and conda's are refused by cgo.
    # Its `bool` typedef needs a standard before C23.
    exports = GENERATED / "bind.go"
    flags = "#cgo CFLAGS: -std=gnu17\n"
    exports.write_text(re.sub(r"(?m)(^#cgo .*\n)+", flags, exports.read_text("utf-8")), "utf-8")
    run("go", "tool", "goimports", "-w", str(exports))

    # With pybindgen's C file inside the package, one library holds both Go and the module.
    run(sys.executable, "build.py", cwd=GENERATED)
    (GENERATED / "bind_go.h").write_text('#include "_cgo_export.h"\n')


class BuildExtensions(build_ext):
    """Builds the Go library with `go build`, and the C module as usual."""

    def build_extensions(self) -> None:
        if (machine := platform.machine()) != "x86_64":
            raise CompileError(f"xpuruntime runs only on x86-64 processors, and this is {machine}")
        if shutil.which("go") is None:
            raise CompileError("xpuruntime needs Go to build: install it from https://go.dev/dl")
        # Some Pythons add their own folder to the search path of all that they link.
        linker = self.compiler.linker_so
        linker[:] = [flag for flag in linker if not flag.startswith("-Wl,-rpath")]
        self.force = True  # the generated header is new every time
        with empty_generated_folder():
            generate()
            super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        if ext.name != GO_LIBRARY.name:
            super().build_extension(ext)
            return
        library = GENERATED / "library.so"
        go_flags = ["-buildmode=c-shared", f"-ldflags=-s -w -X {INTERNAL}/fault.language=python"]
        run("go", "build", *go_flags, f"-o={library}", ".", cwd=GENERATED)
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # a running process may have it mapped
        shutil.copy(library, target)


setup(ext_modules=[GO_LIBRARY, C_MODULE], cmdclass={"build_ext": BuildExtensions})
