"""Dense layers on the edges: what moves to the nodes, what runs in tiles, and what steps aside."""

import gc
import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradgradcheck
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl import record
from minidgl.compiler import advice, costs
from minidgl.core.autograd import run
from minidgl.core.formula import OPERATORS, Plan
from tests.compiler.test_same_result import graph, message_of, reducer_of, same, send, total
from tests.conftest import needed
from tests.reference import assert_same, skewed_graph

torch.manual_seed(0)
NET = nn.ModuleDict(
    {
        "linear": nn.Linear(6, 6),
        "join": nn.Linear(18, 6),
        "matrix": nn.Linear(6, 36),
        "embed": nn.Embedding(3, 6, padding_idx=0),
        "cell": nn.GRUCell(6, 6),
        "norm": nn.LayerNorm(6),
    }
).double()
W = torch.randn(3, 6, 6, dtype=torch.float64, requires_grad=True)
KIND = torch.randint(3, (24,))
SMALL_TILES = costs.Costs(large=1, tile=1, fewest=5, run=2)
LEARNT = [W, *NET.parameters()]


@pytest.fixture
def small_tiles():
    with costs.using(SMALL_TILES):
        yield


def mlp(u, v, w):
    return NET.norm(NET.linear(F.gelu(NET.join(torch.cat([u, v, w], 1)))))


@pytest.mark.parametrize("reduce", [total, fn.mean("m", "out")])
@pytest.mark.parametrize(
    "function",
    [
        lambda u, v, w: NET.linear((u * v).relu()),
        lambda u, v, w: NET.linear(u - v) * w[:, :1] + v,
        lambda u, v, w: NET.linear(NET.join(torch.hstack([u, v, w]))),
        lambda u, v, w: w - (u - NET.linear(u * v)) - NET.linear(w),
        lambda u, v, w: torch.bmm(W[KIND].mT, u[..., None])[..., 0],
        lambda u, v, w: (w @ W[0]).view(-1, 2, 3).transpose(1, 2) / 2,
        lambda u, v, w: torch.bmm(u.unsqueeze(1), W[KIND]).squeeze(1) * w[:, :1],
        lambda u, v, w: (W.index_select(0, KIND) @ (u - v).unsqueeze(2)).squeeze(2),
        lambda u, v, w: torch.einsum("ei,eio->eo", u, W[KIND.int()]),
        lambda u, v, w: torch.bmm(NET.matrix(w).view(-1, 6, 6), u[..., None])[..., 0],
        lambda u, v, w: (u[..., None] * NET.matrix(w).view(-1, 6, 6)).sum(1),
    ],
)
def test_products_that_leave_the_edges(function, reduce, backend):
    call = same(message_of(function), reduce, also=LEARNT)
    assert (call.route, call.tiles) == ("fused", 0)
    assert all(math.prod(shape[1:]) == 1 for shape in call.edge_shapes)


@pytest.mark.parametrize(
    "function",
    [
        lambda u, v, w: F.gelu(u + v),
        lambda u, v, w: F.gelu(u * w, approximate="tanh"),
        lambda u, v, w: torch.cos(u - v) * torch.sin(w + u),
        lambda u, v, w: (u - v).abs().pow(1.5) + (u * v + 9) ** -2,
        lambda u, v, w: F.normalize(u + v),
        lambda u, v, w: torch.column_stack([u, v[:, 0]]),
        lambda u, v, w: torch.dstack([u, v]),
        lambda u, v, w: torch.special.erfcx(u) * u.flip(1).roll(1, 1) * v,
    ],
)
def test_rules_that_store_nothing_wide(function, backend):
    call = same(message_of(function))
    assert call.route == "fused" and all(shape[1:] == (1,) for shape in call.edge_shapes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["sin", "cos", "erf"])
def test_compiled_functions_match_torchs(name, dtype):
    special = torch.tensor([0, 1e-42, math.pi, math.pi / 2, 2**24, 1e38, math.inf, math.nan])
    x = torch.cat([torch.logspace(-20, 12, 6000), torch.linspace(0, 9, 5992), special]).to(dtype)
    x = torch.cat([x, -x]).view(-1, 20)
    topology = minidgl.graph((torch.arange(len(x)),) * 2).topology
    with minidgl.config.using(backend="numba"):
        actual = run(Plan((name, 0), "e", "e", "sum", (20,), (20,), dtype), topology, [x])
    info, expected = torch.finfo(dtype), OPERATORS[name].forward(x.double()).to(dtype)
    torch.testing.assert_close(actual, expected, rtol=3 * info.eps, atol=info.tiny, equal_nan=True)


@pytest.mark.parametrize("degree", [4, 40, 4000])
@pytest.mark.parametrize("typed", [False, True])
def test_a_moved_product_that_cancels_rounds_no_worse(degree, typed, backend):
    g = minidgl.graph((torch.randint(2000, (8000,)), torch.arange(8000) // degree), num_nodes=2000)
    h, weight, kind = (
        torch.randn(2000, 32) + 1000,
        torch.randn(2, 32, 32),
        torch.randint(2, (8000,)),
    )
    weight, outs = weight - weight.mean(1, keepdim=True), []
    for lowering, dtype in ("off", torch.float64), ("off", torch.float32), ("on", torch.float32):
        g.ndata["h"], w = h.to(dtype), weight.to(dtype)

        def message(edges, w=w):
            x = edges.src["h"] + edges.dst["h"] * 0
            return {"m": (x[:, None] @ w[kind])[:, 0] if typed else x @ w[0]}

        with minidgl.config.using(lowering=lowering):
            g.update_all(message, fn.sum("m", "out"))
        outs.append(g.ndata["out"])
    assert record.last().route == "fused"
    assert (outs[2] - outs[0]).abs().max() <= 4 * (outs[1] - outs[0]).abs().max()


@pytest.mark.parametrize(
    "function",
    [
        mlp,
        lambda u, v, w: u * NET.linear(NET.linear(w).tanh()),
        lambda u, v, w: (u + NET.embed(KIND)).relu(),
        lambda u, v, w: NET.cell(u * v, w),
        lambda u, v, w: torch.atan2(u, v) * torch.lgamma(w.abs() + u.abs()),
        lambda u, v, w: torch.bmm((u * v)[:, None], W[KIND])[:, 0].relu(),
    ],
)
@pytest.mark.parametrize("reduce", [total, fn.mean("m", "out"), fn.max("m", "out")])
def test_tiles_store_nothing(function, reduce, small_tiles):
    call = same(message_of(function), reduce, also=LEARNT)
    assert (call.route, call.tiles, call.edge_shapes[1:]) == ("fused", 5, [])


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    "whole", [lambda u, v, w: NET.linear(u), lambda u, v, w: NET.linear(u * w).tanh()]
)
def test_the_pieces_of_a_chunk_share_one_backward_pass(whole, tiled, request):
    tiled and request.getfixturevalue("small_tiles")

    def gated(u, v, w):
        gate, value, shift = whole(u, v, w).chunk(3, -1)
        return gate.sigmoid() * value * v[:, :2] + shift

    same(message_of(gated), also=LEARNT)
    (g := graph()).update_all(message_of(gated), total)
    with torch.profiler.profile() as profile:
        g.ndata["out"].sum().backward(inputs=[g.ndata["h"]])
    splits = [event for event in profile.events() if event.name == "SplitBackward0"]
    assert 1 <= len(splits) <= max(1, record.last().tiles)


def test_results_share_one_pass(small_tiles):
    def message(edges):
        m = mlp(edges.src["h"], edges.dst["h"], edges.data["w"])
        return {"m": m.tanh(), "n": (edges.src["h"] - edges.dst["h"]) * NET.linear(m)}

    def reduce(nodes):
        m, n = nodes.mailbox["m"], nodes.mailbox["n"]
        return {"out": m.sum(1) * n.mean(1) + m.min(1)[0]}

    assert same(message, reduce, also=LEARNT).tiles == 5
    g, outs = graph(), []
    for lowering in "off", "on":
        with minidgl.config.using(lowering=lowering):
            g.apply_edges(message)
        outs.append(g.edata["m"] * g.edata["n"])
    assert (record.last().tiles, record.last().edge_shapes) == (5, [(24, 6)] * 2)
    assert_same(*outs, [g.ndata["h"], g.edata["w"], *LEARNT])


def through_tiles(g):
    def f(h, w):
        with g.local_scope():
            g.ndata["h"], g.edata["w"] = h, w
            g.update_all(message_of(mlp), fn.sum("m", "out"))
            assert record.last().tiles
            return g.ndata["out"]

    return f, (g.ndata["h"], g.edata["w"])


def test_tiles_with_the_rest_of_torch(small_tiles):
    f, inputs = through_tiles(graph())
    with torch.inference_mode():
        expected = f(*inputs)
    torch.testing.assert_close(f(*inputs), expected)
    assert gradgradcheck(f, inputs, fast_mode=True)

    def forces(h, w):
        return torch.autograd.grad(f(h, w).square().sum(), h, create_graph=True)[0]

    for g in f, forces:
        assert_same(checkpoint(g, *inputs, use_reentrant=False), g(*inputs), inputs)


def test_tiles_under_autocast(small_tiles):
    first, second = nn.Linear(12, 6), nn.Linear(6, 6)
    message = message_of(lambda u, v, w: second(first(torch.cat([u, w], 1)).tanh()) * v)
    with torch.autocast("cpu", torch.bfloat16):
        call = same(message, g=graph(torch.float32), also=[first.weight], rtol=2**-5, atol=2**-4)
    assert call.tiles


def test_hooks_run_once_and_see_every_edge(small_tiles):
    (f, inputs), seen = through_tiles(graph()), []
    with (
        NET.linear.register_forward_hook(lambda _, x, y: seen.append(y.shape)),
        NET.linear.weight.register_hook(lambda grad: seen.append(grad.shape)),
    ):
        torch.autograd.grad(f(*inputs).sum(), NET.linear.weight)
    assert seen == [(24, 6), (6, 6)]


def test_tiles_read_the_values_of_the_forward_pass(small_tiles):
    f, inputs = through_tiles(graph())
    expected, out = torch.autograd.grad(f(*inputs).square().sum(), inputs), f(*inputs)
    changed = [*inputs, NET.join.bias, NET.linear.bias]
    for x in changed:
        x.data += 1
    torch.testing.assert_close(torch.autograd.grad(out.square().sum(), inputs), expected)


@pytest.mark.parametrize("reduce", [total, fn.max("m", "out")])
@pytest.mark.parametrize(
    "function",
    [
        lambda u, w, p: torch.bmm(u[:, None], p[KIND])[:, 0],
        lambda u, w, p: torch.bmm(u[:, None], (w.detach() @ p[0].repeat(1, 6)).view(-1, 6, 6))[
            :, 0
        ],
        lambda u, w, p: (w.detach() @ p[0]) * u[:, :1],
    ],
)
def test_a_weight_can_be_changed_where_the_generic_path_keeps_a_copy(function, reduce):
    g, grads = graph(), []
    for lowering in "off", "on":
        p = W * 1
        with minidgl.config.using(lowering=lowering):
            g.update_all(message_of(lambda u, v, w, p=p: function(u, w, p)), reduce)
        p.data += 1
        grads.append(torch.autograd.grad(g.ndata["out"].sum(), [g.ndata["h"], W]))
    torch.testing.assert_close(*grads)


def test_a_stored_slice_stores_no_more():
    g = graph()
    g.apply_edges(lambda edges: {"m": (edges.src["h"] * edges.dst["h"])[:, 1:3]})
    assert record.last().edge_shapes == [(24, 2)]


def test_tiles_keep_nothing_for_the_garbage_collector(small_tiles):
    g = graph()
    g.edata["w"] = g.edata["w"] * 1
    gc.disable()
    try:
        g.update_all(message_of(mlp), reducer_of(lambda m, _: m.sum(1) + m.max(1)[0]))
        alive = weakref.ref(g.edata["w"])
        del g
        assert alive() is None
    finally:
        gc.enable()


@costs.using(costs.Costs(large=1, tile=2**13))
def test_hubs_in_tiles_round_no_worse():
    g, x, linear, found = skewed_graph(200, 100_000), torch.rand(200, 6) + 1, nn.Linear(6, 6), []
    for lowering, dtype in ("off", torch.float64), ("off", torch.float32), ("on", torch.float32):
        g.ndata["h"] = h = x.to(dtype).requires_grad_()
        with minidgl.config.using(lowering=lowering):
            g.update_all(lambda e: {"m": linear.to(h.dtype)(e.src["h"] * e.dst["h"]).abs()}, total)  # noqa: B023
        found.append([g.ndata["out"], *torch.autograd.grad(g.ndata["out"].sum(), h)])
    assert record.last().tiles
    for exact, generic, lowered in zip(*found):
        one_rounding = 2**-24 * exact.abs().max()
        assert (lowered - exact).abs().max() <= 4 * max((generic - exact).abs().max(), one_rounding)


def test_a_wrong_id_raises_at_the_users_line():
    with pytest.raises(IndexError):
        graph().update_all(message_of(lambda u, v, w: u * NET.embed(KIND + 1)), total)
    same(message_of(lambda u, v, w: u * W[:, 0][KIND - 2]), also=[W])


def test_tiles_step_aside_from_small_graphs_and_wide_products():
    with costs.using(SMALL_TILES._replace(dense=1)):
        call = same(message_of(mlp))
    assert not call.tiles and "compute twice" in call.stops[0].reason
    call = same(message_of(mlp))
    assert not call.tiles and "at this size" in call.stops[0].reason


@pytest.mark.parametrize(
    ("message", "reduce", "cause", "cure"),
    [
        (message_of(lambda u, v, w: F.dropout(u)), total, "dropout: it draws", "node field"),
        (message_of(lambda u, v, w: u - u.mean(0)), total, "mean: it does not", "within a row"),
        (message_of(lambda u, v, w: u.diag_embed()), total, "diag_embed: no rule", "one end"),
        (message_of(mlp), total, "linear: storing it", "Nothing needs"),
        (
            send,
            reducer_of(lambda m, _: m.sum(1) * int(m.shape[1])),
            "plain number",
            "nothing helps",
        ),
        (send, reducer_of(lambda m, _: m.prod(1)), "prod: it does not", "nothing helps"),
    ],
)
def test_a_stop_names_the_cause_and_the_cure(message, reduce, cause, cure):
    call = same(message, reduce)
    stop = call.stops[0]
    assert cause in stop.reason and cure in stop.advice and stop.advice in str(call)
    assert stop.advice != advice.ADVICE["other"]


def test_math_of_the_degree_steps_aside_from_many_small_buckets():
    dst = torch.repeat_interleave(torch.arange(30))
    g = minidgl.graph((dst.flip(0), dst))
    g.ndata["h"] = torch.randn(30, 6, dtype=torch.float64, requires_grad=True)
    call = same(send, reducer_of(lambda m, _: m.sum(1) / math.sqrt(m.shape[1])), g)
    assert call.buckets == 29 and "np.sqrt" in call.stops[0].advice


def test_nnconv_stores_no_matrix():
    g = graph(torch.float32)
    layer = minidgl.nn.NNConv(6, 5, nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 30)))
    layer(g, g.ndata["h"], g.edata["w"])
    assert all(math.prod(shape[1:]) <= 4 for shape in record.last().edge_shapes)


@pytest.mark.slow
@costs.using(costs.Costs(large=2**12))
def test_the_benchmarks_messages_agree_with_dgl_and_pyg(dgl):
    needed("torch_geometric")
    from benchmarks import dense, harness

    for model in dense.MESSAGES.values():
        ours, *peers = dense.runners(model, False, 0.02, ["dgl", "pyg"]).items()
        for name, peer in peers:
            harness.compare(ours[1].step(), peer.step(), name, kinked=True)
