"""Random message and reduce functions give the same results lowered as on the generic path."""

import random
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minidgl
from tests.reference import awkward_graph

WIDTH = 6
# `{}` is a tensor whose last axis is WIDTH, and so is the result. The last entries have no rule.
# With the default `eps`, a zero vector would multiply rounding errors by 1e8 or more.
UNARY = [
    "-{}", "{}.abs()", "torch.tanh({})", "{}.sigmoid()", "F.relu({})", "F.leaky_relu({}, 0.2)",
    "({} / 4).exp()", "{} ** 2", "({}.abs() + 1).sqrt()", "({}.abs() + 1).log()", "F.silu({})",
    "F.elu({})", "F.softplus({})", "F.gelu({})", "{}.clamp(-1, 1)", "(2 - {})", "({} * 0.5)",
    "(3 / ({}.square() + 1))", "linear({})", "mlp({})", "({} @ weight)", "({} * gain)",
    "F.layer_norm({}, (6,))", "{}.softmax(-1)", "F.normalize({}, dim=-1, eps=0.01)",
    "{}.float().to(gain.dtype)", "{}.detach()",
    "{}.unflatten(-1, (2, 3)).transpose(-1, -2).flatten(-2)", "F.relu({} + 1, inplace=True)",
    "torch.cat({}.chunk(2, -1)[::-1], -1)", "{}.unsqueeze(-1).squeeze(-1)",
    "({} > 0).to(gain.dtype)", "{}.flip(-1)", "{}.roll(1, -1)", "F.dropout({}, 0.5)",
    "({} * 1).mul_(2)",
]  # fmt: skip
BINARY = [
    "({0} * (torch.cat([{0}, {1}], -1) * gain.repeat(2)).sum(-1, keepdim=True))",
    "({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / ({}.abs() + 1))",
    "torch.add({}, {}, alpha=2)", "torch.maximum({}, {})", "join(torch.cat([{}, {}], -1))",
    "({} * {}.sum(-1, keepdim=True))", "({} * {}[..., :1])", "({} + {}.mean(-1)[..., None])",
    "({} * {}.norm(dim=-1, keepdim=True))", "torch.where({0} > 0, {0}, {1})",
    "torch.cat([{}[..., :2], {}[..., 2:]], dim=-1)", "{}.masked_fill({} < 0, 2.0)",
    "({0} * F.cosine_similarity({0}, {1}, dim=-1, eps=0.01).unsqueeze(-1))",
    "torch.stack([{}, {}], -1).amax(-1)", "({} * {}[..., :1].expand_as(gain.expand(1, 6)))",
]  # fmt: skip
# From a mailbox `{}`, and perhaps a second, to a row for each node.
REDUCTIONS = [
    "{}.sum(1)", "torch.sum({}, dim=-2)", "{}.mean(1)", "{}.max(1)[0]", "torch.min({}, 1).values",
    "{}.amax(1)", "{}.amin(dim=1)",
    "{}.logsumexp(1)", "(torch.bmm({0}, nodes.data['h'].unsqueeze(2)) * {1}).sum(1)",
 "{}.var(1, unbiased=False)", "{}.std(1)",
    "{}.sum(1, keepdim=True).squeeze(1)", "({}.sum(1) / m.shape[1])", "({}.softmax(1) * {}).sum(1)",
    "(F.softmax({}[..., :1], dim=1) * {}).sum(1)", "({}.mean(1) * np.log(m.size(1) + 1))",
    "({0} - {0}.mean(1, keepdim=True)).abs().sum(1)", "({} * nodes.data['h'].unsqueeze(1)).sum(1)",
    "torch.bmm({}[..., :1].transpose(1, 2), {}).squeeze(1)",
    "torch.einsum('nd,ndf->nf', {}[..., 0], {})", "({} / (m.size(1) + 1)).sum(1)",
    "(m.shape[1] * 0.5 - {}).amax(1)", "{}.reshape(m.shape[0], -1, 2, 3).sum(1).reshape(-1, 6)",
]  # fmt: skip
UNFUSABLE = [
    "{}.prod(1)", "{}[:, 0]", "{}.cumsum(1).mean(1)", "({}.sum(1) * len(nodes))",
    "({}.sum(1) if m.shape[1] > 2 else {}.mean(1))", "({}.sum(1) - {}.sum((0, 1)))",
    "({}.sum(1) * nodes.data['h'].mean(0))",
]  # fmt: skip
MISTAKES = ["({} + torch.ones(5))", "{}.sum(7)", "linear({}[..., :3])", "{}.view(7, 7, 7)"]


def expression(rng, leaf, depth):
    if depth == 0 or rng.random() < 0.2:
        return leaf()
    template = rng.choice(MISTAKES if rng.random() < 0.01 else rng.choice([UNARY, BINARY]))
    return "(" + template.format(*(expression(rng, leaf, depth - 1) for _ in range(2))) + ")"


def program(rng):
    def on_edges():
        return expression(
            rng,
            lambda: rng.choice(
                ["edges.src['h']", "edges.dst['h']", "edges.src['g']", "edges.data['w']"]
            ),
            2,
        )

    def reduction():
        if rng.random() < 0.15:
            return "nodes.data['h']"
        return rng.choice(UNFUSABLE if rng.random() < 0.12 else REDUCTIONS).format(
            *(expression(rng, lambda: rng.choice("mmn"), rng.choice([0, 1])) for _ in range(2))
        )

    return f"""
def message(edges):
    return {{'m': {on_edges()}, 'n': {on_edges()}}}

def reduce(nodes):
    m, n = nodes.mailbox['m'], nodes.mailbox['n']
    return {{'out': {expression(rng, reduction, rng.choice([0, 1]))}}}
"""


def outcome(source, seed, lowering, dtype):
    """The results and gradients, or the error; and the record of the call."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    g = awkward_graph(
        seed, rng.randint(3, 9), rng.choice([None, None, 5]), rng.choice([1, 4, 25, 25])
    )
    modules = torch.nn.ModuleDict(
        {
            "linear": torch.nn.Linear(WIDTH, WIDTH),
            "join": torch.nn.Linear(2 * WIDTH, WIDTH),
            "mlp": torch.nn.Sequential(
                torch.nn.Linear(WIDTH, 4), torch.nn.ReLU(), torch.nn.Linear(4, WIDTH)
            ),
        }
    ).to(dtype)
    rows = [g.num_src_nodes(), g.num_src_nodes(), g.num_dst_nodes(), g.num_edges(), WIDTH]
    *fields, weight = [torch.randn(n, WIDTH).to(dtype) for n in rows]
    for _ in range(rng.choice([0, 0, 1, 3])):
        x = rng.choice(fields)
        x[rng.randrange(len(x)), rng.randrange(WIDTH)] = rng.choice([np.inf, -np.inf, np.nan, 0.0])
    gain = torch.randn(WIDTH).to(dtype)
    inputs = [x.requires_grad_() for x in (*fields, weight, gain, *modules.parameters())]
    g.dstdata["h"], g.srcdata["h"], g.srcdata["g"], g.edata["w"] = fields[2], *fields[:2], fields[3]
    names = {"torch": torch, "F": F, "np": np, "weight": weight, "gain": gain, **modules}
    exec(source, names)
    with minidgl.config.using(lowering=lowering), warnings.catch_warnings(action="ignore"):
        try:
            if seed % 5 == 0:
                g.apply_edges(names["message"])
            else:
                g.update_all(names["message"], names["reduce"])
        except Exception as error:
            return f"{type(error).__name__}: {error}", None
    out, call = g.edata["m"] if seed % 5 == 0 else g.dstdata["out"], minidgl.record.last()
    if not out.requires_grad:
        return [out], call
    upstream = torch.randn(out.shape).to(dtype)
    return [out, *torch.autograd.grad(out, inputs, upstream, materialize_grads=True)], call


def compare(seed):
    """Whether the case was lowered; raises if that changed anything."""
    source = program(random.Random(seed))
    expected, _ = outcome(source, seed, "off", torch.float64)
    actual, call = outcome(source, seed, "on", torch.float64)
    if isinstance(expected, str) or isinstance(actual, str):
        assert actual == expected, f"seed {seed}: {source}"
        return False
    assert "rule failed" not in str(call), source
    rounds = 1e-5 if ".float()" in source else 1e-9
    torch.testing.assert_close(
        actual,
        expected,
        rtol=rounds,
        atol=rounds,
        equal_nan=True,
        msg=lambda m: f"seed {seed}: {source}{m}",
    )
    return bool(call.kernels) and not call.buckets


def test_random_functions():
    assert sum(map(compare, range(600))) >= 300


@pytest.mark.slow
def test_many_more_random_functions():
    assert sum(map(compare, range(600, 4600))) >= 2000


@pytest.mark.slow
def test_random_functions_on_the_compiled_kernels():
    with minidgl.config.using(backend="numba"):
        assert sum(map(compare, range(60))) >= 30


def test_rounding_is_no_worse_than_on_the_generic_path():
    """Against float64, over many programs; in any one, either path may be the lucky one."""
    errors = []
    for seed in range(200):
        source = program(random.Random(seed))
        runs = [
            outcome(source, seed, *how)[0]
            for how in [("off", torch.float64), ("off", torch.float32), ("on", torch.float32)]
        ]
        if not isinstance(runs[0], str) and "dropout" not in source:
            exact, generic, lowered = (run[0] for run in runs)
            assert lowered.dtype is generic.dtype
            assert torch.equal(lowered.isfinite(), generic.isfinite()), source
            error = [(x - exact).nan_to_num(0, 0, 0).abs().max() for x in (generic, lowered)]
            one_rounding = 2**-24 * exact.nan_to_num(0, 0, 0).abs().max()
            errors.append((error[1] <= 4 * max(error[0], one_rounding), seed))
    assert [seed for good, seed in errors if not good] == []
