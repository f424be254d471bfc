"""One suite for gSpMM and gSDDMM, run on every back end."""

import itertools
import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import minidgl
import minidgl.function as fn
from minidgl import DGLError, ops
from tests import reference
from tests.device import DEVICE
from tests.reference import assert_same, awkward_graph, features, skewed_graph

pytestmark = pytest.mark.usefixtures("every_backend")

inf, nan = float("inf"), float("nan")
BUILTINS = [("copy", "u"), ("copy", "e")] + [
    (op, "".join(places)) for op in reference.BINARY for places in itertools.permutations("uve", 2)
]
REDUCERS = list(reference.REDUCE)


def message_of(g, op, places, operands):
    for i, (place, x) in enumerate(zip(places, operands)):
        {"u": g.srcdata, "v": g.dstdata, "e": g.edata}[place][f"x{i}"] = x
    if op == "copy":
        return getattr(fn, f"copy_{places}")("x0", "m")
    return getattr(fn, f"{places[0]}_{op}_{places[1]}")("x0", "x1", "m")


def check(g, op, places, shapes, reducers, wrap=lambda f: f, dtype=torch.float64):
    operands = [features(g, place, shape, dtype) for place, shape in zip(places, shapes)]
    message = wrap(message_of(g, op, places, operands))
    sent = reference.messages(g, op, places, operands)
    g.apply_edges(message)
    assert_same(g.edata["m"], sent, operands)
    for reduce in reducers:
        g.update_all(message, wrap(getattr(fn, reduce)("m", "out")))
        assert_same(g.dstdata["out"], reference.reduced(g, reduce, sent), operands)


@pytest.mark.parametrize(("op", "places"), BUILTINS)
def test_every_builtin(op, places):
    for g in awkward_graph(0), awkward_graph(1, 5, 9), awkward_graph(2, num_edges=0):
        check(g, op, places, [(3,), (3,)], REDUCERS)


@pytest.mark.parametrize(("op", "places"), BUILTINS)
def test_every_builtin_as_a_plain_function(op, places):
    with minidgl.config.using(lowering="off"):
        for g in awkward_graph(0), awkward_graph(1, 5, 9), awkward_graph(2, num_edges=0):
            check(g, op, places, [(3,), (3,)], REDUCERS, wrap=lambda f: lambda batch: f(batch))


@pytest.mark.parametrize(
    "shapes",
    [
        [(), ()],
        [(1,), ()],
        [(4, 3), (3,)],
        [(4, 3), (4, 1)],
        [(4, 3), ()],
        [(4, 1), (1, 3)],
        [(2, 1, 3), (4, 1)],
        [(129,), (1,)],  # from here on, a row is several overlapping tiles
        [(7, 20), (7, 1)],
        [(7, 20), (20,)],
        [(2, 150), (2, 1)],
        [(0,), (1,)],
    ],
    ids=str,
)
def test_broadcasting(shapes):
    check(awkward_graph(3), "mul", "ue", shapes, ["sum", "max"])


@pytest.mark.parametrize("shapes", [[(), ()], [(37,)] * 2, [(200,)] * 2, [(5, 24), (24,)]], ids=str)
def test_dot_widths(shapes):
    check(awkward_graph(4), "dot", "uv", shapes, ["sum"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_cases(seed):
    rng = random.Random(seed)
    op, places = rng.choice(BUILTINS)
    full = [rng.choice([2, 3, 5, 17, 70]) for _ in range(rng.randint(1, 2))]
    shapes = [[rng.choice([size, size, 1]) for size in full] for _ in places]
    if op == "dot":
        shapes[0][-1] = shapes[1][-1]
    g = awkward_graph(seed, rng.randint(3, 9), rng.choice([None, 4]), rng.choice([1, 9, 200]))
    check(g, op, places, shapes, [rng.choice(REDUCERS)])


@pytest.mark.parametrize("width", [1, 7, 16, 80, 300])
def test_threads_and_hubs_against_a_dense_matrix(width):
    g = skewed_graph(500, 40_000)
    x, w = torch.randn(500, width), torch.rand(40_000)
    dense = torch.zeros(500, 500).double().index_put_(g.edges()[::-1], w.double(), accumulate=True)
    torch.testing.assert_close(
        ops.u_mul_e_sum(g, x, w).double(), dense @ x.double(), rtol=0, atol=2e-4
    )
    scores = (x.double() @ x.double().T)[g.edges()].unsqueeze(1)
    torch.testing.assert_close(ops.u_dot_v(g, x, x).double(), scores, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("reduce", REDUCERS)
@pytest.mark.parametrize("op", ["add", "mul", "div"])
def test_derivatives_of_gspmm(op, reduce):
    g = awkward_graph(5, num_edges=8)
    inputs = features(g, "u", (3,)), features(g, "e", (3,))
    f = lambda x, w: ops.gspmm(g, op, reduce, x, w)  # noqa: E731
    assert gradcheck(f, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(f, inputs, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("op", list(reference.BINARY))
def test_derivatives_of_gsddmm(op):
    g = awkward_graph(5, num_edges=8)
    inputs = features(g, "u", (3,)), features(g, "v", (3,))
    f = lambda x, y: ops.gsddmm(g, op, x, y)  # noqa: E731
    assert gradcheck(f, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(f, inputs, fast_mode=True, check_fwd_over_rev=True)


def test_named_ops():
    g = awkward_graph(6)
    x = {place: features(g, place, (3,)) for place in "uve"}
    for op, places in BUILTINS:
        operands = [x[place] for place in places]
        name = f"copy_{places}" if op == "copy" else f"{places[0]}_{op}_{places[1]}"
        sent = reference.messages(g, op, places, operands)
        torch.testing.assert_close(getattr(ops, name)(g, *operands), sent)
        for reduce in REDUCERS if op == "copy" or (places == "ue" and op != "dot") else []:
            expected = reference.reduced(g, reduce, sent)
            torch.testing.assert_close(getattr(ops, f"{name}_{reduce}")(g, *operands), expected)


@pytest.mark.parametrize("value", [inf, -inf])
def test_max_keeps_infinities(value):
    g, x = minidgl.graph(([0], [1])), torch.tensor([value, 5.0])
    assert ops.copy_u_max(g, x).tolist() == ops.copy_u_min(g, x).tolist() == [0, value]


@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize("op", [ops.copy_u_max, ops.copy_u_min])
def test_nan_wins_and_takes_the_gradient(op, at):
    x = torch.tensor([1.0, 1.0, 0.0]).index_fill(0, torch.tensor(at), nan).requires_grad_()
    out = op(minidgl.graph(([0, 1], [2, 2])), x)
    assert out[2].isnan()
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [at == 0, at == 1, 0]


def test_empty_rows_of_max_are_zero_and_send_no_gradient():
    x = torch.ones(3, requires_grad=True)
    out = ops.copy_u_max(minidgl.graph(([1], [2])), x)
    assert out.tolist() == [0, 0, 1]
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("op", [ops.copy_u_max, ops.copy_u_min])
def test_lowest_edge_id_wins_a_tie(op):
    x = torch.ones(4, requires_grad=True)
    out = op(minidgl.graph(([2, 0, 1], [3, 3, 3])), x)
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [0, 0, 1, 0]


def star(count):
    return minidgl.graph((torch.arange(count), torch.zeros(count).long()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_accumulates_in_float32(dtype):
    x = torch.ones(1000, dtype=dtype, requires_grad=True)
    assert ops.copy_u_sum(star(1000), x)[0] == 1000
    assert torch.autograd.grad(ops.copy_v(star(1000), x).sum(), x)[0][0] == 1000


def test_mean_of_ones_is_exactly_one():
    assert ops.copy_u_mean(star(41), torch.ones(41))[0] == 1


def test_long_sums_keep_their_precision():
    x = torch.rand(300_000)
    exact = x.double().sum()
    assert abs(ops.copy_u_sum(star(300_000), x)[0] - exact) < 3e-7 * exact


def test_integer_sums_are_exact_and_means_are_floats():
    x = torch.tensor([2**60 + 1, 2, 4])
    assert ops.copy_u_sum(star(3), x)[0].item() == 2**60 + 7
    assert ops.copy_u_max(star(3), x)[0].item() == 2**60 + 1
    mean = ops.copy_u_mean(star(2), torch.tensor([1, 2]))
    assert (mean.dtype, mean[0].item()) == (torch.float32, 1.5)
    assert ops.copy_u_sum(star(3), torch.tensor([True, False, True]))[0].item() == 2


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (torch.float16, torch.float16),
        (torch.bfloat16, torch.bfloat16),
        (torch.bfloat16, torch.float16),
        (torch.float32, torch.float64),
        (torch.int32, torch.float16),
        (torch.uint8, torch.int32),
    ],
)
@pytest.mark.parametrize("reduce", ["sum", "min"])
@pytest.mark.parametrize("op", ["mul", "div"])
def test_dtypes_follow_torch(op, reduce, left, right):
    g = awkward_graph(7)
    x, w = torch.randint(1, 9, (7, 3)).to(left), torch.randint(1, 9, (20, 3)).to(right)
    dtype = reference.reduced(g, reduce, reference.messages(g, op, "ue", [x, w])).dtype
    exact = reference.reduced(g, reduce, reference.messages(g, op, "ue", [x.double(), w.double()]))
    torch.testing.assert_close(ops.gspmm(g, op, reduce, x, w), exact.to(dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_rounds_as_torch_does(dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    loops = minidgl.graph((torch.arange(2**16), torch.arange(2**16)))
    other = every[torch.randperm(2**16)]
    torch.testing.assert_close(
        ops.u_mul_v(loops, every, other), every * other, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T.contiguous().T,
        lambda x: torch.cat([x, x], 1)[:, 2:5],
        lambda x: x.repeat_interleave(2, 0)[::2],
        lambda x: x[:1].expand_as(x),
        lambda x: x[:, :1].expand_as(x),
        lambda x: x[0, 0].expand_as(x),
        pytest.param(
            lambda x: torch.complex(x, x).conj().imag,
            marks=pytest.mark.skipif(DEVICE == "sim", reason="the simulator has no lazy negation"),
        ),
    ],
)
def test_strided_inputs(view):
    g = awkward_graph(8)
    leaves = features(g, "u", (3,)), features(g, "e", (3,))
    operands = [view(x) for x in leaves]
    expected = reference.reduced(g, "sum", reference.messages(g, "mul", "ue", operands))
    assert_same(ops.u_mul_e_sum(g, *operands), expected, leaves)


def test_results_can_be_changed_in_place():
    g = awkward_graph(9)
    x, w = features(g, "u", (2, 3)), features(g, "e", (2, 3))
    before = w.detach().clone()
    for out in ops.copy_u_sum(g, x), ops.copy_u_max(g, x), ops.u_dot_e(g, x, w), ops.copy_e(g, w):
        out.relu_().sum().backward()
    assert torch.equal(w, before)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g, x, w: ops.gspmm(g, "mult", "sum", x, w), "op='mult'"),
        (lambda g, x, w: ops.gspmm(g, "mul", "avg", x, w), "reduce_op='avg'"),
        (lambda g, x, w: ops.gsddmm(g, "mul", x, x, "src"), "lhs_target='src'"),
        (lambda g, x, w: ops.u_mul_e_sum(g, x[:3], w), "7 source nodes"),
        (lambda g, x, w: ops.u_mul_e_sum(g, x, x), "20 edges"),
        (lambda g, x, w: ops.u_mul_e_sum(g, x, None), "rhs_data must be a tensor"),
        (lambda g, x, w: ops.u_mul_e_sum(g, x, w[:, :2]), "do not broadcast"),
        (lambda g, x, w: ops.u_dot_e(g, x, w[:, :1]), "last axes"),
        (lambda g, x, w: ops.copy_u_sum(g, x.to("meta")), "is on meta"),
        (lambda g, x, w: ops.copy_u_sum(g.cpu(), x.cpu().to_sparse()), "dense"),
        (lambda g, x, w: ops.copy_u_sum(g, x.cfloat()), "real"),
        (lambda g, x, w: ops.copy_u_sum(x, x), "minidgl graph"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(DGLError, match=words):
        call(awkward_graph(0), torch.ones(7, 3), torch.ones(20, 3))
