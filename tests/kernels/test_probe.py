"""The parts of the check on first use."""

from collections import Counter
from math import inf, nan

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl import kernels, record
from minidgl.core.formula import Plan
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.kernels.portable import RUN
from minidgl.kernels.probe import agree, isolated, probe_topology


def topology(edges, sources, destinations):
    ids = torch.arange(edges)
    return Topology(ids % sources, ids % destinations, sources, destinations)


SIZES = [(5, 3, 3), (200, 50, 50), (400, 2, 50), (400, 50, 2), (60_000, 100, 100)]


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("avoid", [(), range(40), range(100, 200)])
def test_a_probe_is_awkward_and_takes_the_same_kernels(sizes, avoid):
    like, state = topology(*sizes), torch.get_rng_state()
    probe = probe_topology(like, avoid)
    assert torch.equal(state, torch.get_rng_state())
    assert len({probe.num_src, probe.num_dst, probe.num_edges} - {*avoid}) == 3
    assert max(Counter(zip(probe.src.tolist(), probe.dst.tolist())).values()) > 1
    for end in "uv":
        assert probe.degrees(end).min() == 0
        assert (probe.degrees(end).max() > RUN) == (like.degrees(end).max() > RUN)
    plan = Plan(0, "u", "v", "sum", (3,), (3,), torch.float32)
    chosen = {kernels.choose(plan, t, [torch.ones(t.num_src, 3)]) for t in (like, probe)}
    assert len(chosen) == 1
    w = torch.rand(probe.num_edges, 2)
    expected = torch.zeros(probe.num_dst, 2).index_add(0, probe.dst, w)
    assert agree(send(probe, "copy", "e", [w], "sum"), expected)


@pytest.mark.parametrize("degrees", [[1], [4], [2, 3, 7, 9, 11, 300, 10**6]])
def test_a_probe_keeps_to_the_degrees_given(degrees):
    probe = probe_topology(topology(400, 50, 2), range(30), degrees)
    assert {*probe.degrees("v").tolist()} <= {0, *degrees}
    assert probe.num_edges < 1000


def test_agree():
    x = torch.tensor([1.0, 2.0, nan, inf])
    assert agree(x * (1 + 1e-6), x) and agree(x[:0], x[:0])
    wrong = [[1, 2.01, nan, inf], [1, 2, 0, inf], [1, 2, nan, -inf], [nan, 2, nan, inf]]
    for other in [*map(torch.tensor, wrong), x.double(), x[None]]:
        assert not agree(other, x) and not agree(x, other)
    assert not agree(torch.tensor([2**60]), torch.tensor([2**60 + 1]))


def test_nothing_sees_an_isolated_block():
    g, seen = minidgl.graph(([0, 1], [1, 0])), []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    class Operators(TorchDispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    def probe():
        with isolated():
            g.ndata["x"] = x = torch.ones(2, 2, requires_grad=True)
            g.update_all(fn.copy_u("x", "m"), fn.sum("m", "y"))
            g.ndata["y"].sin().sum().backward()
            assert x.grad is not None

    hooks = torch.autograd.graph.saved_tensors_hooks(seen.append, id)
    with torch.inference_mode(), hooks, record.calls() as calls, Functions(), Operators():
        probe()
        assert not seen and not calls
        assert torch.ones(1).is_inference() and len(seen) >= 2
    once, x = [probe], torch.ones(2, requires_grad=True)
    y = checkpoint(lambda x: (once and once.pop()(), x.sin())[1], x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, x.cos())
