"""Random programs on rows of several axes: every spelling that has a rule, and awkward sizes.

`test_random_functions` nests calls on rows of one width. Here rows are (heads, width), with 1 to 8
heads, sizes that equal one another or the graph's, and operands of every lower rank.
"""

# ruff: noqa: E501
import random
import re
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl.compiler import costs, tape
from minidgl.compiler.rules import RULES
from tests.reference import awkward_graph

# `{x}` and `{y}` end in the axes (H, W), and so does the result. `{o}` is any operand, `{p}` is
# positive, and `{b}` is a mask.
ELEMENTWISE = """
    {x} + {o} | {o} + {x} | {x} - {o} | {o} - {x} | {x} * {o} | {o} * {x} | {x} / {p} | {o} / {p}
    {p} ** 2 | {p} ** -2 | {p} ** -1.5 | {p} ** 0.3 | 1.5 ** {x}.tanh() | -{x} | abs({x}) | {x} ** 3
    torch.add({x}, {o}) | {x}.sub({y}, alpha=0.5) | torch.subtract({x}, {o}) | torch.rsub({x}, {y})
    {x}.mul({o}) | torch.multiply({x}, {y}) | {x}.div({p}) | {x}.divide({p}) | {x}.true_divide({p})
    {p}.pow(0.5) | {x}.neg() | {x}.negative() | {x}.absolute() | {x}.tanh().exp() | {x}.sin().expm1()
    {x}.cos().exp2() | {p}.log() | {p}.log1p() | {p}.log2() | {p}.log10() | {p}.sqrt() | {p}.rsqrt()
    {x}.square() | {p}.reciprocal() | {x}.sign() * {y} | {x}.tanh().tan() | {x}.atan() | {x}.erf()
    torch.atan2({x}, {p}) | {x}.tanh().sinh() | {x}.tanh().cosh() | u.floor() + {x} | v.ceil() * {x}
    u.round() - {x} | {x}.sigmoid() | F.logsigmoid({x}) | {x}.relu() | F.relu6({x}) | F.elu({x}, 0.7)
    F.leaky_relu({x}, 0.3) | F.selu({x}) | F.celu({x}) | F.gelu({x}) | F.silu({x}) | F.mish({x})
    F.softplus({x}) | F.softplus({x}, 0.5, 14.0) | F.softplus({x}, 0.7) | F.softsign({x})
    F.hardtanh({x}) | F.hardsigmoid({x}) | F.hardswish({x}) | {x}.clamp(-0.7, 0.9) | {x}.clip(max=0.6)
    {x}.clamp_min(0.1) | {x}.clamp_max(0.3) | {x}.clamp(min=gain) | torch.maximum({x}, gain)
    torch.minimum({x}, gain) | torch.max({x}, gain) | torch.lerp({x}, {y}, 0.3) | {x}.nan_to_num()
    torch.addcmul({x}, {y}, gain) | torch.where({b}, {x}, {o}) | {x}.where({b}, {y}) | {x} * {b}
    {x}.masked_fill({b}, 0.5) | {x} * {b}.to({y}) | {x} + {b}.long() | {x} * {b}.int().type_as({y})
    {x} + torch.zeros_like({y}) | {x} * torch.ones_like({y}) | {x} - torch.full_like({y}, 0.5)
    {x}.clone() | {x}.contiguous() | {x}.detach() | {x}.double().cpu() | {x}.type(torch.float64)
    {x} + {y}.new_zeros(W) | {x} * {y}.new_ones(H, 1) | ({x} + 1).relu_() | ({x} * 1).add_({y})
    F.elu({x} * 1, inplace=True) | F.elu_({x} * 1, 1.0, 2.0) | F.dropout({x}, 0.3)
    {x} + u.detach().float().half().bfloat16().double() | {x} * u.bool()
"""
MASKS = """
    u < v | u <= 0.2 | u > gain | u >= v | (u > 0) == (v > 0) | (u > 0) != (w > 0) | u.lt(0.1)
    torch.le(w, v) | w.gt(0) | u.ge(w) | u.sign().eq(1) | u.sign().ne(1) | ~(u > 0) | u.isfinite()
    (u > 0) & (v > 0) | (u > 0).__or__(v > 0) | u.isnan() | v.isinf() | (u > 0).logical_not()
    torch.logical_and(u > 0, w > 0) | torch.logical_or(u > 0, w > 0) | (u > 0).any(-1, True)
    (w > -1).all(-2, keepdim=True)
"""
FEATURES = """
    {x} * {y}.sum(-1, keepdim=True) | {x} + {y}.mean(-2, True) | {x} * {y}.sum((-1, -2), True)
    {x} - {y}.max(-1, keepdim=True)[0] | {x} * {y}.min(-2, True).values | {x} + {y}.amax(-1, True)
    {x} - u.amin(-2, True) | {x} * {y}.var(-1, False, True) | {x} + u.std(-1, False, True)
    {x} * {y}.tanh().prod(-1, True) | {x} - {y}.logsumexp(-1, True) | {x}.softmax(-1) | {x}.flip(-1)
    {x}.log_softmax(-2) | F.softmin({x}, -1) | {x} * {p}.norm(dim=-1, keepdim=True) | {x}.cumsum(-1)
    {x} * torch.linalg.vector_norm({p}, 1, -2, True) | F.normalize({p}, dim=-1) | {x}.roll(1, -2)
    F.glu(torch.cat([{x}, {y}], -1)) | {x}.tanh().cumprod(-1) | {x} * u.argmax(-1, True)
    {x} + w.argmin(-1, keepdim=True) | u.sort(-1)[0] * {x} | {x} * w.argsort(-1)
    {x} + u.topk(1, -1).values | {x} * w.median(-1, True)[0] | {x} - u.kthvalue(1, -1, True)[0]
    {x}[..., :1].repeat_interleave(W, -1) | {x} * F.cosine_similarity({p}, {y}, -1)[..., None]
    F.layer_norm({x} + u, (W,), gain, eps=0.1) | F.rms_norm({x}, (H, W), eps=0.1) | F.prelu({x}, one)
    F.pad({x}, (1, 0))[..., :W] | {x} * F.pairwise_distance({p}, -{p}, keepdim=True)
    F.bilinear({x}, {y}, cube) | {x} + torch.cross(*[F.pad(z, (0, 3))[..., :3] for z in (u, v)], -1)[..., :1]
    {x}.transpose(-1, -2).tanh().mT | {x}.swapaxes(-1, -2).flatten(-2).unflatten(-1, (H, W))
    {x}.movedim(-1, -2).reshape({x}.shape) | {x}.contiguous().view(*u.shape[:-2], -1).view_as(u)
    {x}.permute(*range(u.dim() - 2), -1, -2).mT | {x}.unsqueeze(-2).squeeze(-2) | {x}[..., -1:, :] * {y}
    {x}.narrow(-1, 0, 1).expand_as(u) | {x}.select(-2, 0).unsqueeze(-2).expand(u.shape) * {y}
    {x}[..., :1].repeat(*[1] * (u.dim() - 1), W) | torch.stack({x}.unbind(-2)[::-1], -2)
    torch.concat({x}.split(1, -1)[::-1], -1) | torch.concatenate([{x}, {y}], -2).chunk(2, -2)[1]
    torch.cat([{x}, {y}], -1)[..., 1 : W + 1] | F.linear({x}, square) | F.linear({x}, square, gain) + {o}
    F.linear(torch.cat([{x}, {y}], -1), wide, gain) | {x} @ square | torch.matmul({x}, square) * {o}
    {x} * ({y} @ gain)[..., None] | torch.einsum('...hi,hio->...ho', {x}, heads) | {x} @ {y}.mT @ u
    {x} * torch.einsum('...hi,...hi->...h', {x}, {y})[..., None] | mixer @ {x}
"""
ON_EDGES = """
    {x} * edges.data['one'][:, None, None] | {x} + table[kind] | {x} * F.embedding(kind, rows)[:, None]
    {x} - table.index_select(0, edges.src['kind']) | torch.bmm({x}, cubes[kind]) | {x} * len(edges)
    torch.einsum('ehi,hio->eho', {x}, heads) | {x}.reshape(len(edges), -1).view(-1, H, W)
    torch.hstack([{x}, {y}])[:, H:] | torch.dstack([{x}, {y}])[..., W:] | {x} * F.one_hot(kind, 3)[:, :1, None]
    torch.column_stack([{x}, {y}])[:, :H] | torch.mm({x}[:, 0], square)[:, None] + {y}
    {x} * torch.mv({y}[:, 0], gain)[:, None, None] | F.group_norm({x} + u, 1, eps=0.1)
    F.batch_norm({x}, None, None, training=True, eps=0.1) | F.batch_norm({x}, mean, mean.exp())
    torch.gru_cell({x}[:, 0], {y}[:, 0], cube[0].repeat(3, 1), square.repeat(3, 1))[:, None] + u
    torch.lstm_cell({x}[:, 0], ({y}[:, 0], u[:, 0]), *[square.repeat(4, 1)] * 2)[1][:, None] + u
    checkpoint(torch.sin, {x}, use_reentrant=False) | Twice.apply({x})
"""
REDUCTIONS = """
    {x}.sum(1) | {x}.mean(-3) | {x}.amax(1) | u.max(1)[0] | u.min(1).values | {x}.logsumexp(1)
    {x}.var(1, False) | ({x}.softmax(1) * {y}).sum(1) | ({x}.sum(-1, True).softmax(1) * {y}).sum(1)
    {x}.sum(1) / u.shape[1] | {x}.transpose(1, 2).sum(2) | {x}[:, 0] | {x}[:, -1] | w.median(1)[0]
    w.topk(min(2, u.shape[1]), 1)[0].mean(1) | w.sort(1)[0][:, -2:].sum(1) | {x}.prod(1).tanh()
    torch.einsum('ndh,ndhw->nhw', {x}[..., 0], {y}) | w.gather(1, w.argmin(1, True))[:, 0]
    ({x}.permute(0, 2, 3, 1) @ {y}[..., :1].transpose(1, 2))[..., 0]
    {x}.sum(1) + torch.zeros(u.shape[0], 1, 1) * torch.ones(u.shape[0], H, 1)
    w.take_along_dim(w[..., :1].argmax(1, True), 1)[:, 0]
    {x}[torch.arange(u.shape[0]), w[:, :, 0, 0].argmax(1)]
"""
ELEMENTWISE, MASKS, FEATURES, ON_EDGES, REDUCTIONS = (
    re.split(r"\s*\n\s*| \| ", text.strip())
    for text in (ELEMENTWISE, MASKS, FEATURES, ON_EDGES, REDUCTIONS)
)
OPERANDS = ["2", "0.5", "-1.0", "gain", "gain[0]", "one", "table[0]", "table[:1]", "mixer[:, :1]"]


class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, grad: 2 * grad)


def expression(rng, templates, depth, template=None):
    if template is None and (depth == 0 or rng.random() < 0.15):
        return rng.choice("uvw")

    def fill(match):
        inner = expression(rng, templates, max(depth - 1, 0))
        other = rng.choice([*OPERANDS, inner, f"{inner}[..., :1]"])
        return {"o": other, "p": f"({inner}.abs() + 1)", "b": f"({rng.choice(MASKS)})"}.get(
            match[1], inner
        )

    return "(" + re.sub(r"\{(\w)\}", fill, template or rng.choice(templates)) + ")"


def program(rng, first=None):
    in_rows = ELEMENTWISE + FEATURES
    message = expression(rng, in_rows + ON_EDGES, rng.choice([1, 2]), first)
    return f"""
def message(edges):
    u, v, w, kind = edges.src['h'], edges.dst['h'], edges.data['w'], edges.data['kind']
    return {{'m': {message}, 'n': u, 'w': w}}

def reduce(nodes):
    u, w = nodes.mailbox['m'], nodes.mailbox['w']
    v = nodes.mailbox['n'] - nodes.data['h'].unsqueeze(1)
    return {{'out': {expression(rng, in_rows, rng.choice([1, 2]), rng.choice(REDUCTIONS))}}}
"""


def outcomes(source, seed, lowering, dtype=torch.float64, scale=1.0):
    """Values and derivatives, of a cold call and of a warm one; or the error."""
    rng = random.Random(seed)
    nodes, edges = rng.choice([(6, 6), (8, 8), (4, 16), (7, 24), (3, 4)])
    H, W = rng.randint(1, 8), rng.choice([1, 2, 3, nodes, edges % 16 + 1, min(edges, 8)])
    H, g = rng.choice([H, H, W]), awkward_graph(seed, nodes, None, edges)
    torch.manual_seed(seed)
    shapes = {"h": (nodes, H, W), "w": (edges, H, W), "scalar": (edges,), "gain": (W,), "one": (1,)}
    shapes |= {"table": (3, H, W), "rows": (3, W), "square": (W, W), "wide": (W, 2 * W)}
    shapes |= {"heads": (H, W, W), "mixer": (H, H), "cube": (W, W, W), "cubes": (3, W, W)}
    t = {name: torch.randn(shape).to(dtype) for name, shape in shapes.items()}
    inputs = [x.mul_(scale if name in "hw" else 1).requires_grad_() for name, x in t.items()]
    g.ndata.update(h=t["h"], kind=torch.randint(3, (nodes,)))
    g.edata.update(w=t["w"], one=t["scalar"], kind=torch.randint(3, (edges,)))
    names = {"torch": torch, "F": F, "H": H, "W": W, "checkpoint": checkpoint, "Twice": Twice}
    exec(source, names := names | t | {"mean": torch.randn(H).to(dtype)})
    reduce = rng.choice([names["reduce"]] * 3 + [fn.sum("m", "out"), fn.mean("m", "out"), None])

    def layer(*_):
        with g.local_scope(), minidgl.config.using(lowering=lowering):
            if reduce:
                g.update_all(names["message"], reduce)
                return g.ndata["out"]
            g.apply_edges(names["message"])
            return g.edata["m"]

    found = []
    for _ in "cold", "warm":
        torch.manual_seed(seed)
        try:
            out = checkpoint(layer, inputs[0], use_reentrant=False) if seed % 4 == 1 else layer()
        except Exception as error:
            return type(error)
        found.append(out)
        if out.requires_grad:
            twice = seed % 3 == 0 and not re.search("hardsigmoid|_distance|std|norm", source)
            upstream = torch.randn(out.shape).to(out.dtype)
            found += torch.autograd.grad(out, inputs, upstream, True, twice, materialize_grads=True)
            if twice and (size := found[-len(inputs)].square().sum()).requires_grad:
                found += torch.autograd.grad(size + 0 * t["one"], inputs, materialize_grads=True)
            elif twice:
                found += map(torch.zeros_like, inputs)
    return found


def compare(seed, first=None):
    source = program(random.Random(seed), first)
    small = costs.Costs(large=1, tile=1, fewest=2 + seed % 5, run=2)
    backend = "numba" if seed % 8 == 2 else "auto"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!minidgl)")
        expected = outcomes(source, seed, "off")
        with (
            costs.using(small if seed % 2 else costs.Costs()),
            minidgl.config.using(backend=backend),
        ):
            found = outcomes(source, seed, "on")
    if isinstance(expected, type) or isinstance(found, type):
        assert found is expected, f"seed {seed}: {source}"
        return False
    assert found[0].is_contiguous() or not expected[0].is_contiguous(), f"seed {seed}: {source}"
    close = {"rtol": 1e-8, "atol": 1e-8, "equal_nan": True}
    torch.testing.assert_close(found, expected, **close, msg=lambda m: f"seed {seed}: {source}{m}")
    return not minidgl.record.last().buckets


def test_the_programs_hold_every_spelling_that_has_a_rule():
    words = set(
        re.findall(r"\w+", " ".join(ELEMENTWISE + MASKS + FEATURES + ON_EDGES + REDUCTIONS))
    )
    elsewhere = {"gru", "lstm", "rnn_tanh", "rnn_relu", "trained_batch_norm"}  # `test_selection`
    spellings = {func.__name__.removeprefix("linalg_") for func in RULES} - {"log_sigmoid"}
    assert {name for name in spellings if not name.startswith("__")} - words == elsewhere


def test_each_spelling():
    tape.forget()
    templates = ELEMENTWISE + FEATURES + ON_EDGES
    assert sum(map(compare, range(len(templates)), templates)) >= 0.7 * len(templates)


@pytest.mark.slow
def test_many_random_programs():
    assert sum(map(compare, range(1000, 2500))) >= 1000


@pytest.mark.parametrize("scale", [1e-15, 1e-6, 1e6, 1e15])
@pytest.mark.parametrize(
    "function",
    [
        "(u - v + w) ** -2", "(u * w).abs().rsqrt()", "(u / w).square()", "(u + w).abs() ** 1.5",
        "F.softplus(u + w) + F.silu(u - w)", "F.gelu(u + w) + F.elu(v - w)", "(u - w).tanh()",
        "F.normalize(u - w, dim=-1)", "(u + w).abs().log1p()", "F.linear(u + w, square, gain)",
    ],
)  # fmt: skip
def test_extreme_magnitudes(function, scale, backend):
    source = re.sub(r"return \{'m': .*", f"return {{'m': {function}}}", program(random.Random(0)))
    source = (
        source[: source.index("def reduce")] + "reduce = lambda n: {'out': n.mailbox['m'].sum(1)}"
    )
    runs = ("off", torch.float64), ("off", torch.float32), ("on", torch.float32)
    for exact, generic, found in zip(*[outcomes(source, 2, *run, scale) for run in runs]):
        if exact.is_floating_point() and generic.isfinite().all():
            allowed = max((generic - exact).abs().max(), 2**-22 * exact.abs().max())
            assert (found - exact).abs().max() <= 4 * allowed
