"""Compiled code reads only memory that is there, whatever has been done to a tensor."""

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import DGLError, kernels, ops
from minidgl.core.formula import Plan
from minidgl.kernels import cpu, portable
from tests.reference import skewed_graph

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.fixture
def compiled():
    with minidgl.config.using(backend="numba"):
        yield


@pytest.mark.parametrize("lowering", ["on", "off"])
@pytest.mark.parametrize("message", [fn.copy_u("h", "m"), lambda e: {"m": e.src["h"] * 2}])
def test_a_field_that_lost_rows(message, lowering):
    g = skewed_graph(1000, 5000)
    g.ndata["h"] = h = torch.nn.Parameter(torch.ones(1000, 8))
    h.data = torch.ones(3, 8)
    with minidgl.config.using(lowering=lowering), pytest.raises(DGLError, match="1000"):
        g.update_all(message, fn.sum("m", "o"))


@pytest.mark.parametrize("shape", [(3, 8), (1000, 2), (1000, 8, 8)])
def test_an_operand_that_is_resized_before_backward(shape):
    g, h = skewed_graph(1000, 5000), torch.nn.Parameter(torch.ones(1000, 8))
    weights = torch.ones(5000, 8, requires_grad=True)
    out = ops.u_mul_e_sum(g, h, weights)
    h.data = torch.ones(shape)
    with pytest.raises((DGLError, IndexError, RuntimeError)):
        torch.autograd.grad(out.sum(), weights)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:, ::2]])
@pytest.mark.parametrize("size", [0, 64])
def test_a_tensor_whose_storage_was_released(view, size):
    topology, x = skewed_graph(1000, 5000).topology, view(torch.ones(1000, 8))
    plan = Plan(0, "u", "v", "sum", x.shape[1:], x.shape[1:], x.dtype)
    assert kernels.choose(plan, topology, [x]) is cpu.run
    x.untyped_storage().resize_(size)
    assert kernels.choose(plan, topology, [x]) is portable.run


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 removed it")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "call",
    [
        ops.copy_u_sum,
        ops.copy_u_max,
        ops.copy_u_mean,
        lambda g, x: ops.edge_softmax(g, ops.u_dot_v(g, x, x)),
        lambda g, x: ops.attention(g, x[:, :1], x[:, 1:2], x),
        minidgl.nn.GraphConv(4, 2, allow_zero_in_degree=True),
        minidgl.nn.SGConv(4, 2, k=2, cached=True, allow_zero_in_degree=True).requires_grad_(False),
    ],
)
def test_jit_trace_records_the_arithmetic(call):
    g, (x, y) = skewed_graph(100, 1000), torch.randn(2, 100, 4)
    if isinstance(call, torch.nn.Module):
        call.requires_grad_(False)
    traced = torch.jit.trace(lambda x: call(g, x), x, check_trace=False)
    torch.testing.assert_close(traced(y), call(g, y))
