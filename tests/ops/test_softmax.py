import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import minidgl
from minidgl import DGLError, ops
from tests import reference
from tests.reference import assert_same, awkward_graph, features

pytestmark = pytest.mark.usefixtures("every_backend")


@pytest.mark.parametrize("shape", [(), (3, 1)])
@pytest.mark.parametrize(("norm_by", "end"), [("dst", 1), ("src", 0)])
def test_edge_softmax(shape, norm_by, end):
    g = awkward_graph(0, 5, 9)
    scores = features(g, "e", shape)
    actual = ops.edge_softmax(g, scores, norm_by=norm_by)
    assert_same(actual, reference.softmax(g, scores, end), [scores])


def test_edge_softmax_of_some_edges():
    g = minidgl.graph(([0, 1, 2, 0], [3, 3, 3, 1]))
    assert ops.edge_softmax(g, torch.zeros(3), eids=[3, 0, 2]).tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_extreme_scores(dtype):
    inf, nan = float("inf"), float("nan")
    pairs = [[1e30, 1e30], [-1e30, 0], [-inf, 3], [-inf, -inf], [inf, 0], [nan, 0], [0, -95]]
    scores = torch.tensor(pairs, dtype=dtype)
    g = minidgl.graph((torch.zeros(14).long(), torch.arange(14) // 2))
    actual = ops.edge_softmax(g, scores.flatten()).view(7, 2)
    torch.testing.assert_close(actual, scores.softmax(1), equal_nan=True)


def test_second_derivative_of_edge_softmax():
    scores = torch.tensor([0.0, 1.0], requires_grad=True)
    first = ops.edge_softmax(minidgl.graph(([0, 1], [2, 2])), scores)[0]
    [slope] = torch.autograd.grad(first, scores, create_graph=True)
    [curve] = torch.autograd.grad(slope[0], scores)
    assert curve.tolist() == pytest.approx([0.0909, -0.0909], abs=1e-4)


def test_derivatives_of_edge_softmax():
    g = awkward_graph(1, num_edges=8)
    inputs, f = [features(g, "e", (3, 1))], lambda x: ops.edge_softmax(g, x)
    assert gradcheck(f, inputs, check_forward_ad=True)
    assert gradgradcheck(f, inputs, fast_mode=True, check_fwd_over_rev=True)


def test_misspelt_option():
    with pytest.raises(DGLError, match="norm_by='dest'"):
        ops.edge_softmax(awkward_graph(0), torch.zeros(20), norm_by="dest")


def attention_inputs(g, heads=2, width=3):
    return [
        features(g, "u", (heads, 1)),
        features(g, "v", (heads, 1)),
        features(g, "u", (heads, width)),
    ]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("num_edges", [20, 0])
def test_attention(weighted, num_edges):
    g = awkward_graph(2, 5, 9, num_edges)
    inputs = attention_inputs(g) + [features(g, "e", ())] * weighted
    alpha = reference.softmax(g, F.leaky_relu(reference.messages(g, "add", "uv", inputs[:2]), 0.3))
    alpha = alpha * inputs[3][:, None, None] if weighted else alpha
    expected = reference.reduced(g, "sum", alpha * inputs[2][g.edges()[0]])
    actual = ops.attention(g, *inputs[:3], 0.3, edge_weight=inputs[3] if weighted else None)
    assert_same(actual, expected, inputs)


@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_derivatives_of_attention(dropout):
    g = awkward_graph(3, num_edges=12)

    def f(*inputs):
        torch.manual_seed(1)
        return ops.attention(g, *inputs, dropout=dropout)

    assert gradcheck(f, attention_inputs(g), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(f, attention_inputs(g), fast_mode=True)


def test_attention_dropout_drops_each_weight_alone_and_rescales():
    loops = minidgl.graph((torch.arange(20_000), torch.arange(20_000)))
    scores, ones = torch.randn(20_000, 2, 1).double(), torch.ones(20_000, 2, 3).double()
    out = ops.attention(loops, scores, scores, ones, dropout=0.75)
    assert out.unique().tolist() == [0, 4]
    kept = out[..., 0] > 0
    assert kept.float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert kept.all(1).float().mean().item() == pytest.approx(0.25**2, abs=0.01)
    assert not ops.attention(loops, scores, scores, ones, dropout=1).any()
    with pytest.raises(DGLError, match="dropout"):
        ops.attention(loops, scores, scores, ones, dropout=1.5)


@pytest.mark.parametrize("reducer", list(reference.REDUCE))
def test_segment_reduce(reducer):
    x = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)
    pieces = [reference.REDUCE[reducer](p) if len(p) else 0 * x[0] for p in x.split([2, 0, 4])]
    assert_same(ops.segment_reduce(torch.tensor([2, 0, 4]), x, reducer), torch.stack(pieces), [x])


def test_segment_softmax():
    assert ops.segment_softmax(torch.tensor([1, 2]), torch.zeros(3)).tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("lengths", [[1, 1], [4, -1], [2**62] * 4 + [3]])
def test_segments_must_cover_the_rows(lengths):
    with pytest.raises(DGLError, match="seglen"):
        ops.segment_reduce(torch.tensor(lengths), torch.ones(3))
