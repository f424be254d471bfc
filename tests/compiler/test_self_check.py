"""A schedule is checked before it is trusted: break any part, and the result stays right."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl import kernels, record
from minidgl.compiler import build, costs, ir, passes, self_check, tape, tiles
from minidgl.compiler.passes import formulas
from minidgl.compiler.rules import RULES, spelling_of
from minidgl.kernels import cpu, portable
from minidgl.ops import ranks, recurrence
from tests.compiler.test_dense import KIND, LEARNT, NET, SMALL_TILES, W, mlp
from tests.compiler.test_same_result import graph, message_of, reducer_of, same, send, total
from tests.reference import assert_same

GRU = torch.nn.GRU(6, 3, batch_first=True).double()
# For each pass, a program that it changes.
PROGRAMS = {
    "split joins": (lambda u, v, w: NET.join(torch.cat([u, v, w], 1)).relu(), total),
    "to the nodes": (lambda u, v, w: NET.linear(u).tanh() * w, total),
    "typed products": (lambda u, v, w: torch.bmm(u[:, None], W[KIND])[:, 0].relu(), total),
    "products past sums": (lambda u, v, w: NET.linear(u * v), total),
    "to the winners": (lambda u, v, w: u * w, reducer_of(lambda m, _: m[:, 0])),
    "tile": (mlp, total),
    "fuse": (lambda u, v, w: (u - v).sigmoid() * w, total),
    "protect": (lambda u, v, w: u * v, total),
}


@pytest.fixture(autouse=True)
def fresh_cache():
    def forget():
        for clear in tape.forget, spelling_of.cache_clear, formulas.formula_of.cache_clear:
            clear()

    forget()
    yield
    forget()


def is_caught(message, reduce, monkeypatch, damage, g=None):
    """With `damage` done, the call warns once, and gives the generic path's result all the same."""
    g = g or graph()
    inputs = [g.ndata["h"], g.edata["w"], *LEARNT]
    with minidgl.config.using(lowering="off", backend="reference"):
        g.update_all(message, reduce)
        expected = g.ndata.pop("out")
        upstream = torch.randn_like(expected)
        grads = torch.autograd.grad(expected, inputs, upstream, materialize_grads=True)
    monkeypatch.setattr(*damage) if not isinstance(damage[0], dict) else monkeypatch.setitem(
        *damage
    )
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(2):
            g.update_all(message, reduce)
            torch.testing.assert_close(out := g.ndata.pop("out"), expected)
            found = torch.autograd.grad(out, inputs, upstream, materialize_grads=True)
            torch.testing.assert_close(found, grads)
            assert "failed the check" in record.last().stops[-1].reason
    return ["failed its own check" in str(warning.message) for warning in said] == [True]


def test_every_pass_has_a_program():
    assert list(PROGRAMS) == list(passes.PASSES)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_pass_can_be_turned_off_and_run_alone(name):
    function, reduce = PROGRAMS[name]
    others, base = tuple(set(PROGRAMS) - {name}), SMALL_TILES if name == "tile" else costs.Costs()
    finals = []
    for skip in (name,), (), tuple(PROGRAMS), others:
        with costs.using(base._replace(skip=skip)):
            [listing] = same(message_of(function), reduce, also=LEARNT).schedules
        assert listing.verdict == "checked"
        finals.append(listing.final)
    assert finals[0] != finals[1]
    assert finals[2] == tuple(listing.source)


def wrong_values(x):
    return build.elementwise(torch.mul, x, 1.001)


def wrong_gradients(x):
    half = build.elementwise(torch.mul, x, 0.5)
    return build.elementwise(torch.add, half, build.detach(half))


def wrong_shape(x):
    return x.replace(shape=(*x.shape, 2))


@pytest.mark.parametrize("fault", [wrong_values, wrong_gradients, wrong_shape, lambda x: 1 / 0])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_broken_pass_is_caught(name, fault, monkeypatch):
    right, (function, reduce) = passes.PASSES[name], PROGRAMS[name]

    def broken(outputs, target):
        """Spoils the first float that the pass makes."""
        before, after = set(ir.ordered(outputs)), right(outputs, target)
        new = [x for x in ir.ordered(after) if x not in before and x.place in "uvek" and x.grad]
        return ir.rewrite(after, lambda op: fault(op) if op is new[0] else None)

    with costs.using(SMALL_TILES if name == "tile" else costs.Costs()):
        assert is_caught(message_of(function), reduce, monkeypatch, (passes.PASSES, name, broken))


@pytest.mark.parametrize("to", ["v", "u", "e"])  # the sum; a source's gradient; an edge's
@pytest.mark.parametrize(("backend", "module"), [("numba", cpu), ("torch", portable)])
@pytest.mark.parametrize("reduce", [total, fn.max("m", "out")])
def test_a_broken_kernel_is_caught(backend, module, to, reduce, monkeypatch):
    def broken(plan, *rest, right=module.run):
        out, *winners = right(plan, *rest)
        return [out.roll(1, 0) if plan.to == to else out, *winners]

    with minidgl.config.using(backend=backend):
        message = message_of(lambda u, v, w: u * w)
        assert is_caught(message, reduce, monkeypatch, (module, "run", broken))


def shifted(right):
    return lambda *args, **kwargs: right(*args, **kwargs).roll(1, -1)


@pytest.mark.parametrize(
    ("function", "reduce", "module", "name"),
    [
        (lambda u, v, w: w, lambda m, _: m.median(1)[0], ranks, "ranked"),
        (lambda u, v, w: w, lambda m, _: m[:, -1], ranks, "pick"),
        (lambda u, v, w: w, lambda m, _: GRU(m)[1][0], recurrence, "_unsorted"),
        (mlp, lambda m, _: m.sum(1), tiles, "_across"),
    ],
)
def test_a_broken_operator_is_caught(function, reduce, module, name, monkeypatch):
    damage = module, name, shifted(getattr(module, name))
    with costs.using(SMALL_TILES):
        assert is_caught(message_of(function), reducer_of(reduce), monkeypatch, damage)


def test_a_wrong_formula_is_caught(monkeypatch):
    damage = formulas.FORMULAS, "sigmoid", formulas.FORMULAS["tanh"]
    assert is_caught(message_of(lambda u, v, w: (u + w).sigmoid()), total, monkeypatch, damage)


def test_a_mistranslation_is_caught(monkeypatch):
    damage = RULES, torch.Tensor.mean, ("sum", RULES[torch.Tensor.sum][1])
    assert is_caught(send, reducer_of(lambda m, _: m.mean(1)), monkeypatch, damage)


def test_the_probe_runs_the_kernels_of_the_real_call(monkeypatch):
    g, used = minidgl.rand_graph(50, 1000), []
    g.ndata["h"] = torch.randn(50, 8)
    monkeypatch.setattr(cpu, "run", lambda *x, run=cpu.run: used.append(x[1].num_edges) or run(*x))
    g.update_all(lambda edges: {"m": edges.src["h"] * edges.dst["h"]}, total)
    assert used[0] < kernels.TINY and used[-1] == 1000


def test_the_check_leaves_no_trace():
    g, seen = graph(), []
    state = torch.get_rng_state()
    with (
        NET.linear.register_forward_hook(lambda *_: seen.append("forward")),
        NET.linear.weight.register_hook(lambda _: seen.append("backward")),
    ):
        g.update_all(message_of(lambda u, v, w: NET.linear(u * w)), total)
    assert record.last().schedules[0].verdict == "checked" and seen == ["forward"]
    assert torch.equal(torch.get_rng_state(), state) and g.ndata["h"].grad is None


def test_the_first_use_may_be_in_a_checkpoint_or_inference_mode():
    g = graph()

    def f(h):
        with g.local_scope():
            g.ndata["h"] = h
            g.update_all(message_of(mlp), total)
            assert record.last().schedules[0].verdict == "checked"
            return g.ndata["out"]

    h = g.ndata["h"]
    assert_same(checkpoint(f, h, use_reentrant=False), f(h), [h])
    with torch.inference_mode():
        found = f(h * 1)
    torch.testing.assert_close(found, f(h))


def test_new_graphs_and_new_numbers_need_no_new_check(monkeypatch):
    checks, table = [], torch.nn.Embedding(1000, 8)
    monkeypatch.setattr(
        self_check, "first_use", lambda *x, f=self_check.first_use: checks.append(0) or f(*x)
    )
    for step in range(20):
        g = minidgl.rand_graph(40 + step, 300 + 7 * step)
        g.ndata["h"] = h = torch.randn(40 + step, 8, requires_grad=True)

        def message(edges, h=h, step=step):
            x = edges.src["h"].view(len(edges), 2, 4).flatten(1) / len(edges) + h[edges.edges()[1]]
            return {"m": F.leaky_relu(x, 0.01 * step) * table(edges.edges()[2]) * 0.9**step}

        g.update_all(message, fn.sum("m", "out"))
    assert len(checks) <= 2  # its table of nodes is short at first


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(costs, "PROGRAMS", 40)
    g = graph()
    for shift in range(30):
        same(message_of(lambda u, v, w, shift=shift: (u * v).roll(shift, 1)), g=g)
        assert len(ir.interned) < 500


def test_one_program_in_one_mode_after_another():
    g, linear = graph(torch.float32), torch.nn.Linear(6, 6)
    message = message_of(lambda u, v, w: linear(u * w) + (v > 0) / 2)
    modes = [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
    for mode in [*modes, *modes[::-1]]:
        for default in torch.float32, torch.float64:
            outs = []
            torch.set_default_dtype(default)
            try:
                for lowering in "off", "on":
                    with mode(), minidgl.config.using(lowering=lowering):
                        g.update_all(message, total)
                    outs.append(g.ndata.pop("out"))
            finally:
                torch.set_default_dtype(torch.float32)
            assert outs[0].requires_grad == outs[1].requires_grad
            torch.testing.assert_close(*outs, rtol=1e-5, atol=1e-5)


def test_the_verifier_refuses_what_cannot_be():
    u, e = (ir.make("input", (), (i, False), at, (4,), torch.float32) for i, at in enumerate("ue"))
    product = build.elementwise(torch.mul, u, e)
    ir.verify([build.reduce("sum", product)])
    for op in product.replace(args=[u, e]), product.replace(shape=(5,)), build.reduce("sum", u):
        with pytest.raises(ValueError, match="cannot make"):
            ir.verify([op])


def test_a_schedule_can_be_read():
    g = graph()
    g.update_all(message_of(lambda u, v, w: F.relu(NET.linear(u) + w)), total)
    [listing] = record.last().schedules
    assert [line.split("  #")[0].strip() for line in listing.before.splitlines()] == [
        "t1 = relu(linear(h[u], W4, W5) + w[e])",
        "out = sum(t1)",
    ]
    assert [line.split("  #")[0].strip() for line in listing.after.splitlines()] == [
        "t1 = linear(h, W4, W5)",
        "out = sum(relu(t1[u] + w[e]))",
    ]
    assert "per source" in listing.after and "per edge" not in listing.after
    assert listing.after.splitlines()[1] in str(record.last())
