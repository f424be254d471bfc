"""`ops.linear` on its compiled kernel, on any processor and at any size."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl import ops
from minidgl.kernels.cpu import products


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    found, product = [], products.product
    monkeypatch.setattr(ops.dense, "LEAST", 1)
    monkeypatch.setattr(products, "product", lambda *x: found.append(1) or product(*x))
    with minidgl.config.using(backend="numba"):
        yield found


def factors(rows, depth, width):
    return [torch.randn(x, requires_grad=True) for x in [(rows, depth), (width, depth), width]]


def results(linear, inputs, upstream):
    out = linear(*inputs)
    return [out, *torch.autograd.grad(out, inputs, upstream.to(out.dtype))]


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (5, 3, 7),
        (49, 129, 64),
        (1100, 3, 65),
        (9001, 17, 1),
        (7, 3000, 20),
        (97, 33, 150),
    ],
)
def test_values_and_gradients_round_no_worse_than_torchs(shape, calls):
    inputs, upstream = factors(*shape), torch.randn(shape[0], shape[2])
    ours, theirs = (results(f, inputs, upstream) for f in (ops.linear, F.linear))
    exact = results(F.linear, [x.double() for x in inputs], upstream)
    assert len(calls) == 3 and ours[0].is_contiguous()
    for a, b, c in zip(ours, theirs, exact):
        assert a.shape == c.shape and (a - c).norm() <= 4 * max((b - c).norm(), 2**-24 * c.norm())


@pytest.mark.parametrize(
    "strided",
    [
        lambda x: x.T.contiguous().T,
        lambda x: x.repeat(2, 2)[::2, ::2],
        lambda x: x[:1, :1].expand_as(x),
    ],
)
def test_any_strides(strided, calls):
    x, weight, bias = factors(60, 9, 20)
    inputs, upstream = (
        [strided(x), strided(weight), bias.repeat(2)[::2]],
        strided(torch.randn(60, 20)),
    )
    assert_close(
        *(results(f, inputs, upstream) for f in (ops.linear, F.linear)), atol=1e-4, rtol=1e-5
    )
    assert len(calls) == 3


def test_nan_and_infinity_stay_in_their_rows_and_columns():
    x, weight, bias = (x.detach() for x in factors(50, 5, 19))
    x[49, 0], x[3, 4], weight[18, 2] = torch.nan, torch.inf, -torch.inf
    assert_close(ops.linear(x, weight, bias), F.linear(x, weight, bias), equal_nan=True)


def test_second_derivatives_and_batched_gradients():
    inputs, many = factors(30, 4, 5), torch.randn(3, 30, 5)

    def found(linear):
        out = linear(*inputs).relu_()
        slopes = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(x.square().mean() for x in slopes), inputs, None, True)
        return second, torch.autograd.grad(out, inputs, many, is_grads_batched=True)

    assert_close(found(ops.linear), found(F.linear), atol=1e-3, rtol=1e-4)


def test_threads_change_no_bit():
    inputs, upstream, before = factors(9000, 20, 20), torch.randn(9000, 20), torch.get_num_threads()
    found = []
    for count in 1, 3:
        torch.set_num_threads(count)
        found.append(results(ops.linear, inputs, upstream)[:3])
    torch.set_num_threads(before)
    assert_close(*found, atol=0, rtol=0)


@pytest.mark.parametrize("linear", [F.linear, ops.linear])
def test_a_checkpoint_inside_a_message_function(linear):
    g, (h, weight, bias) = minidgl.rand_graph(20, 90), factors(20, 6, 6)

    def message(edges):
        def part(x):
            return linear(x, weight, bias).tanh()

        return {"m": checkpoint(part, edges.src["h"], use_reentrant=False)}

    g.ndata["h"], (src, dst) = h, g.edges()
    g.update_all(message, fn.sum("m", "out"))
    expected = torch.zeros(20, 6).index_add(0, dst, F.linear(h[src], weight, bias).tanh())
    assert_close(*(torch.autograd.grad(x.sum(), [h, weight]) for x in (g.ndata["out"], expected)))


def test_a_weight_that_was_changed_before_the_backward_pass_is_noticed():
    x, weight, _ = factors(30, 4, 5)
    out = ops.linear(x, weight)
    with torch.no_grad():
        weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_the_layers_of_a_custom_message_run_on_it(calls):
    g, h = minidgl.rand_graph(20, 90), torch.randn(20, 6, requires_grad=True)
    first, second, third = (torch.nn.Linear(n, 8) for n in (12, 8, 8))

    def message(edges):
        pair = torch.cat([edges.src["h"], edges.dst["h"]], 1)
        return {"m": third(second(first(pair).tanh()).tanh())}

    def found(lowering):
        g.ndata["h"] = h
        with minidgl.config.using(lowering=lowering):
            g.update_all(message, fn.sum("m", "out"))
        out = g.ndata["out"]
        return out, torch.autograd.grad(out.square().sum(), [h, first.weight, third.weight])

    generic = found("off")
    assert not calls
    assert_close(found("on"), generic, atol=1e-3, rtol=1e-4)
    assert len(calls) >= 9  # three layers, forward and backward


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
@pytest.mark.parametrize(("depth", "width"), [(20, 7), (3, 17)])
def test_under_compile_with_any_number_of_rows(compiler, depth, width, calls):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *x: ops.linear(*x).tanh(), backend=compiler, dynamic=True, fullgraph=True
    )
    for rows in 50, 1500:
        inputs, upstream = factors(rows, depth, width), torch.randn(rows, width)
        with torch._dynamo.config.patch(error_on_recompile=True):
            actual = results(compiled, inputs, upstream)
        expected = results(lambda *x: F.linear(*x).tanh(), inputs, upstream)
        assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    assert len(calls) == 6


def test_a_backward_pass_carries_tangents_and_gives_torchs_strides():
    inputs, (upstream, tangent) = factors(40, 3, 20), torch.randn(2, 40, 20)

    def found(linear):
        out = linear(*inputs)
        plain = torch.autograd.grad(out, inputs, upstream, retain_graph=True)
        with forward_ad.dual_level():
            grads = torch.autograd.grad(out, inputs, forward_ad.make_dual(upstream, tangent))
            return [x.stride() for x in plain], [forward_ad.unpack_dual(x)[1] for x in grads]

    assert_close(found(ops.linear), found(F.linear))


def test_function_modes_and_global_hooks_see_a_layers_products():
    class Doubled(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            out = func(*args, **kwargs or {})
            return out * 2 if func is F.linear else out

    def doubled(module, _, out):
        return out * 2 if type(module) is torch.nn.Linear else out

    g, x, layer = minidgl.rand_graph(20, 90), torch.randn(20, 6), minidgl.nn.SAGEConv(6, 6, "mean")
    expected = layer(g, x) * 2
    with Doubled():
        assert_close(layer(g, x), expected)
    with torch.nn.modules.module.register_module_forward_hook(doubled):
        assert_close(layer(g, x), expected)
