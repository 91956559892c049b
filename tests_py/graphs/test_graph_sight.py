"""Looking at a graph: nodes, edges, DOT text and the picture."""

import shutil
from xml.etree import ElementTree

import pytest
from graph_support import bump, ints, launch

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture
def graph(device):
    x, host = ints(*range(256)), xr.empty(256, "int32", kind="pinned")
    generic = xr.Kernel("template <class T> __global__ void nop(T* x) {}", "nop<int>")
    with xr.GraphCapture() as graph:
        stream = xr.current_stream()
        stream.fill(x, 0)
        stream.launch(generic, (2, 3), 64, x)
        with graph.while_(x[:1]):
            bump(x)
            with graph.if_(x[1:2]):
                launch("append", x, 1)
        stream.copy(host, x)
    return graph


def test_nodes_and_edges(graph):
    assert [(node.kind, node.name) for node in graph.nodes] == [
        ("fill", "fill"),
        ("kernel", "nop<int>"),
        ("while", "while"),
        ("kernel", "plus"),
        ("if", "if"),
        ("kernel", "append"),
        ("copy", "copy"),
    ]
    assert [node.parent for node in graph.nodes] == [None, None, None, 2, 2, 4, None]
    assert sorted(graph.edges) == [(0, 1), (1, 2), (2, 6), (3, 4)]


def test_dot_has_names_sizes_and_edges(graph):
    dot = graph.to_dot()
    assert dot.startswith("digraph")
    for part in ("nop<int>", "grid 2\u00d73, block 64", "1 KiB", "n0 -> n1", "cluster_2"):
        assert part in dot


@pytest.mark.parametrize("graphviz", ["installed", "absent", "broken"])
def test_the_picture_always_shows(graph, graphviz, monkeypatch, tmp_path):
    if graphviz != "installed":
        pytest.importorskip("pygraphviz", reason="PyGraphviz is not installed")
        monkeypatch.setenv("PATH", str(tmp_path))
    elif not shutil.which("dot"):
        pytest.skip("Graphviz's dot program is not installed")
    if graphviz == "broken":
        (tmp_path / "dot").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "dot").chmod(0o755)
    svg = graph._repr_svg_()
    assert 'id="graph0"' in svg
    texts = [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]
    assert {"nop<int>", "grid 2\u00d73, block 64", "while", "if", "append", "copy"} <= set(texts)


def test_without_graphviz_a_warning_says_what_to_install(graph, monkeypatch, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.warns(RuntimeWarning, match=r"pip install .xpuruntime\[plot\]"):
        assert graph._repr_svg_() is None


def test_a_large_graph_has_a_picture():
    if not shutil.which("dot"):
        pytest.importorskip("pygraphviz", reason="neither dot nor PyGraphviz is installed")
    x = ints(0)
    with xr.GraphCapture() as graph:
        for _ in range(1500):
            bump(x)
    assert graph._repr_svg_().count(">plus<") == 1500


def test_a_graph_that_is_not_ready_has_no_picture_and_raises_nothing(graph):
    assert xr.GraphCapture()._repr_svg_() is None
    graph.close()
    assert graph._repr_svg_() is None
