"""Random message and reduce functions give the same results lowered as on the generic path."""

import math
import random
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minidgl
import minidgl.function as fn
from minidgl.compiler import costs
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
    "({} * 1).mul_(2)", "linear({})", "mlp({})", "{}.sin()", "torch.cos({})", "{}.erf()",
    "F.gelu({}, approximate='tanh')", "({}.abs() + 1).pow(1.5)", "({}.abs() + 1).pow(0.7)",
    "torch.atan({})", "torch.special.i0e({})", "F.pad({}[..., 1:], (0, 1))",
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
# The same, for a message alone: tables, and a matrix for each edge.
ON_EDGES = [
    "torch.bmm({}.unsqueeze(1), W[kind]).squeeze(1)", "torch.einsum('ei,eio->eo', {}, W[kind])",
    "(W.index_select(0, kind) @ {}[..., None])[..., 0]", "({}[:, :, None] * W[kind]).sum(1)",
    "torch.bmm(W[edges.src['kind']].transpose(1, 2), {}.unsqueeze(2)).squeeze(-1)",
    "({} * embed(kind))", "({} + linear(embed(kind)))", "({} - embed(edges.dst['kind']))",
    "torch.bmm(matrix({}).view(-1, 6, 6), {}.unsqueeze(-1)).squeeze(-1)",
    "torch.einsum('eio,ei->eo', matrix({}).reshape(-1, 6, 6), {})",
    "(linear({}) * edges.data['w'][:, :1])", "(linear({}) / 2 - {})",
    "join(torch.hstack([{}, {}]))",
    "({} * W[:, 0, :1][(kind + edges.src['kind']) % 3])", "normalise({})",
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
    "({}.sum(1) / math.sqrt(m.shape[1]))", "({}.mean(1) * (np.log(m.size(1) + 1) / gain[0]))",
    "(F.dropout({}[..., :1].softmax(1), 0.3) * {}).sum(1)",
    "(m.shape[1] * 0.5 - {}).amax(1)", "{}.reshape(m.shape[0], -1, 2, 3).sum(1).reshape(-1, 6)",
]  # fmt: skip
UNFUSABLE = [
    "{}.prod(1)", "{}[:, 0]", "{}.cumsum(1).mean(1)", "({}.sum(1) * len(nodes))",
    "({}.sum(1) if m.shape[1] > 2 else {}.mean(1))", "({}.sum(1) - {}.sum((0, 1)))",
    "({}.sum(1) * nodes.data['h'].mean(0))",
]  # fmt: skip
MISTAKES = ["({} + torch.ones(5))", "{}.sum(7)", "linear({}[..., :3])", "{}.view(7, 7, 7)"]


def expression(rng, leaf, depth, groups=(UNARY, BINARY)):
    if depth == 0 or rng.random() < 0.2:
        return leaf()
    template = rng.choice(MISTAKES if rng.random() < 0.01 else rng.choice(groups))
    parts = [expression(rng, leaf, depth - 1, groups) for _ in range(2)]
    return "(" + template.format(*parts) + ")"


def program(rng):
    fields = ["edges.src['h']", "edges.dst['h']", "edges.src['g']", "edges.data['w']"]

    def on_edges(*more):
        return expression(rng, lambda: rng.choice([*fields, *more]), 2, (UNARY, BINARY, ON_EDGES))

    def reduction():
        if rng.random() < 0.15:
            return "nodes.data['h']"
        return rng.choice(UNFUSABLE if rng.random() < 0.12 else REDUCTIONS).format(
            *(expression(rng, lambda: rng.choice("mmn"), rng.choice([0, 1])) for _ in range(2))
        )

    write = rng.choice(["", "", "", "", "edges.data['w'] = ", "edges.data['z'] = "])
    return f"""
def message(edges):
    kind = edges.data['kind']
    {write}n = {on_edges()}
    return {{'m': {on_edges("n", "n")}, 'n': n}}

def reduce(nodes):
    m, n = nodes.mailbox['m'], nodes.mailbox['n']
    return {{'out': {expression(rng, reduction, rng.choice([0, 1]))}}}
"""


def network(dtype):
    linear = torch.nn.Linear
    modules = {
        "linear": linear(WIDTH, WIDTH),
        "join": linear(2 * WIDTH, WIDTH),
        "mlp": torch.nn.Sequential(linear(WIDTH, 5), torch.nn.ReLU(), linear(5, WIDTH)),
        "matrix": linear(WIDTH, WIDTH**2),
        "embed": torch.nn.Embedding(3, WIDTH, padding_idx=1),
        "normalise": torch.nn.BatchNorm1d(WIDTH).eval(),
    }
    return torch.nn.ModuleDict(modules).to(dtype)


def outcome(source, seed, lowering, dtype):
    """The results and gradients, or the error; and the record of the call."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    g = awkward_graph(
        seed, rng.randint(3, 9), rng.choice([None, None, 5]), rng.choice([1, 4, 25, 25])
    )
    modules = network(dtype)
    rows = [g.num_src_nodes(), g.num_src_nodes(), g.num_dst_nodes(), g.num_edges(), WIDTH]
    *fields, weight = [torch.randn(n, WIDTH).to(dtype) for n in rows]
    for _ in range(rng.choice([0, 0, 1, 3])):
        x = rng.choice(fields)
        x[rng.randrange(len(x)), rng.randrange(WIDTH)] = rng.choice([np.inf, -np.inf, np.nan, 0.0])
    gain, table = torch.randn(WIDTH).to(dtype), torch.randn(3, WIDTH, WIDTH).to(dtype) / 2
    inputs = [x.requires_grad_() for x in (*fields, weight, gain, table, *modules.parameters())]
    g.dstdata["h"], g.srcdata["h"], g.srcdata["g"], g.edata["w"] = fields[2], *fields[:2], fields[3]
    for data, count in zip((g.srcdata, g.dstdata, g.edata), rows[1:]):
        data["kind"] = torch.randint(3, (count,))
    names = {"torch": torch, "F": F, "np": np, "math": math, **modules}
    exec(source, names := names | {"weight": weight, "gain": gain, "W": table})
    reduce = rng.choice([None, None, fn.sum("m", "out"), fn.mean("m", "out"), fn.max("m", "out")])
    with minidgl.config.using(lowering=lowering), warnings.catch_warnings(action="ignore"):
        try:
            if seed % 5 == 0:
                g.apply_edges(names["message"])
            else:
                g.update_all(names["message"], reduce or names["reduce"])
        except Exception as error:
            return f"{type(error).__name__}: {error}", None
    out, call = g.edata["m"] if seed % 5 == 0 else g.dstdata["out"], minidgl.record.last()
    stored = [g.edata[name] for name in sorted(g.edata)]
    found = [out.detach().clone(), *(x.detach().clone() for x in stored)]
    if not out.requires_grad:
        return found, call
    if seed % 3 == 0:  # the generic path keeps only what it gathered
        for x in fields[:3]:
            x.data += 1
    ties = seed % 5 and (
        getattr(reduce, "name", "") == "max" or "max(1" in source or "min(" in source
    )
    if not ties:  # which of two parallel edges wins is a matter of rounding
        inputs += [x for x in stored if x.requires_grad]
    twice = seed % 7 == 0 and all(x.isfinite().all() for x in fields) and "std" not in source
    upstream = torch.randn(out.shape).to(dtype)
    grads = torch.autograd.grad(out, inputs, upstream, create_graph=twice, materialize_grads=True)
    if twice and "norm(" not in source and "normalize" not in source:
        size = grads[0].square().sum() + 0 * gain.sum()
        found += torch.autograd.grad(size, inputs, materialize_grads=True)
    return [*found, *grads], call


def in_tiles(seed):
    """Half of the programs run in tiles of a few edges."""
    small = costs.Costs(large=1, tile=1, fewest=2 + seed % 6, run=2)
    return costs.using(small if seed % 4 < 2 else costs.Costs())


def compare(seed):
    """Whether the case was lowered; raises if that changed anything."""
    source = program(random.Random(seed))
    expected, _ = outcome(source, seed, "off", torch.float64)
    with in_tiles(seed), minidgl.config.using(backend="numba" if seed % 9 == 4 else "torch"):
        actual, call = outcome(source, seed, "on", torch.float64)
    if isinstance(expected, str) or isinstance(actual, str):
        assert actual == expected, f"seed {seed}: {source}"
        return False
    assert "rule failed" not in str(call) and "it raised" not in str(call), f"{source}{call}"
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
    assert sum(map(compare, range(400))) >= 200


@pytest.mark.slow
def test_many_more_random_functions():
    assert sum(map(compare, range(400, 3400))) >= 1500


def test_rounding_is_no_worse_than_on_the_generic_path():
    """Against float64, over many programs; in any one, either path may be the lucky one."""
    errors = []
    for seed in range(200):
        source = program(random.Random(seed))
        ways = [("off", torch.float64), ("off", torch.float32), ("on", torch.float32)]
        with in_tiles(seed):
            runs = [outcome(source, seed, *way)[0] for way in ways]
        if not isinstance(runs[0], str) and "dropout" not in source:
            exact, generic, lowered = (run[0] for run in runs)
            assert lowered.dtype is generic.dtype
            assert torch.equal(lowered.isfinite(), generic.isfinite()), source
            error = [(x - exact).nan_to_num(0, 0, 0).abs().max() for x in (generic, lowered)]
            one_rounding = 2**-24 * exact.nan_to_num(0, 0, 0).abs().max()
            errors.append((error[1] <= 4 * max(error[0], one_rounding), seed))
    assert [seed for good, seed in errors if not good] == []
