"""The ways in which lowering could change a result, one by one."""

import copy
import gc
import io
import itertools
import math
import pickle
import sys
import traceback
import weakref
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradgradcheck
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl import DGLError, record
from minidgl.runtime import private_compiler
from tests.reference import assert_same, awkward_graph, skewed_graph


def send(edges):
    return {"m": edges.src["h"]}


def total(nodes):
    return {"out": nodes.mailbox["m"].sum(1)}


def graph(dtype=torch.float64):
    g = awkward_graph(0, 9, num_edges=24)
    g.ndata["h"] = torch.randn(9, 6, dtype=dtype, requires_grad=True)
    g.edata["w"] = torch.randn(24, 6, dtype=dtype, requires_grad=True)
    return g


def same(message=send, reduce=total, g=None, also=(), **tolerance):
    """Check values and gradients against the generic path, and return the lowered call's record."""
    g, outs = g or graph(), []
    for lowering in "off", "on":
        torch.manual_seed(1)
        with minidgl.config.using(lowering=lowering), g.local_scope():
            g.update_all(message, reduce)
            outs.append(g.ndata["out"])
    assert_same(outs[1], outs[0], [*g.ndata.values(), *g.edata.values(), *also], **tolerance)
    assert "rule failed" not in str(record.last())
    return record.last()


def message_of(function):
    return lambda edges: {"m": function(edges.src["h"], edges.dst["h"], edges.data["w"])}


def reducer_of(function):
    return lambda nodes: {"out": function(nodes.mailbox["m"], nodes)}


# Rounding


def test_a_product_is_not_distributed_over_a_difference():
    g, linear = graph(torch.float32), torch.nn.Linear(6, 6, bias=False)
    g.ndata["h"] = (g.ndata["h"].detach() + 1e5).requires_grad_()
    assert same(message_of(lambda u, v, w: linear(u - v)), g=g).buckets == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, _: m.sum(1),
        lambda m, _: m.mean(1),
        lambda m, _: m.var(1, False),
        lambda m, _: (m.softmax(1) * m).sum(1),
    ],
)
def test_hubs_round_no_worse_than_buckets(reduce, dtype, backend):
    g, x, outs = skewed_graph(200, 100_000), (torch.rand(200, 6) + 10).to(dtype), []
    for lowering, kind in ("off", torch.float64), ("off", dtype), ("on", dtype):
        with minidgl.config.using(lowering=lowering):
            g.ndata["h"] = x.to(kind)
            g.update_all(send, reducer_of(reduce))
            outs.append(g.ndata["out"])
    assert record.last().buckets == 0
    assert (outs[2] - outs[0]).abs().max() <= 4 * (outs[1] - outs[0]).abs().max()


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 1000), (torch.float16, 15)])
def test_a_softmax_of_the_values_themselves(dtype, scale):
    g = graph(dtype)
    g.ndata["h"] = (g.ndata["h"].detach() * scale).requires_grad_()
    close = (
        {"rtol": 2e-2, "atol": 1e-3 * scale}
        if dtype is torch.float16
        else {"rtol": 1e-5, "atol": 1e-2}
    )
    same(
        message_of(lambda u, v, w: u * v),
        reducer_of(lambda m, _: (m.softmax(1) * m).sum(1)),
        g,
        **close,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_ties_and_overflows_are_the_generic_paths(dtype, backend):
    g = minidgl.graph(([0, 1], [0, 0]))
    g.ndata["h"] = torch.full((2, 8), 300.0, dtype=dtype, requires_grad=True)
    g.edata["w"] = torch.tensor([[0.01], [0.02]], dtype=dtype, requires_grad=True)
    assert (
        same(message_of(lambda u, v, w: u + w), reducer_of(lambda m, _: m.max(1)[0]), g).route
        == "fused"
    )
    g.edata["w"] = torch.tensor([[300.0], [1.0]], dtype=dtype, requires_grad=True)
    assert (
        same(message_of(lambda u, v, w: u * w), reducer_of(lambda m, _: m.mean(1)), g).route
        == "fused"
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda u, v, w: u * w,
        lambda u, v, w: (u * v).sum(1),
        lambda u, v, w: F.linear(u, w[:6]),
        lambda u, v, w: u.sin(),
    ],
)
@pytest.mark.parametrize("reduce", [total, reducer_of(lambda m, _: m.amax(1))])
def test_a_node_field_can_be_changed_before_the_backward_pass(function, reduce):
    g, grads = minidgl.add_self_loop(graph()), []
    inputs = [g.ndata["h"], g.edata["w"]]
    for lowering in "off", "on":
        g.ndata["h"] = h = inputs[0] * 1
        with minidgl.config.using(lowering=lowering):
            g.update_all(message_of(function), reduce)
        h += 1
        grads.append(torch.autograd.grad(g.ndata["out"].sum(), inputs, materialize_grads=True))
    torch.testing.assert_close(*grads)


CELL, SLOPE = torch.nn.GRUCell(6, 6).double(), torch.nn.PReLU().double()
GAIN = torch.randn(12, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("message", "reduce"),
    [
        (lambda u, v, w: (torch.cat([u, v], -1) * GAIN).sum(-1), lambda m, _: m.sum(1)),
        (lambda u, v, w: w[:, :1].expand_as(u) * SLOPE(u), lambda m, _: torch.sum(input=m, axis=1)),
        (lambda u, v, w: u.float(), lambda m, _: m.sum(1, dtype=torch.float64)),
        (lambda u, v, w: u * w, lambda m, _: m.logsumexp(1)),
        (lambda u, v, w: u, lambda m, n: CELL(m.sum(1), n.data["h"])),
        (lambda u, v, w: u, lambda m, n: (torch.bmm(m, n.data["h"].unsqueeze(2)) * m).sum(1)),
        (lambda u, v, w: u, lambda m, n: torch.einsum("ndf,nf->nd", m, n.data["h"]).mean(1)),
    ],
)
def test_more_spellings_that_fuse(message, reduce):
    also = [GAIN, *CELL.parameters(), *SLOPE.parameters()]
    call = same(message_of(message), reducer_of(reduce), also=also, rtol=1e-6, atol=1e-6)
    assert call.route == "fused"


def test_equal_messages_have_no_deviation():
    g = minidgl.graph(([0, 0, 0, 1, 1], [1, 1, 1, 0, 0]))
    g.ndata["h"] = torch.tensor([[0.1], [0.7]], requires_grad=True)
    assert same(send, reducer_of(lambda m, _: m.std(1)), g, rtol=0, atol=0).route == "fused"


# Buckets and the degree


def test_a_fused_reducer_is_called_once_and_any_other_once_a_bucket():
    g, degrees = graph(), []
    distinct = sorted(set(g.in_degrees().tolist()) - {0})
    g.update_all(send, lambda nodes: degrees.append(None) or total(nodes))
    assert len(degrees) == 1
    degrees.clear()
    g.update_all(
        send, lambda nodes: degrees.append(int(nodes.mailbox["m"].shape[1])) or total(nodes)
    )
    assert degrees == distinct


def test_kept_sizes_are_numbers():
    g, degrees, shapes = graph(), [], []

    def reduce(nodes):
        degrees.append(nodes.mailbox["m"].shape[1])
        shapes.append(nodes.mailbox["m"].shape)
        return total(nodes)

    g.update_all(send, reduce)
    distinct = sorted(set(g.in_degrees().tolist()) - {0})
    assert torch.tensor(degrees).tolist() == distinct and type(degrees[0]) is int
    assert [shape[1] for shape in shapes] == distinct
    assert torch.ones(shapes[0]).shape == shapes[0] and torch.ones(1) * shapes[0][1] == distinct[0]


@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, _: m.sum(1) / m.shape[1],
        lambda m, _: m.shape[1] ** -0.5 * m.sum(1),
        lambda m, _: (m / (m.size(1) + 1)).sum(1),
        lambda m, _: m.mean(1) * np.log(m.size(1) + 1) / 2,
        lambda m, _: 1 / np.sqrt(m.shape[-2]) - m.sum(1),
        lambda m, _: m.sum(1) / max(m.shape[1], 1),
        lambda m, _: m.sum(1) if m.shape[1] else None,
        lambda m, nodes: m.sum(1) * nodes.batch_size(),
        lambda m, _: m.view(m.shape[0], m.shape[1], 2, -1).sum(1).view(m.shape[0], -1),
        lambda m, _: m.reshape(*m.shape[:2], 3, 2).mean(1).flatten(1),
        lambda m, nodes: (m * nodes.data["h"].unsqueeze(1).expand(-1, m.shape[1], -1)).sum(1),
        lambda m, nodes: torch.cat([m, nodes.data["h"][:, None].repeat(1, m.size(1), 1)], 2).sum(1),
        lambda m, nodes: torch.cat([m, nodes.data["h"][:, None].expand_as(m)], -1).max(1)[0],
        lambda m, _: torch.bmm(m.sum(-1).softmax(1).unsqueeze(1), m).squeeze(1),
        lambda m, _: m.sum((1, 2)),
        lambda m, _: m.sum(1) * len(m),
        lambda m, _: m.sum(1) * math.log(m.shape[1] + 1) * 0.5,
        lambda m, nodes: (m / math.sqrt(m.size(1))).max(1)[0] * float(m.shape[1]) + nodes.data["h"],
        lambda m, _: m.sum(1) * (np.log(m.size(1) + 1) / GAIN[0]),
        lambda m, _: (GAIN[0] / np.log(m.size(1) + 1) + 1) * m.mean(1),
        lambda m, _: (F.dropout(m[..., :1].softmax(1), 0.4) * m).sum(1),
        lambda m, _: F.dropout(F.dropout(m, 0.5).sum(1), 0.2),
        lambda m, _: F.dropout(m, 0.5).sum(1) * m.max(1)[1],
        lambda m, _: m.sum(1) + torch.ones(m.shape[0], 1) * isinstance(m.shape[1], int),
        lambda m, _: m.topk(min(2, m.shape[1]), dim=1).values.sum(1),
        lambda m, _: m.sort(1).values[:, m.shape[1] // 2],
        lambda m, _: m.gather(1, m.max(1, keepdim=True).indices).squeeze(1),
        lambda m, _: m.sum(1) * m.min(1)[1],
    ],
)
def test_uses_of_the_degree_that_fuse(reduce):
    assert same(send, reducer_of(reduce), also=[GAIN]).route == "fused"


@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, _: m.sum(1) if math.sqrt(m.shape[1]) < 1.9 else m.mean(1),
        lambda m, _: m.sum(1) if math.sqrt(m.shape[1]) < 1.9 else m.prod(1),
        lambda m, _: m.sum(1).clamp(max=math.sqrt(m.shape[1])),
        lambda m, _: F.dropout(m, 0.5).sum(1) / math.sqrt(m.shape[1]),
        lambda m, _: F.dropout(m, 0.5).sum(1) + torch.randn(6),
        lambda m, _: m.sum(1) if m.shape[1] < 3 else m.mean(1),
        lambda m, _: m.sum(1) * [1, 2, 3][m.shape[1] % 3],
        lambda m, _: m.sum(1) * len(f"{m.shape[1] * 4} {m.shape}"),
        lambda m, _: m.sum(1) * torch.tensor(m.shape[1]),
        lambda m, _: (m * torch.arange(m.shape[1])[:, None]).sum(1),
        lambda m, _: (m * torch.from_numpy(np.arange(m.shape[1]))[:, None]).sum(1),
        lambda m, _: (m + torch.zeros(m.shape)).sum(1) + m.new_ones(m.size(0), 6),
        lambda m, _: sum(m[:, i] for i in range(m.shape[1])),
        lambda m, _: F.pad(m, (0, 0, 0, 9 - m.shape[1])).flatten(1),
        lambda m, _: m.reshape(-1, 6).tanh().view(m.shape).sum(1),
        lambda m, nodes: m.sum(1) * nodes.nodes()[:, None],
        lambda m, _: m.sum(1) if m.sum() > 0 else m.mean(1),
        lambda m, _: m.sum(1) + torch.randn(6),
        lambda m, _: m.sum(1) - m.sum(1).mean(0),
        lambda m, _: m.squeeze().reshape(m.shape).sum(1),
    ],
)
def test_reducers_that_go_on_in_buckets(reduce):
    call = same(send, reducer_of(reduce))
    assert call.buckets > 1 and call.stops[0].file == __file__


def test_errors_of_later_buckets_are_raised():
    g = minidgl.graph(([0, 0, 1], [1, 2, 2]))  # the first bucket is one node with one message
    g.ndata["h"] = torch.ones(3, 2)
    with pytest.raises(ZeroDivisionError):
        g.update_all(send, reducer_of(lambda m, _: m.sum(1) * (1 / (m.shape[1] - 2))))
    with pytest.raises(DGLError, match="reduce over dim=1"):
        g.update_all(send, reducer_of(lambda m, _: m.sum(0)))
    with pytest.raises(RuntimeError, match="invalid"):
        g.update_all(send, reducer_of(lambda m, _: m.view(1, 2)))


def test_accidental_broadcasts_stay_accidents():
    g = minidgl.graph(([0, 0, 1], [1, 2, 2]))
    g.ndata["h"] = torch.randn(3, 2, requires_grad=True)
    assert same(send, reducer_of(lambda m, nodes: (m * nodes.data["h"]).sum(1)), g).buckets == 2


# Nodes that no edge uses


def test_nodes_without_messages_get_zero_and_no_gradient():
    g, bias = graph(), torch.ones(6, requires_grad=True)
    call = same(send, reducer_of(lambda m, nodes: m.sum(1) + nodes.data["h"] + bias), g, [bias])
    assert call.route == "fused"
    g.set_n_initializer(lambda shape, dtype, device, ids: torch.full(shape, 7, dtype=dtype))
    same(g=g)
    g.update_all(send, total)
    assert g.ndata["out"][0].tolist() == [7] * 6
    g.update_all(lambda edges: send(edges), fn.sum("m", "out"))
    assert g.ndata["out"][0].tolist() == [0] * 6


@pytest.mark.parametrize("unused", [0.0, float("nan")])
def test_unused_rows_put_no_nan_into_gradients(unused):
    g, linear = minidgl.graph(([0, 1], [1, 1]), num_nodes=3), torch.nn.Linear(1, 8)
    g.ndata["h"] = h = torch.tensor([[1.0], [2.0], [unused]], requires_grad=True)
    g.update_all(
        lambda e: {"m": linear(e.src["h"].log())}, reducer_of(lambda m, n: m.sum(1) / n.data["h"])
    )
    grads = torch.autograd.grad(g.ndata["out"].sum(), [h, linear.weight])
    assert record.last().route == "fused" and all(grad.isfinite().all() for grad in grads)


# What must not move


@pytest.mark.parametrize(
    "function",
    [
        lambda u, v, w: F.dropout(u, 0.5),
        lambda u, v, w: u + torch.randn_like(u),
        lambda u, v, w: u - u.mean(0),
        lambda u, v, w: u.softmax(0),
        lambda u, v, w: u / u.norm(),
        lambda u, v, w: u.flip(0) * v,
        lambda u, v, w: u @ v.T @ w,
        lambda u, v, w: u[torch.arange(24).flip(0)],
        lambda u, v, w: u[:, 0] * v[:, :1],  # torch's broadcasting: edges × edges
        lambda u, v, w: u.view(12, 12).tanh().view(6, 24).T,
        lambda u, v, w: torch.cat([u, v])[::2],
    ],
)
def test_what_is_random_or_mixes_edges(function):
    call = same(message_of(function))
    assert call.buckets == 0


def test_batch_norm_sees_the_edges_and_updates_once():
    g, norms = graph(), [torch.nn.BatchNorm1d(6).double() for _ in range(2)]
    g.update_all(message_of(lambda u, v, w: norms[0](u)), total)
    norms[1](g.ndata["h"][g.edges()[0]])
    torch.testing.assert_close(norms[0].state_dict(), norms[1].state_dict())


def test_closures_and_flags_are_read_on_every_call():
    dropout, scale = torch.nn.Dropout(0.5), [1.0]
    message = message_of(lambda u, v, w: dropout(u * v) * scale[0])
    assert same(message).route == "partly fused"
    dropout.eval()
    scale[0] = 3.0
    assert same(message).route == "fused"


@pytest.mark.parametrize(
    "reduce", [lambda m, _: m.max(1).values, lambda m, _: m.amax(1), lambda m, _: m.amin(1)]
)
def test_ties(reduce, backend):
    g = graph()
    g.ndata["h"] = torch.randint(2, (9, 6)).double().requires_grad_()
    assert same(message_of(lambda u, v, w: u * 2 + v), reducer_of(reduce), g).route == "fused"


# Lazy tensors behave as real ones


def in_place_through_a_view(u, v, w):
    m = u * v
    early, view = m + 1, m.view(-1, 2, 3)
    view[:, 0] = 0
    m += w
    return view.flatten(1) * early


def in_place_on_an_operand(u, v, w):
    scale = w * 1
    m = u + scale
    scale.mul_(3)
    return m + scale


def in_place_through_numpy(u, v, w):
    scale = torch.ones(6).double()
    m = u + scale
    scale.numpy()[:] = 5
    return m + scale


def in_place_on_a_field(u, v, w):
    early = u + 1
    u *= 2
    u.detach().clamp_(min=0)
    return early + u


def in_place_and_still_lazy(u, v, w):
    m = u + v
    alias = m
    m *= w
    return F.relu(m, inplace=True) + alias


def gradient_through_a_view_of_constants(u, v, w):
    out = torch.zeros_like(u)
    left = out[:, :3]
    left += w[:, 3:]
    return out * v


def strides_survive(u, v, w):
    turned = (u * v).view(-1, 2, 3).transpose(1, 2) + 1
    return turned.flip(0).flatten(1) + turned.transpose(1, 2).view(-1, 6)


def forces(u, v, w):
    offset = u - v
    [slope] = torch.autograd.grad((offset * w).tanh().sum(), offset, create_graph=True)
    return slope * offset


def hooked(u, v, w):
    m = u * v
    out = m + w
    m.register_hook(lambda grad: grad * 3)
    return out


def without_grad(u, v, w):
    m = u * v
    with torch.no_grad():
        scale = m.sigmoid()
    return m * scale


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]  # wrong on purpose, so that it shows if skipped


def checkpointed(u, v, w):
    m = u * v
    return checkpoint(lambda x: (x * m).sin(), u + w, use_reentrant=False)


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save(x, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "function",
    [
        in_place_through_a_view,
        in_place_on_an_operand,
        in_place_through_numpy,
        in_place_on_a_field,
        in_place_and_still_lazy,
        gradient_through_a_view_of_constants,
        strides_survive,
        forces,
        hooked,
        without_grad,
        checkpointed,
        lambda u, v, w: Cube.apply(u * w) + u,
        lambda u, v, w: torch.as_tensor(u * v) + torch.as_tensor(v, dtype=torch.float32),
        lambda u, v, w: u * torch.from_numpy((u * v).detach().numpy()),
        lambda u, v, w: u * torch.tensor(np.asarray(v.detach())) * torch.tensor(v.tolist()),
        lambda u, v, w: u * pickle.loads(pickle.dumps(v.detach())) * copy.deepcopy(v.detach()),
        lambda u, v, w: u * saved_and_loaded(v.detach()),
        lambda u, v, w: torch.stack([row * 2 for row in u]),
        lambda u, v, w: torch.add(u.detach(), 1, out=torch.empty(24, 6).double()) * v,
        lambda u, v, w: torch.ops.aten.mul(u, v),
        lambda u, v, w: u * torch.from_dlpack(torch.to_dlpack((v * w).detach())),
        lambda u, v, w: torch.vmap(torch.dot)(u, v),
        lambda u, v, w: u.view(u.shape[0], 2, 3).view(len(u), -1) * u.new_ones(6) * w.type_as(u),
    ],
)
def test_messages_behave_as_real_tensors(function):
    same(message_of(function))


def test_in_place_activations_stay_fused():
    assert same(message_of(in_place_and_still_lazy)).route == "fused"


def test_a_custom_function_and_in_place_edits_in_a_reducer():
    same(
        message_of(lambda u, v, w: u * w),
        reducer_of(lambda m, n: Cube.apply(m * n.data["h"][:, None]).sum(1)),
    )
    same(send, reducer_of(lambda m, _: m.relu_().sum(1)))


def test_an_input_that_is_computed_from_another_counts_once():
    g = graph()
    h = g.ndata["h"]
    g.ndata["twice"] = h * 2
    g.apply_edges(lambda edges: {"m": Cube.apply(edges.src["h"] + edges.src["twice"])})
    src = g.edges()[0]
    assert_same(g.edata["m"], Cube.apply(3 * h[src]), [h])


def test_printing(capsys):
    def reduce(nodes):
        print(nodes.mailbox["m"].shape, nodes.mailbox["m"].size(), nodes.mailbox["m"].detach())
        return total(nodes)

    same(
        lambda edges: (
            print(edges.src["h"].shape, edges.src["h"].detach(), list(edges.dst)) or send(edges)
        ),
        reduce,
    )
    text = capsys.readouterr().out
    assert text[: len(text) // 2] == text[len(text) // 2 :]


def test_kept_tensors_are_real_and_complete():
    g, kept = graph(), []

    def message(edges):
        kept.append(edges.src["h"] * edges.data["w"])
        return {"m": kept[0] + 1}

    with torch.no_grad():
        g.update_all(message, total)
    assert type(kept[0]) is torch.Tensor and not kept.pop().requires_grad
    g.update_all(message, lambda nodes: kept.append(nodes.mailbox["m"]) or total(nodes))
    assert all(type(x) is torch.Tensor for x in kept)
    assert sum(x.numel() for x in kept[1:]) == kept[0].numel()
    assert torch.equal(kept[0], g.ndata["h"][g.edges()[0]] * g.edata["w"])
    assert (torch.autograd.grad(g.ndata["out"].sum(), kept[0])[0] == 1).all()


def test_an_exception_points_at_the_users_line_and_leaves_tensors_to_debug():
    def message(edges):
        m = edges.src["h"] * 2
        return {"m": m + torch.ones(5)}

    g = graph()
    with pytest.raises(RuntimeError, match=r"\(6\) must match .* \(5\)") as caught:
        g.update_all(message, total)
    [(frame, line)] = [
        (f, n) for f, n in traceback.walk_tb(caught.tb) if f.f_code is message.__code__
    ]
    assert line == message.__code__.co_firstlineno + 2
    assert torch.equal(frame.f_locals["m"], 2 * g.ndata["h"][g.edges()[0]])
    assert torch._C._len_torch_function_stack() == 0


def test_results_are_the_callers_to_change():
    g = graph()
    before = g.ndata["h"].detach().clone()

    def reduce(nodes):
        mean = nodes.mailbox["m"].mean(1)
        return {"a": mean, "b": mean, "c": mean.sigmoid(), "d": nodes.data["h"], "e": mean * mean}

    g.add_edges(g.nodes(), g.nodes())
    g.update_all(send, reduce)
    assert record.last().route == "fused"
    sum(g.ndata[field].mul_(2).sum() for field in "abcde").backward()
    assert torch.equal(g.ndata["a"], g.ndata["b"]) and torch.equal(g.ndata["h"], before)


def test_nothing_waits_for_the_garbage_collector():
    gc.disable()
    try:
        for reduce in total, reducer_of(lambda m, _: m.prod(1) / m.shape[1]):
            g = graph()
            g.ndata["h"] = g.ndata["h"] * 1
            g.update_all(message_of(lambda u, v, w: F.gelu(torch.cat([u * v, w], 1))), reduce)
            alive = weakref.ref(g.ndata["h"])
            del g
            assert alive() is None
    finally:
        gc.enable()


# With the rest of torch


def test_autocast():
    g, linear = graph(torch.float32), torch.nn.Linear(12, 6)
    message = message_of(
        lambda u, v, w: linear(torch.cat([u, u], 1)).relu() * linear(torch.cat([u, v], 1))
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert same(message, g=g, also=[linear.weight], rtol=2**-5, atol=2**-4).buckets == 0


def test_inference_mode_and_second_derivatives():
    g = graph()
    message = message_of(lambda u, v, w: torch.sigmoid(u + v) * w)
    reduce = reducer_of(lambda m, _: (m.softmax(1) * m).sum(1) + m.amax(1) + m.var(1, False))

    def f(h, w):
        g.ndata["h"], g.edata["w"] = h, w
        g.update_all(message, reduce)
        return g.ndata.pop("out")

    inputs = g.ndata["h"], g.edata["w"]
    with torch.inference_mode():
        expected = f(*inputs)
    torch.testing.assert_close(f(*inputs), expected)
    assert gradgradcheck(f, inputs, fast_mode=True)
    assert_same(checkpoint(f, *inputs, use_reentrant=False), f(*inputs), inputs)
    torch.testing.assert_close(
        torch.func.grad(lambda h: f(h, inputs[1]).sum())(inputs[0]),
        torch.autograd.grad(f(*inputs).sum(), inputs[0])[0],
    )


@pytest.mark.parametrize(
    "dtype", [torch.int64, torch.int32, torch.uint8, torch.bool, torch.complex64]
)
@pytest.mark.parametrize(
    "reduce", [lambda m, _: m.sum(1), lambda m, _: (m != 0).sum(1) / 2, lambda m, _: m.real.amin(1)]
)
def test_other_dtypes(dtype, reduce):
    g, outs = awkward_graph(0), []
    g.ndata["h"] = (torch.randint(2**20, (7, 2)) * (2**40 + 1)).to(dtype)
    for lowering in "off", "on":
        with minidgl.config.using(lowering=lowering):
            g.update_all(lambda edges: {"m": edges.src["h"] + edges.dst["h"]}, reducer_of(reduce))
            outs.append(g.ndata["out"])
    torch.testing.assert_close(*outs, rtol=0, atol=1e13 if dtype.is_complex else 0)


def test_message_passing_inside_a_message_function():
    def inner(u, v, w):
        line = minidgl.graph((torch.arange(24), torch.arange(24).roll(1)))
        line.ndata["h"] = u * w
        line.update_all(send, total)
        return line.ndata["out"] * v

    same(message_of(inner))


def test_a_batch_has_the_fields_from_when_the_call_began():
    g = minidgl.graph(([0, 1], [1, 2]))
    g.ndata["h"] = torch.ones(3)

    def message(edges):
        g.ndata["h"] = g.ndata["h"] * 2
        return {"m": edges.src["h"] + edges.dst["h"]}

    g.update_all(message, fn.sum("m", "out"))
    assert g.ndata["out"].tolist() == [0, 2, 2]


def test_a_batch_that_is_kept_holds_what_was_read_from_it():
    g, kept = minidgl.graph(([0, 1], [1, 2])), []
    g.ndata["h"] = torch.ones(3, requires_grad=True)
    g.update_all(lambda edges: kept.append(edges) or {"m": edges.src["h"] * 3}, fn.sum("m", "out"))
    g.ndata["h"].data.mul_(2)
    assert kept[0].src["h"].tolist() == [1, 1]
    assert torch.autograd.grad(g.ndata["out"].sum(), kept[0].src["h"])[0].tolist() == [3, 3]


# What the tracer cannot see into


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        [x] = ctx.saved_tensors
        return grad * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


@pytest.fixture(params=["seen", "unseen"])
def functions(request, monkeypatch):
    """Newer torch applies a Function in C, so the function is then run again."""
    if request.param == "unseen":
        monkeypatch.setattr(private_compiler, "_unwrap", None)
    return request.param


def test_training_on_forces_through_a_function(functions):
    g, linear, found = graph(), torch.nn.Linear(6, 6).double(), []
    for lowering in "off", "on":
        with minidgl.config.using(lowering=lowering):
            g.update_all(message_of(lambda u, v, w: Swish.apply(linear(u - v).tanh())), total)
        energy = g.ndata["out"].sum()
        [force] = torch.autograd.grad(energy, g.ndata["h"], create_graph=True)
        found.append(torch.autograd.grad(force.square().sum() + energy, linear.weight))
    torch.testing.assert_close(*found)


def test_effects_happen_once_around_a_function(functions):
    g, bank, calls = graph(), torch.zeros(3, 2), []
    g.ndata["user_like"] = g.ndata["h"]

    def message(edges):
        y = edges.src["user_like"] * edges.dst["h"]
        calls.append(bank.add_(torch.rand(())))
        return {"m": Swish.apply(y), "y": y}

    torch.manual_seed(0)
    g.apply_edges(message)
    assert bank.eq(torch.rand((), generator=torch.Generator().manual_seed(0))).all()
    assert len(calls) == 1 or functions == "unseen" or torch.__version__ >= "2.16"
    assert_same(g.edata["m"], F.silu(g.edata["y"]), [g.edata["y"], g.ndata["h"]])


def test_a_gradient_by_a_field_includes_its_earlier_uses():
    def message(edges):
        pair, own = (edges.src["h"] * edges.dst["h"]).sum(), edges.src["h"]
        return {"m": torch.autograd.grad(pair + (own * own).sum(), own, create_graph=True)[0]}

    same(message)


@pytest.mark.parametrize("around", ["checkpoint", "save_on_cpu"])
@pytest.mark.parametrize(
    ("function", "reduce"),
    [
        (lambda u, v, w: checkpoint(F.silu, u * w, use_reentrant=False), lambda m, _: m.sum(1)),
        (lambda u, v, w: (x := u * w).sin() * (y := x.exp()).flip(0) * y, lambda m, _: m.sum(1)),
        (
            lambda u, v, w: w,
            lambda m, _: (top := m.topk(min(2, m.shape[1]), 1))[0].prod(1) * top[1].sum(1),
        ),
    ],
)
def test_hooks_on_saved_tensors(function, reduce, around):
    g = graph()

    def layer(lowering):
        with minidgl.config.using(lowering=lowering), g.local_scope():
            g.update_all(message_of(function), reducer_of(reduce))
            return g.ndata["out"]

    with torch.autograd.graph.save_on_cpu():
        out = (
            checkpoint(layer, "on", use_reentrant=False) if around == "checkpoint" else layer("on")
        )
    assert_same(out, layer("off"), [g.ndata["h"], g.edata["w"]])


def test_ctrl_c_at_any_call_leaves_no_mode_on():
    g = graph()
    run = partial(g.update_all, message_of(lambda u, v, w: F.relu(u - v)), total)
    run()
    expected = g.ndata["out"]
    for turn in itertools.count():
        calls = itertools.count()

        def interrupt(frame, event, _, turn=turn, calls=calls):
            if frame.f_code.co_name != "__del__" and next(calls) == turn:
                raise KeyboardInterrupt

        try:
            sys.settrace(interrupt)
            run()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert torch._C._len_torch_function_stack() == 0
    assert turn > 100 and torch.equal(g.ndata["out"], expected)


# Faults of the rewrites


@pytest.mark.parametrize(("nodes", "width"), [(100, 1), (16, 16), (100, 16)])
@pytest.mark.parametrize("extra", [1.0, torch.tensor(2.0), torch.ones(1), torch.ones(1, 1)])
def test_a_last_linear_plus_a_number(nodes, width, extra):
    g, linear = minidgl.rand_graph(nodes, 5 * nodes), torch.nn.Linear(16, width).double()
    g.ndata["h"] = torch.randn(nodes, 16, dtype=torch.float64, requires_grad=True)
    call = same(lambda edges: {"m": linear(edges.src["h"] * edges.dst["h"]) + extra}, g=g)
    assert call.buckets == 0


@pytest.mark.parametrize("heads", range(1, 9))
def test_a_stored_einsum_has_torchs_layout(heads):
    g, h, W = minidgl.rand_graph(5, 7), torch.randn(5, heads, 3), torch.randn(heads, 3, 3)
    g.ndata["h"] = h
    g.apply_edges(lambda edges: {"k": torch.einsum("ehi,hio->eho", edges.src["h"], W)})
    expected = torch.einsum("ehi,hio->eho", h[g.edges()[0]], W)
    torch.testing.assert_close(g.edata["k"], expected, check_stride=heads > 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_comparison_is_not_widened(dtype, backend):
    g = minidgl.graph(([0] * 20, [1] * 20))
    g.ndata["s"], g.ndata["h"] = torch.tensor([[0.1], [0.9]]), torch.ones(2, 8, dtype=dtype)
    W = torch.eye(8, dtype=dtype)
    g.update_all(lambda e: {"m": (e.src["h"] * (e.src["s"] + e.dst["s"] >= 1)) @ W}, total)
    assert g.ndata["out"][1].tolist() == [20] * 8


@pytest.mark.parametrize(
    "function",
    [
        *(torch.relu, torch.abs, F.leaky_relu, F.elu, lambda x: F.elu(x, 0.5)),
        lambda x: F.softplus(x, threshold=1),
        lambda x: x.clamp(min=0),
        lambda x: x.clamp_max(1),
        lambda x: x.clamp(-1, 1),
        lambda x: x.clamp(1, 1),
        lambda x: x.clamp(1, -1),
    ],
)
def test_the_slope_at_a_kink_is_torchs(function, backend):
    g = graph()
    for data, name in (g.ndata, "h"), (g.edata, "w"):
        data[name] = torch.randint_like(data[name], -1, 2).requires_grad_()
    same(message_of(lambda u, v, w: function(u + w)), g=g)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_bound_is_rounded_as_torch_rounds_it(dtype, backend):
    g = minidgl.graph(([0, 1], [1, 0]))
    g.ndata["h"] = torch.ones(2, 8, dtype=dtype, requires_grad=True)
    g.edata["w"] = torch.tensor([[0.3], [-0.7]], dtype=dtype, requires_grad=True)
    same(message_of(lambda u, v, w: (u * w).clamp(-0.7, 0.3)), g=g)


@pytest.mark.parametrize("reduce", [total, reducer_of(lambda m, _: m.prod(1)), None])
def test_batch_norm_is_put_off_and_updates_its_statistics_once_for_each_use(reduce):
    g, found = graph(), []
    for lowering in "off", "on":
        torch.manual_seed(0)
        norm, join = torch.nn.BatchNorm1d(6).double(), torch.nn.Linear(12, 6).double()

        def function(u, v, w, norm=norm, join=join):
            x = norm(join(torch.cat([u, v], 1))) * norm.running_mean.clone()
            return x - norm(w + u)

        with minidgl.config.using(lowering=lowering):
            message = message_of(function)
            g.update_all(message, reduce) if reduce else g.apply_edges(message)
        found.append([g.ndata["out"] if reduce else g.edata["m"], norm.state_dict()])
    torch.testing.assert_close(*found)
    assert "batch_norm" in str(record.last())


@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, _: torch.div(m.sum(1) * 9, m.shape[1], rounding_mode="floor"),
        lambda m, _: m.sum(1).div(other=m.shape[1]),
        lambda m, _: torch.add(m.sum(1), m.shape[1], alpha=2),
        lambda m, _: torch.sub(m.sum(1), m.amax(1), alpha=1 / math.sqrt(m.shape[1])),
    ],
)
def test_arithmetic_with_the_degree_keeps_its_keywords(reduce):
    assert same(send, reducer_of(reduce)).buckets == 0
