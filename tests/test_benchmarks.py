"""The harness runs every case, and notices wrong results. No speed is asserted."""

import importlib.util
import json
import sys

import pytest
import torch

import minidgl

if not all(map(importlib.util.find_spec, ["dgl", "torch_geometric"])):
    pytest.skip("needs DGL and PyG", allow_module_level=True)

from benchmarks import graphs, harness, report, zoo
from benchmarks.__main__ import main

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|invariant)")

QUICK = ["--backend", "torch", "--seconds", "0"]
TINY = [*QUICK, "--graphs", "tiny", "--widths", "8"]
linux = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


@pytest.fixture(autouse=True)
def restore_backend(monkeypatch):
    monkeypatch.setattr(minidgl.config, "backend", minidgl.config.backend)


def run(tmp_path, *argv):
    path = tmp_path / "results.json"
    assert main([*argv, "--json", str(path)]) == 0
    return json.loads(path.read_text())["rows"]


@pytest.mark.parametrize(
    ("suite", "families"),
    [
        ("ops", [*report.OPERATORS, "tiny call"]),
        ("build", ["build"]),
        ("reducers", ["selection", "median", "position", "GRU", "LSTM", "other reducers"]),
        ("custom", ["zoo", "fusable", "unfusable"]),
        pytest.param("layers", report.LAYERS, marks=[linux, pytest.mark.slow]),
        pytest.param("scaling", ["scaling"], marks=[linux, pytest.mark.slow]),
    ],
)
def test_suite_agrees_and_is_timed(suite, families, tmp_path):
    rows = run(tmp_path, suite, *TINY)
    assert {row["family"] for row in rows} == set(families)
    assert all(len(row["ms"]) > 1 and min(row["ms"].values()) > 0 for row in rows)


@pytest.mark.slow
@pytest.mark.skipif(not graphs.available("cora"), reason="needs Cora in MINIDGL_DATA")
def test_epochs_on_cora(tmp_path):
    rows = run(tmp_path, "layers", "--only", "epoch", *QUICK)
    assert len(rows) == 5
    assert all("floor" in row["ms"] for row in rows)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda out: out * 1.001, "the output differs"),
        (lambda out: out * torch.nan, "the output differs"),
        (lambda out: out[1:], "the output has shape"),
        (lambda out: 2 * out - out.detach(), "the gradient of h differs"),
    ],
)
def test_a_wrong_result_fails_the_run(spoil, complaint, monkeypatch, capsys):
    right = zoo.SAGEMean.builtin
    monkeypatch.setattr(zoo.SAGEMean, "builtin", lambda *args: spoil(right(*args)))
    assert "different results" in main(["custom", "--only", "SAGEMean", *TINY])
    assert complaint in capsys.readouterr().out


def test_skips_are_visible(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MINIDGL_DATA", str(tmp_path))
    monkeypatch.setattr(harness, "MAX_BYTES", 100)
    [row] = run(tmp_path, "build", *TINY, "--graphs", "tiny", "gowalla")
    assert set(row["ms"]) == {"minidgl", "dgl", "pyg sparse"}
    out = capsys.readouterr().out
    assert "Skipping gowalla" in out
    assert "too large for memory: pyg" in out


@linux
def test_peak_memory_sees_what_was_freed_and_forgets_earlier_peaks():
    for size in (120, 40):
        *_, mb = harness.watched(lambda size=size: len(b"x" * size * 10**6))
        assert mb == pytest.approx(size, rel=0.2)


def row(family, peer):
    ms = {"minidgl": 1, "dgl": 1000, "pyg": 2 * peer, "pyg sparse": peer}
    return {"family": family, "name": "op", "graph": "g", "width": peer, "edges": 9, "ms": ms}


ROWS = [row("dot", 2), row("dot", 8), row("edge softmax", 16)]


def test_summary_takes_the_faster_peer_and_weights_families_equally():
    assert "each ≥ 1 | 8 | 2 | op, g, width 2 |" in report.summary(ROWS)


def test_chart(tmp_path):
    pytest.importorskip("matplotlib")
    report.chart(ROWS, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
