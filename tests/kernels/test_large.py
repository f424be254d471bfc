"""What only large graphs reach: the special loops, and the promise about memory."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import minidgl
from minidgl import ops
from minidgl.core.autograd import run
from minidgl.core.formula import OPERATORS, Plan
from tests.reference import assert_same, features, skewed_graph


def on_both(call):
    results = []
    for backend in "numba", "torch":
        with minidgl.config.using(backend=backend):
            results.append(call())
    return results


def with_gradients(op, *inputs):
    def call():
        out = op(*inputs)
        upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out.dtype)
        return out, *torch.autograd.grad(out, inputs, upstream)

    return call


@pytest.fixture(scope="module")
def dense():
    """With a hub, and with nodes that have no edges."""
    return minidgl.graph(skewed_graph(900, 120_000).edges(), num_nodes=1000)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32])
def test_narrow_edge_rows(dense, reduce, dtype):
    x, w = ((8 * features(dense, place, (3,))).detach().to(dtype) for place in "ue")
    if dtype.is_floating_point:
        w[:3, 0] = torch.tensor([float("nan"), float("inf"), -float("inf")])
    results = on_both(lambda: ops.gspmm(dense, "mul", reduce, x, w))
    torch.testing.assert_close(*results, equal_nan=True)


@pytest.mark.parametrize("op", [ops.copy_e_sum, ops.copy_e_mean, ops.edge_softmax, ops.copy_e_max])
def test_bits_do_not_depend_on_the_threads(dense, op):
    call, results = with_gradients(lambda w: op(dense, w), features(dense, "e", (2,))), []
    before = torch.get_num_threads()
    for count in 1, 3:
        torch.set_num_threads(count)
        results.append(call())
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (2, 1)])
@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_softmax(dense, shape, norm_by):
    call = with_gradients(
        lambda x: ops.edge_softmax(dense, x, norm_by=norm_by), features(dense, "e", shape)
    )
    torch.testing.assert_close(*on_both(call))


@pytest.mark.parametrize("width", [1, 40])
def test_gradient_of_max_with_ties(dense, width):
    x = torch.randint(50, (1000, width)).float().requires_grad_()
    results = on_both(with_gradients(lambda x: ops.copy_u_max(dense, x), x))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "sigmoid", "tanh", "sqrt", "abs", "neg"]
)
def test_functions_match_torchs_to_the_last_bits(name, dtype):
    sizes = torch.logspace(-30, 3, 5000, dtype=dtype)
    special = torch.tensor(
        [0, 1, 1e-42, 1e-310, 1e38, float("inf"), float("nan"), 88.7, 88.8, 709.7, 709.8],
        dtype=dtype,
    )
    x = torch.cat([sizes, special, -sizes, -special])
    topology = minidgl.graph((torch.arange(len(x)),) * 2).topology
    with minidgl.config.using(backend="numba"):
        actual = run(Plan((name, 0), "e", "e", "sum", (), (), dtype), topology, [x])
    info, expected = torch.finfo(dtype), OPERATORS[name].forward(x)
    torch.testing.assert_close(actual, expected, rtol=3 * info.eps, atol=info.tiny, equal_nan=True)


def test_scale_rows():
    x, factors, bias = (torch.randn(shape).double().requires_grad_() for shape in [(5, 3), 5, 3])
    assert_same(ops.scale_rows(x, factors, bias), x * factors[:, None] + bias, [x, factors, bias])


class Allocations(TorchDispatchMode):
    """The sizes, in numbers, of the storages that torch makes."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        out = op(*args, **(kwargs or {}))
        if not op.is_view and not op._schema.is_mutable:
            tensors = [x for x in (out if isinstance(out, tuple) else [out]) if torch.is_tensor(x)]
            self.sizes += [x.untyped_storage().nbytes() // x.element_size() for x in tensors]
        return out


def edge_sized(g, width, call):
    with Allocations() as seen:
        call()
    return sum(size >= g.num_edges() * width // 2 for size in seen.sizes)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "dot"])
def test_only_the_gradient_that_was_asked_for_is_edges_by_width(dense, op, reduce):
    x, w = (features(dense, place, (32,), torch.float32) for place in "ue")
    assert (
        edge_sized(dense, 32, with_gradients(lambda *xs: ops.gspmm(dense, op, reduce, *xs), x, w))
        == 1
    )


def test_common_ops_put_nothing_wide_on_edges(dense, backend):
    x, w = features(dense, "u", (64,), torch.float32), features(dense, "e", (), torch.float32)
    for op, *inputs in [
        (ops.copy_u_sum, x),
        (ops.copy_u_mean, x),
        (ops.u_mul_e_sum, x, w),
        (ops.u_mul_e_mean, x, w),
        (ops.u_dot_v, x, x),
    ]:
        assert (
            edge_sized(dense, 64, with_gradients(lambda *xs, op=op: op(dense, *xs), *inputs)) == 0
        )


def test_attention_stores_no_messages(dense):
    inputs = [features(dense, "u", (4, width), torch.float32) for width in (1, 1, 8)]
    assert (
        edge_sized(dense, 32, with_gradients(lambda *xs: ops.attention(dense, *xs), *inputs)) == 0
    )


@pytest.mark.parametrize("width", [1, 3, 17, 33, 47])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int8])
def test_kernels_write_nothing_past_their_result(dtype, width, monkeypatch):
    from minidgl.kernels import cpu

    g, margins = skewed_graph(5, 12), []

    def with_margin(shape, dtype):
        buffer = torch.full((shape[0] + 64, *shape[1:]), 7, dtype=dtype)
        margins.append(buffer[shape[0] :])
        return buffer[: shape[0]]

    monkeypatch.setattr(cpu, "empty", with_margin)
    with minidgl.config.using(backend="numba"):
        for op in ops.copy_u_sum, ops.copy_u_max, ops.copy_u:
            op(g, torch.ones(5, width, dtype=dtype))
    assert len(margins) >= 3 and all((margin == 7).all() for margin in margins)
