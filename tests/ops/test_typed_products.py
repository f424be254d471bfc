"""Typed products, against a weight copied to each row."""

import pytest
import torch
from torch.autograd import gradgradcheck

import minidgl
from minidgl import DGLError, ops
from tests.reference import assert_same, awkward_graph, skewed_graph


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def copied(a, b, kinds):
    return (a.unsqueeze(-2) @ b[kinds]).squeeze(-2)


@pytest.mark.parametrize("heads", [(), (2,)])
@pytest.mark.parametrize("lengths", [[3, 0, 1, 4], [0, 0], [5]])
def test_segment_mm_and_gather_mm(heads, lengths):
    a, b = leaf(sum(lengths), *heads, 3), leaf(len(lengths), *heads, 3, 2)
    kinds = torch.repeat_interleave(torch.tensor(lengths))
    mixed = kinds[torch.randperm(len(kinds))]
    assert_same(ops.segment_mm(a, b, torch.tensor(lengths)), copied(a, b, kinds), [a, b])
    assert_same(ops.gather_mm(a, b, idx_b=mixed.int()), copied(a, b, mixed), [a, b])
    if len(a):
        assert gradgradcheck(lambda a, b: ops.gather_mm(a, b, idx_b=mixed), (a, b), fast_mode=True)


def test_they_are_dgls(dgl):
    a, b, kinds = torch.randn(9, 3), torch.randn(4, 3, 2), torch.randint(4, (9,))
    lengths = kinds.bincount(minlength=4)
    torch.testing.assert_close(ops.segment_mm(a, b, lengths), dgl.ops.segment_mm(a, b, lengths))
    torch.testing.assert_close(
        ops.gather_mm(a, b, idx_b=kinds), dgl.ops.gather_mm(a, b, idx_b=kinds)
    )


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("heads", [(), (2,)])
@pytest.mark.parametrize("count", [1, 4, 500])
def test_typed_spmm(reduce, heads, count, backend):
    for g in (
        awkward_graph(0),
        awkward_graph(1, 7, 4),
        skewed_graph(30, 900),
        awkward_graph(0, 3, 2, 0),
    ):
        (u, _), kinds = g.edges(), torch.randint(count, (g.num_edges(),))
        x, weight, w = (
            leaf(g.num_src_nodes(), *heads, 3),
            leaf(count, *heads, 3, 2),
            leaf(len(u), 1),
        )
        messages = copied(x[u], weight, kinds)
        for scale in None, w:
            scaled = messages if scale is None else messages * w.view(len(u), 1, *[1] * len(heads))
            expected = ops.gspmm(g, "copy_rhs", reduce, None, scaled)
            actual = ops.typed_spmm(g, x, weight, kinds, scale, reduce)
            assert_same(actual, expected, [x, weight, w])


def test_the_grouping_is_kept_while_the_kinds_are_equal():
    g, kinds = awkward_graph(0), torch.randint(3, (20,))
    with torch.inference_mode():
        pairs = ops.typed_pairs(g, kinds, 3)
    assert ops.typed_pairs(g, kinds.clone(), 3) is pairs
    x, weight = leaf(7, 3), leaf(3, 3, 2)
    assert gradgradcheck(lambda *a: ops.typed_spmm(g, *a, kinds), (x, weight), fast_mode=True)
    kinds.numpy()[:] = 1  # which torch does not notice
    assert_same(ops.typed_spmm(g, x, weight, kinds), ops.copy_u_sum(g, x) @ weight[1], [x, weight])


def test_with_the_rest_of_torch():
    g, kinds = awkward_graph(0), torch.randint(3, (20,))
    x, weight = torch.randn(7, 3, requires_grad=True), torch.randn(3, 3, 2, requires_grad=True)

    def f(x):
        return ops.typed_spmm(g, x, weight, kinds)

    slope = torch.func.grad(lambda x: f(x).sum())(x)
    torch.testing.assert_close(slope, torch.autograd.grad(f(x).sum(), x)[0])
    assert_same(torch.compile(f, backend="eager", fullgraph=True)(x), f(x), [x, weight])
    with torch.autocast("cpu", torch.bfloat16):
        half = f(x)
    assert half.dtype is torch.bfloat16
    assert_same(half.float(), f(x), [x, weight], rtol=0.05, atol=0.2)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda a, b, g: ops.segment_mm(a, b, [1, 1]), "add up to the 3 rows"),
        (lambda a, b, g: ops.segment_mm(a, b, [4, -1]), "seglen_a"),
        (lambda a, b, g: ops.segment_mm(a, b.mT, [1, 2]), r"\(3, 4\) and \(2, 5, 4\)"),
        (lambda a, b, g: ops.gather_mm(a, b, idx_b=[0, 2, 1]), "idx_b holds 2"),
        (lambda a, b, g: ops.gather_mm(a, b, idx_b=[0]), "3 types"),
        (lambda a, b, g: ops.typed_spmm(g, a, b, [0, -1]), "kinds holds -1"),
        (lambda a, b, g: ops.typed_spmm(g, a, b, [0, 0.5]), "ids are integers"),
        (lambda a, b, g: ops.typed_spmm(g, a, b, [0, 1], torch.ones(2, 2, 1)), "wider"),
        (lambda a, b, g: ops.typed_spmm(g, a, b, [0, 1], reduce_op="max"), "reduce_op"),
    ],
)
def test_bad_input(call, said):
    with pytest.raises(DGLError, match=said):
        call(torch.ones(3, 4), torch.ones(2, 4, 5), minidgl.graph(([0, 1], [2, 2])))
