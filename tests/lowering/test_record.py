"""What fuses, and how a user finds out."""

import subprocess
import sys

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import DGLError, record
from minidgl.lowering import rowwise
from tests.reference import awkward_graph


@pytest.fixture
def g():
    g = awkward_graph(0)
    g.ndata["h"], g.edata["w"] = torch.randn(7, 8, requires_grad=True), torch.randn(20, 1)
    return g


def weighted(edges):
    return {"m": edges.src["h"] * edges.data["w"]}


def total(nodes):
    return {"out": nodes.mailbox["m"].sum(1)}


def median(nodes):
    return {"out": nodes.mailbox["m"].median(1).values}


@pytest.mark.parametrize("message", [weighted, fn.u_mul_e("h", "w", "m")])
@pytest.mark.parametrize("reduce", [total, fn.sum("m", "out")])
def test_any_mix_is_one_kernel(g, message, reduce):
    g.update_all(message, reduce)
    call = record.last()
    assert (call.route, len(call.kernels), call.buckets, call.edge_bytes) == ("fused", 1, 0, 0)


def test_the_line_that_stopped_it(g):
    g.update_all(weighted, median)
    call = record.last()
    [stop] = call.stops
    assert (stop.file, stop.line) == (__file__, median.__code__.co_firstlineno + 1)
    assert "median" in stop.reason and ".median(1)" in stop.code and stop.code in str(call)
    assert call.buckets == len(set(g.in_degrees().tolist()) - {0})
    assert (call.edge_shapes, call.edge_bytes) == ([(20, 8)], 640)


def test_a_message_that_cannot_fuse_still_needs_no_buckets(g):
    g.update_all(lambda edges: {"m": edges.src["h"].sort(0).values}, total)
    assert (record.last().route, record.last().buckets) == ("partly fused", 0)


def test_calls_are_collected_and_lowering_can_be_off(g):
    with record.calls() as calls:
        g.pull([2, 3], weighted, total)
        with minidgl.config.using(lowering="off"):
            g.update_all(weighted, total)
            g.update_all(weighted, fn.sum("m", "out"))
    g.apply_edges(weighted)
    assert [call.route for call in calls] == ["fused", "generic", "partly fused"]
    assert calls[2].edge_shapes == [(20, 8), (20, 8)] and "lowering is off" in str(calls[2])
    with pytest.raises(DGLError, match="lowering='no'"), minidgl.config.using(lowering="no"):
        pass


def test_check_passes_right_rules_and_catches_wrong_ones(g, monkeypatch):
    def message(edges):
        return {"m": torch.nn.functional.dropout(edges.src["h"] * edges.dst["h"]).relu() + 1}

    with minidgl.config.using(lowering="check"):
        g.update_all(message, total)
        g.apply_edges(message)
        monkeypatch.setitem(rowwise.FORMULAS, "mul", rowwise.FORMULAS["add"])
        with pytest.raises(DGLError, match="field 'out'"):
            g.update_all(message, total)
        monkeypatch.setitem(
            rowwise.FORMULAS,
            "abs",
            lambda f, x: ("where", ("lt", f(x), ("const", 0)), ("neg", f(x)), f(x)),
        )
        with pytest.raises(DGLError, match="gradient"):  # right but for its slope at 0
            g.update_all(lambda e: {"m": (e.src["h"] - e.dst["h"].detach()).abs()}, total)


def test_a_rule_that_fails_does_not_fail_the_call(g, monkeypatch):
    g.update_all(weighted, lambda nodes: {"out": (nodes.mailbox["m"] * 2).sum(1)})
    expected = g.ndata["out"]
    monkeypatch.setitem(rowwise.FORMULAS, "mul", lambda f, a, b: 1 / 0)
    g.update_all(weighted, lambda nodes: {"out": (nodes.mailbox["m"] * 2).sum(1)})
    torch.testing.assert_close(g.ndata["out"], expected)
    assert "its rule failed" in str(record.last())


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is read from Linux")
def test_messages_that_cannot_fit():
    program = """
import resource, torch, minidgl
resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
g = minidgl.graph(tuple(torch.randint(100, (2, 90_000))))
g.ndata["h"] = torch.ones(100, 1).expand(100, 10**6)
for message, reduce in [
    (lambda e: {"m": e.src["h"]}, lambda n: {"out": n.mailbox["m"].median(1).values}),
    (lambda e: {"m": e.src["h"].flip(0)}, minidgl.function.sum("m", "out")),
]:
    try:
        g.update_all(message, reduce)
    except minidgl.DGLError as error:
        print(error)
"""
    said = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    ).stdout
    assert said.count("360.0 GB") == 2
    assert "median" in said and "<string>:7" in said and "flip" in said and "<string>:8" in said
