"""A cached kernel follows the files that its build looked for, whatever their line ends."""

import pathlib

import pytest
from kernel_files import HOST_CODE, require_host_code

import xpuruntime as xr

BOM = "\ufeff"
KERNEL = "\n__global__ void put(int* x) { *x = V; }\n"


@pytest.fixture(autouse=True)
def project(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    path = pathlib.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def value_of(top, *options):
    out = xr.zeros(1, "int32")
    xr.current_stream().launch(xr.Kernel(top + KERNEL, "put", options=options), 1, 1, out)
    return out.item()


@pytest.mark.parametrize(
    ("top", "options"),
    [
        (BOM + '#include "v.h"', ["-Ilib"]),
        ('/* constants */ #include "v.h"', ["-I", "lib"]),
        ("#inc\\\r\nlude \\\r\n<v.h>\r", ["--include-path=lib"]),
        ("#define QUOTE(x) #x\n#include QUOTE(v.h)", ["-Ilib"]),
        ("#include HEADER", ["-Ilib", "-DHEADER=<v.h>"]),
        ("", ["-Ilib", "--pre-include=v.h"]),
        ('#include "lib/v.h"', []),
        ('#include "PROJECT/lib/v.h"', []),
        ("#include <inner/up.h>", ["-Ilib"]),
        ("#if __has_include(<v.h>)\n#include <v.h>\n#endif", ["-Ilib"]),
    ],
)
def test_an_edit_shows_however_the_header_is_reached(tmp_path, top, options):
    write("lib/inner/up.h", BOM + '#include "../v.h"\r\n')
    for value in (1, 2, 1):
        write("lib/v.h", f"{BOM}#pragma once\r\n#define V \\\r\n  {value}\r\n")
        assert value_of(top.replace("PROJECT", str(tmp_path)), *options) == value


def test_a_new_header_shadows_one_later_on_the_path():
    write("last/outer/outer.h", '#include "sub/v.h"\n')
    for value, folder in enumerate(["last", "first", "last/outer"]):
        write(f"{folder}/sub/v.h", f"#define V {value}\n")
        assert value_of("#include <outer/outer.h>", "-Ifirst", "-Ilast") == value


@pytest.mark.parametrize("host_code", ["", HOST_CODE], ids=["kernels", "host_code"])
def test_only_the_source_itself_looks_in_the_working_directory(device, host_code):
    if host_code:
        require_host_code(device)
    write("v.h", "#define V 1\n")
    write("lib/v.h", "#define V 2\n")
    write("outer/outer.h", '#include "v.h"\n')
    assert value_of(host_code + '#include "outer/outer.h"', "-Ilib") == 2


def test_a_new_header_in_the_working_directory_comes_first():
    for value, path in enumerate(["lib/v.h", "v.h"]):
        write(path, f"#define V {value}\n")
        assert value_of('#include "v.h"', "-Ilib") == value


def test_a_pre_include_is_looked_for_in_the_working_directory_first(device):
    name = "kernel.cu" if device.kind == "cpu" else "v.h"  # NVRTC takes the first for the source
    for value, path in enumerate([f"lib/{name}", name]):
        write(path, f"#define V {value}\n")
        assert value_of("", "-Ilib", f"--pre-include={name}") == value


def test_a_pre_include_leaves_a_files_search_path_alone():
    write("first.h", "")
    write("v.h", "#define V 1\n")
    write("lib/v.h", "#define V 2\n")
    write("src/k.cu", '#include "v.h"' + KERNEL)
    module = xr.Module.from_file("src/k.cu", options=["-Ilib", "--pre-include=first.h"])
    out = xr.zeros(1, "int32")
    xr.current_stream().launch(module["put"], 1, 1, out)
    assert out.item() == 2


def test_has_include_follows_a_file_that_is_never_read():
    top = '#if __has_include("sub/extra.h")\n#define V 1\n#else\n#define V 0\n#endif'
    assert value_of(top, "-Ilib") == 0
    write("lib/sub/extra.h", "")
    assert value_of(top, "-Ilib") == 1
    pathlib.Path("lib/sub/extra.h").unlink()
    assert value_of(top, "-Ilib") == 0


def test_a_removed_header_is_missed():
    write("v.h", "#define V 1\n")
    assert value_of('#include "v.h"') == 1
    pathlib.Path("v.h").unlink()
    with pytest.raises(xr.CompileError, match=r"v\.h"):
        value_of('#include "v.h"')


@pytest.mark.parametrize("options", [[], ["-I."]], ids=["working_directory", "relative_path"])
def test_two_projects_with_one_source(tmp_path, monkeypatch, options):
    for value in (1, 2):
        write(tmp_path / f"{value}/top.h", '#include "v.h"\n')
        write(tmp_path / f"{value}/v.h", f"#define V {value}\n")
    for value in (1, 2, 1):
        monkeypatch.chdir(tmp_path / str(value))
        assert value_of('#include "top.h"', *options) == value


def test_a_link_that_is_pointed_elsewhere():
    link = pathlib.Path("current")
    for value in (1, 2):
        write(f"{value}/v.h", f"#define V {value}\n")
    for value in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(str(value))
        assert value_of("#include <v.h>", "-Icurrent") == value


def test_each_version_of_a_header_is_built_once(run_script, tmp_path):
    run_script(
        f"""
        import pathlib
        def entries_after(value):
            pathlib.Path("v.h").write_text(f"#define V {{value}}")
            xr.Kernel('#include "v.h"' + {KERNEL!r}, "put")
            return {{path.stat().st_ino for path in pathlib.Path("cache/kernels").iterdir()}}
        _, second, *later = map(entries_after, [1, 2, 1, 2])
        assert len(second) == 2 and later == [second, second]
        """,
        env={"XPURUNTIME_CACHE_DIR": tmp_path / "cache"},
    )
