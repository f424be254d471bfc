"""What fuses, and how a user finds out."""

import subprocess
import sys

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import DGLError, record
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


def product(nodes):
    return {"out": nodes.mailbox["m"].prod(1)}


@pytest.mark.parametrize("message", [weighted, fn.u_mul_e("h", "w", "m")])
@pytest.mark.parametrize("reduce", [total, fn.sum("m", "out")])
def test_any_mix_is_one_kernel(g, message, reduce):
    g.update_all(message, reduce)
    call = record.last()
    assert (call.route, len(call.kernels), call.buckets, call.edge_bytes) == ("fused", 1, 0, 0)


def test_the_line_that_stopped_it(g):
    g.update_all(weighted, product)
    call = record.last()
    [stop] = call.stops
    assert (stop.file, stop.line) == (__file__, product.__code__.co_firstlineno + 1)
    assert "prod" in stop.reason and ".prod(1)" in stop.code and stop.code in str(call)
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


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is read from Linux")
def test_messages_that_cannot_fit():
    program = """
import resource, torch, minidgl
resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
g = minidgl.graph(tuple(torch.randint(100, (2, 90_000))))
g.ndata["h"] = torch.ones(100, 1).expand(100, 10**6)
for message, reduce in [
    (lambda e: {"m": e.src["h"]}, lambda n: {"out": n.mailbox["m"].prod(1)}),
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
    assert "prod" in said and "<string>:7" in said and "flip" in said and "<string>:8" in said
