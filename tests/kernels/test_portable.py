"""Torch's primitives, which GPUs use, need no more memory than the generic path."""

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import ops
from minidgl.kernels import portable
from tests.reference import skewed_graph

NODES, EDGES, ROW = 200, 4000, (4, 16)
WIDE = EDGES * 64 * 4  # bytes


@pytest.fixture(autouse=True, params=["with embedding_bag", "as on Apple's GPU"])
def primitives(request, monkeypatch):
    if "Apple" in request.param:
        monkeypatch.setattr(portable, "WITHOUT_BAGS", ("cpu",))
        monkeypatch.setattr(torch, "embedding_bag", None)
    with minidgl.config.using(backend="torch", lowering="off"):
        yield


def memory(step):
    """The peak and the total of the bytes that a warm `step` allocates."""
    step()
    cpu = torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[cpu], profile_memory=True) as profile:
        step()
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    sizes = torch.tensor([x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())])
    return int(sizes.cumsum(0).max()), int(sizes.clamp(min=0).sum())


@pytest.mark.parametrize("reducer", [None, fn.sum, fn.mean, fn.max])
@pytest.mark.parametrize(
    "message",
    [
        fn.copy_u("x", "m"),
        *(f("x", y, "m") for f in (fn.u_mul_e, fn.e_div_v) for y in ("y", "head")),
        *(f("x", "y", "m") for f in (fn.u_add_v, fn.u_sub_e, fn.u_mul_v, fn.u_dot_v, fn.u_dot_e)),
    ],
    ids=lambda message: message.name,
)
def test_never_worse_than_the_generic_path(message, reducer):
    g, leaves = minidgl.rand_graph(NODES, EDGES), []
    for data, rows in (g.ndata, NODES), (g.edata, EDGES):
        for name, shape in ("x", ROW), ("y", ROW), ("head", (4, 1)):
            data[name] = torch.rand(rows, *shape).add(0.5).requires_grad_()
            leaves.append(data[name])
    ones = torch.ones(EDGES * 64)

    def step(wrap):
        with g.local_scope():
            if reducer:
                g.update_all(wrap(message), wrap(reducer("m", "out")))
            else:
                g.apply_edges(wrap(message))
            out = g.ndata["out"] if reducer else g.edata["m"]
        grads = torch.autograd.grad(
            out, leaves, ones[: out.numel()].view_as(out), allow_unused=True
        )
        return out, grads

    results = [step(wrap) for wrap in (lambda f: f, lambda f: lambda batch: f(batch))]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    fused = memory(lambda: step(lambda f: f))
    generic = memory(lambda: step(lambda f: lambda batch: f(batch)))
    assert fused[0] <= 1.1 * generic[0] and fused[1] <= 1.5 * generic[1]


@pytest.mark.parametrize("heads", [1, 4, 8])
def test_gat_stores_less_than_its_messages(heads):
    g, x = minidgl.rand_graph(100, EDGES).add_self_loop(), torch.randn(100, 64, requires_grad=True)
    layer = minidgl.nn.GATConv(64, 64 // heads, heads)
    assert memory(lambda: layer(g, x).square().sum().backward())[0] < WIDE


@pytest.mark.parametrize("shape", [(1, 5), (3, 5), (2, 3, 4), (3, 2)])
def test_a_weight_for_each_head_on_hubs(shape):
    g = skewed_graph(50, 3000)
    x, w = torch.randn(50, *shape).double(), torch.randn(3000, *shape[:-1], 1).double()
    expected = torch.zeros_like(x).index_add(0, g.edges()[1], x[g.edges()[0]] * w)
    torch.testing.assert_close(ops.u_mul_e_sum(g, x, w), expected)


def test_a_copy_is_not_its_operand_in_inference_mode():
    with torch.inference_mode():
        w = torch.ones(200, 3)
        ops.copy_e(minidgl.rand_graph(90, 200), w).zero_()
    assert w.all()
