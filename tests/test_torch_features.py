"""Every op and core layer under the rest of torch."""

import copy
from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import minidgl
import minidgl.function as fn
from minidgl import kernels, nn, ops
from minidgl.compiler import costs
from tests.reference import assert_same, awkward_graph, skewed_graph


class Op(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, g, x):
        return self.op(g, x)


def with_update(g, x):
    with g.local_scope():
        g.ndata["x"] = x
        g.apply_edges(fn.u_dot_v("x", "x", "w"))
        g.update_all(
            fn.u_mul_e("x", "w", "m"), fn.mean("m", "y"), lambda n: {"z": n.data["y"].tanh()}
        )
        return g.ndata["z"]


def with_custom_functions(g, x):
    with g.local_scope():
        g.ndata["x"] = x
        g.update_all(
            lambda edges: {"m": torch.sigmoid(edges.src["x"] + edges.dst["x"]) * edges.src["x"]},
            lambda nodes: {"y": nodes.mailbox["m"].max(1)[0] + nodes.mailbox["m"].sum(1)},
        )
        return g.ndata["y"]


def weighted(layer):
    class Weighted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, g, x):
            return self.layer(g, x, edge_weight=ops.u_dot_v(g, x, x).flatten().sigmoid() + 1)

    return Weighted()


MODELS = {
    "sum": lambda: Op(lambda g, x: ops.copy_u_sum(g, x).sin()),
    "max": lambda: Op(lambda g, x: ops.u_mul_e_max(g, x, ops.u_add_v(g, x, x))),
    "softmax": lambda: Op(lambda g, x: ops.edge_softmax(g, ops.u_mul_v(g, x, x))),
    "update_all": lambda: Op(with_update),
    "custom": lambda: Op(with_custom_functions),
    "GraphConv": lambda: nn.GraphConv(4, 4, activation=torch.tanh),
    "SGConv": lambda: nn.SGConv(4, 4, k=2, cached=True),
    "SGConv, weighted": lambda: weighted(nn.SGConv(4, 4)),
    "SAGEConv": lambda: nn.SAGEConv(4, 4, "pool"),
    "SAGEConv, gcn": lambda: nn.SAGEConv(4, 4, "gcn"),
    "GATConv": lambda: nn.GATConv(4, 2, 2, residual=True),
}


@pytest.fixture(params=MODELS)
def case(request):
    """A model, a graph that nothing has used yet, and features."""
    g = minidgl.add_self_loop(awkward_graph(0, num_edges=10))
    return MODELS[request.param]().double(), g, torch.randn(7, 4).double().requires_grad_()


@pytest.mark.usefixtures("backend")
class TestOnEveryBackEnd:
    def test_func_grad_and_then_plain_training(self, case):
        model, g, x = case
        actual = func.grad(lambda x: model(g, x).square().sum())(x)
        torch.testing.assert_close(actual, torch.autograd.grad(model(g, x).square().sum(), x)[0])

    def test_func_vjp_and_jvp(self, case):
        model, g, x = case
        tangent, f = torch.randn_like(x), lambda x: model(g, x)
        out, pushed = func.jvp(f, (x,), (tangent,))
        torch.testing.assert_close(
            pushed, (f(x + 1e-6 * tangent) - f(x - 1e-6 * tangent)) / 2e-6, atol=1e-6, rtol=1e-6
        )
        cotangent = torch.randn_like(out)
        [pulled] = func.vjp(f, x)[1](cotangent)
        torch.testing.assert_close((pulled * tangent).sum(), (pushed * cotangent).sum())

    def test_vmap_of_grad(self, case):
        model, g, _ = case
        xs, f = (
            torch.randn(7, 3, 4).double(),
            func.grad_and_value(lambda x: model(g, x).square().sum()),
        )
        expected = [torch.stack(column) for column in zip(*map(f, xs.unbind(1)))]
        torch.testing.assert_close(list(func.vmap(f, 1)(xs)), expected)

    def test_inference_and_then_training(self, case):
        model, _, x = case
        with torch.inference_mode():
            g = minidgl.add_self_loop(awkward_graph(0))
            expected = model(g, x.detach())
        for _ in range(2):
            out = model(g, x)
            torch.testing.assert_close(out, expected)
            out.sum().backward()

    @pytest.mark.parametrize("reentrant", [False, True])
    def test_checkpointing(self, case, reentrant):
        model, g, x = case
        checkpoint(model, g, x, use_reentrant=reentrant).square().sum().backward()
        torch.testing.assert_close(x.grad, torch.autograd.grad(model(g, x).square().sum(), x)[0])

    @pytest.mark.slow
    def test_second_derivatives(self, case):
        model, g, x = case
        assert gradgradcheck(lambda x: model(g, x), [x], fast_mode=True)
        loss = lambda x: model(g, x).square().sum()  # noqa: E731
        torch.testing.assert_close(
            func.hessian(loss)(x), torch.autograd.functional.hessian(loss, x)
        )

    @pytest.mark.slow
    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    @pytest.mark.parametrize("autocast", [False, True])
    def test_half_precision(self, case, dtype, autocast):
        model, g, x = case
        x = (x.detach() / 2).to(dtype).double()
        expected = model(g, x)
        x = x.to(torch.float32 if autocast else dtype).requires_grad_()
        with torch.autocast("cpu", dtype, enabled=autocast):
            out = model.to(x.dtype)(g, x)
        assert autocast or out.dtype is dtype
        assert (out - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()
        out.sum().backward()
        assert x.grad.dtype is x.dtype and x.grad.isfinite().all()


def test_forward_mode_inside_other_transforms(case):
    model, g, x = case
    loss, x, tangent = lambda x: model(g, x).square().sum(), x.detach(), torch.randn_like(x)
    slope = lambda x: func.jvp(loss, (x,), (tangent,))[1]  # noqa: E731
    expected = torch.autograd.functional.hvp(loss, x, tangent)[1]
    torch.testing.assert_close(func.grad(slope)(x), expected)
    torch.testing.assert_close(func.jvp(slope, (x,), (tangent,))[1], (expected * tangent).sum())


def test_int32_ids(case):
    model, g, x = case
    assert_same(model(g.int(), x), model(g, x), [x])


def test_vmap_over_an_ensemble():
    g, x = minidgl.add_self_loop(awkward_graph(0)), torch.randn(7, 4)
    for name in "GraphConv", "SGConv", "SAGEConv", "GATConv":
        members = [MODELS[name]() for _ in range(3)]
        state = func.stack_module_state(members)
        out = func.vmap(lambda *s, m=members[0]: func.functional_call(m, s, (g, x)))(*state)
        torch.testing.assert_close(out, torch.stack([member(g, x) for member in members]))


def test_structure_can_be_made_inside_a_transform():
    def loss(x):
        g = minidgl.add_self_loop(minidgl.graph(([0, 1], [2, 2])))
        g.ndata["x"] = x
        g.pull([2], fn.copy_u("x", "m"), lambda nodes: {"y": nodes.mailbox["m"].prod(1)})
        return g.ndata["y"].sum()

    assert func.grad(loss)(torch.tensor([2.0, 3.0, 5.0])).tolist() == [15, 10, 6]


def test_checkpointing_replays_attention_dropout():
    g, x = minidgl.add_self_loop(awkward_graph(0)), torch.randn(7, 4, requires_grad=True)
    layer, outs = nn.GATConv(4, 2, 2, attn_drop=0.5), []
    for call in layer, lambda *args: checkpoint(layer, *args, use_reentrant=False):
        torch.manual_seed(1)
        outs.append(call(g, x))
    assert_same(*outs, [x])


@pytest.mark.parametrize("name", MODELS)
def test_results_repeat_bit_for_bit(name, backend):
    g, model = minidgl.add_self_loop(skewed_graph(3000, 60_000)), MODELS[name]()
    x, runs = torch.randn(3000, 4, requires_grad=True), []
    for _ in range(3):
        out = model(g, x)
        runs.append((out, *torch.autograd.grad(out.square().sum(), x)))
    torch.testing.assert_close(runs[1:], runs[:-1], rtol=0, atol=0)


@pytest.mark.slow
class TestCompile:
    @pytest.fixture(autouse=True)
    def fresh(self):
        torch.compiler.reset()

    @pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
    def test_one_graph(self, case, compiler):
        model, g, x = case
        whole = getattr(model, "op", None) is not with_custom_functions
        compiled = torch.compile(model, fullgraph=whole, backend=compiler)
        assert_same(compiled(g, x), model(g, x), [x, *model.parameters()])

    def test_segments(self):
        def model(lengths, x):
            return ops.segment_reduce(lengths, ops.segment_softmax(lengths, x) * x, "mean")

        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        x = torch.randn(6, 2, requires_grad=True)
        for lengths in torch.tensor([[2, 0, 4], [1, 3, 2]]):
            assert_same(compiled(lengths, x), model(lengths, x), [x], retain=False)

    def test_inductor(self):
        layers = torch.nn.ModuleList(MODELS[name]() for name in ("GraphConv", "SAGEConv", "max"))
        gat = nn.GATConv(4, 2, 2, attn_drop=1e-9)

        def model(g, x):
            x = layers[1](g, layers[0](g, x))
            return gat(g, x).sum() + layers[2](g, x)

        g, x = minidgl.add_self_loop(awkward_graph(0)), torch.randn(7, 4, requires_grad=True)
        assert_same(
            torch.compile(model, fullgraph=True)(g, x), model(g, x), [x], atol=1e-4, rtol=1e-4
        )

    @pytest.mark.parametrize("name", ["update_all", "GraphConv", "SGConv", "SAGEConv", "GATConv"])
    def test_new_graphs_do_not_recompile(self, name):
        from torch._dynamo.testing import CompileCounterWithBackend

        model, counter = MODELS[name]().double(), CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(
            copy.deepcopy(model), fullgraph=True, dynamic=True, backend=counter
        )
        for seed in range(100):
            g = minidgl.add_self_loop(awkward_graph(seed, 3 + seed, num_edges=3 * seed))
            x = torch.randn(3 + seed, 4).double().requires_grad_()
            assert_same(compiled(g, x), model(g, x), [x], retain=False)
        assert counter.frame_count <= 3

    def test_nodes_without_in_edges_are_still_noticed(self):
        compiled, x = torch.compile(nn.GraphConv(4, 4), backend="eager"), torch.ones(7, 4)
        compiled(minidgl.add_self_loop(awkward_graph(0)), x)
        with pytest.raises(minidgl.DGLError, match="0-in-degree"):
            compiled(awkward_graph(0, num_edges=27), x)

    def test_custom_functions_run_with_a_graph_break(self):
        def model(g, x):
            with g.local_scope():
                g.ndata["x"] = x.tanh()
                g.update_all(
                    lambda e: {"m": e.src["x"] * 2}, lambda n: {"y": n.mailbox["m"].prod(1)}
                )
                return g.ndata["y"] + 1

        g, x = awkward_graph(0), torch.randn(7, 4, requires_grad=True)
        assert_same(torch.compile(model, backend="aot_eager")(g, x), model(g, x), [x])
        assert list(g.ndata) == []


class Dense(torch.nn.Module):
    """A message with dense layers, which the fixture `everything_large` sends to tiles."""

    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 4), torch.nn.Linear(4, 4)

    def forward(self, g, x):
        def message(edges):
            pair = torch.cat([edges.src["x"], edges.dst["x"]], 1)
            return {"m": self.second(self.first(pair).tanh()).sigmoid()}

        with g.local_scope():
            g.ndata["x"] = x
            g.update_all(message, fn.sum("m", "y"))
            return g.ndata["y"]


class Typed(nn.RelGraphConv):
    def forward(self, g, x):
        return super().forward(g, x, torch.arange(g.num_edges()) % 3)


@pytest.fixture
def everything_large(monkeypatch):
    """Take the routes of large graphs, and compile every kernel."""
    monkeypatch.setattr(kernels, "should_compile", lambda edges: True)
    with costs.using(costs.Costs(large=1, tile=1, fewest=16)):
        yield


@pytest.mark.usefixtures("everything_large")
@pytest.mark.parametrize("make", [*MODELS.values(), Dense, lambda: Typed(4, 4, 3)])
class TestUnderTorchsOwnModes:
    @staticmethod
    def start(make):
        g = minidgl.add_self_loop(awkward_graph(0, num_edges=20))
        model, x = make(), torch.randn(7, 4, requires_grad=True)
        return model, g, x, [x, *model.parameters()]

    @pytest.mark.parametrize("policy", ["MUST_SAVE", "MUST_RECOMPUTE"])
    def test_selective_checkpointing(self, make, policy):
        def kept(_, op, *args, **kwargs):
            is_product = op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)
            return CheckpointPolicy[policy if is_product else "MUST_RECOMPUTE"]

        model, g, x, leaves = self.start(make)
        contexts = partial(create_selective_checkpoint_contexts, kept)
        for _ in range(2):
            out = checkpoint(model, g, x, use_reentrant=False, context_fn=contexts)
            actual = torch.autograd.grad(out.square().sum(), leaves)
        expected = torch.autograd.grad(model(g, x).square().sum(), leaves)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)

    def test_make_fx(self, make):
        model, g, x, _ = self.start(make)
        for _ in range(2):
            model(g, x)
        traced, other = make_fx(lambda x: model(g, x))(x), torch.randn(7, 4)
        torch.testing.assert_close(traced(other), model(g, other), atol=1e-4, rtol=1e-4)

    @pytest.mark.slow
    def test_compiled_autograd(self, make):
        model, g, x, leaves = self.start(make)
        for _ in range(2):
            expected = torch.autograd.grad(model(g, x).square().sum(), leaves)
        torch.compiler.reset()
        loss = model(g, x).square().sum()
        with torch._dynamo.config.patch(compiled_autograd=True):
            torch.compile(lambda: loss.backward(), backend="aot_eager")()
        torch.testing.assert_close([x.grad for x in leaves], list(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda g, *functions: g.send_and_recv(g.edges(), *functions),
        lambda g, *functions: g.pull(g.nodes()[1:], *functions),
        lambda g, *_: g.apply_nodes(lambda nodes: {"y": nodes.data["x"] * 2}, g.nodes()[1:]),
        lambda g, *_: g.apply_edges(fn.u_add_v("x", "x", "y"), g.edges(form="eid")[1:]),
    ],
)
def test_calls_on_selections_under_compile(call):
    def model(g, x):
        with g.local_scope():
            g.ndata["x"] = x.sin()
            call(g, fn.copy_u("x", "m"), fn.sum("m", "y"))
            return (g.ndata if "y" in g.ndata else g.edata)["y"].cos()

    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", dynamic=True)
    for nodes in 9, 12:
        g, x = minidgl.rand_graph(nodes, 3 * nodes), torch.randn(nodes, 4, requires_grad=True)
        assert_same(compiled(g, x), model(g, x), [x])
