"""GAT's attention as one operator."""

from collections.abc import Sequence
from itertools import compress
from math import prod
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.autograd import run
from minidgl.core.formula import ZERO, Formula, Plan, Shape, compact, derivative, renumber
from minidgl.core.reference import aligned
from minidgl.core.topology import Topology
from minidgl.ops.checks import as_float, broadcast, check_operand, topology_of
from minidgl.record import watched
from minidgl.runtime import private
from minidgl.runtime.memory import empty

STORED = 2**18  # attention weights that are quicker stored than computed again in each pass

# The operands: two scores, the slope, each node's peak score, 1 / its total weight, the value.
VALUE = 5
SCORE: Formula = ("where", ("lt", ZERO, ("add", 0, 1)), ("add", 0, 1), ("mul", ("add", 0, 1), 2))
RAISED: Formula = ("exp", ("sub", SCORE, 3))
WEIGHT: Formula = ("mul", RAISED, 4)


@watched
def attention(
    graph: Any,
    src_score: Tensor,
    dst_score: Tensor,
    value: Tensor,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """GAT's attention in one op, which on a large graph stores no score or weight on the edges.

    An edge u → v scores `leaky_relu(src_score[u] + dst_score[v])`. The softmax of the scores
    over v's in-edges, after `dropout` and times `edge_weight`, weighs the sum of `value[u]`.

    Scores are `(nodes, heads, 1)`, `value` is `(num_src, heads, width)`, `edge_weight` is
    `(num_edges,)`, and the result is `(num_dst, heads, width)`; other shapes work if they
    broadcast. Dropout always applies: pass 0 when evaluating.

    >>> import minidgl, torch
    >>> g, zeros = minidgl.graph(([0, 1], [2, 2])), torch.zeros(3)
    >>> attention(g, zeros, zeros, torch.tensor([2.0, 4.0, 9.0]))
    tensor([0., 0., 3.])
    """
    topology = topology_of(graph)
    check_operand(topology, src_score, "u", "src_score")
    check_operand(topology, dst_score, "v", "dst_score")
    check_operand(topology, value, "u", "value")
    if not 0 <= dropout <= 1:
        raise DGLError(f"dropout is a probability, from 0 to 1, but is {dropout}.")
    dtype = as_float(
        torch.promote_types(torch.promote_types(src_score.dtype, dst_score.dtype), value.dtype)
    )
    heads = broadcast([src_score.shape[1:], dst_score.shape[1:]])
    exact = torch.promote_types(dtype, torch.float32)

    def number(x: float) -> Tensor:
        return torch.full((1,), x, dtype=exact, device=topology.device)

    operands = [src_score.to(exact), dst_score.to(exact), number(negative_slope), value]
    message: Formula = VALUE
    places = "uvgvvu"
    if dropout > 0:
        dropped, n = round(dropout * 2**16), len(places)
        message = ("mul", ("where", ("lt", n, n + 1), ZERO, n + 2), message)
        noise = _noise((topology.num_edges, *heads), topology.device)
        places += "egg"
        operands += [noise, number(dropped - 2**15), number(2**16 / max(2**16 - dropped, 1))]
    if edge_weight is not None:
        check_operand(topology, edge_weight, "e", "edge_weight")
        dtype = torch.promote_types(dtype, edge_weight.dtype)
        message, places = ("mul", len(places), message), places + "e"
        operands.append(edge_weight)
    shape = broadcast([x.shape[1:] for x in operands])
    plan = Plan(("mul", WEIGHT, message), places, "v", "sum", shape, shape, dtype)
    if private.tracing() or private.transforming() or not private.has("kernels"):
        return _unstored(plan, topology, operands)[0]
    if topology.num_edges * prod(heads) <= STORED:
        return _stored(plan, topology, operands)
    if torch.is_grad_enabled() and any(x.requires_grad for x in operands):
        return _Attention.apply(plan, topology, *operands)
    return _unstored(plan, topology, operands)[0]


def _narrow(formula: Formula, places: str, to: str, reduce: str, operands: list[Tensor]) -> Plan:
    """A pass over the scores alone."""
    heads = broadcast([x.shape[1:] for x in operands[:2]])
    return Plan(formula, places, to, reduce, heads, heads, operands[0].dtype)


def _stored(plan: Plan, topology: Topology, operands: list[Tensor]) -> Tensor:
    """Put the weights on the edges, as operand 4 of the last pass."""
    scores = run(_narrow(SCORE, "uvg", "e", "sum", operands), topology, operands[:3])
    weights = run(_narrow(0, "e", "e", "softmax_v", operands), topology, [scores])
    formula = renumber(("mul", 4, plan.formula[2]), lambda i: i - 4)  # type: ignore[index]
    plan = plan._replace(formula=formula, places="e" + plan.places[VALUE:])
    return run(plan, topology, [weights, *operands[3:]])


def _unstored(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> list[Tensor]:
    """Compute the weights again in each pass. Returns the result, and then all the operands."""
    scores = list(operands[:3])
    # The peak only keeps exp in range. It cancels out, so it needs no gradient.
    peak = run(_narrow(SCORE, "uvg", "v", "max", scores), topology, [x.detach() for x in scores])
    total = run(_narrow(RAISED, "uvgv", "v", "sum", scores), topology, [*scores, peak])
    every = [*scores, peak, total.masked_fill(total == 0, 1).reciprocal(), *operands[3:]]
    return [run(plan, topology, every), *every]


class _Attention(torch.autograd.Function):
    """`_unstored`, with a first derivative in half the time of the general rule's.

    The weights sum to 1, so the result `out` is also `out + Σ weight · (message - out)`. In that
    form the total's gradient is 0, which saves the three passes that would carry it.
    """

    @staticmethod
    def forward(ctx: Any, plan: Plan, topology: Topology, *operands: Tensor) -> Tensor:
        out, *every = _unstored(plan, topology, operands)
        exact = empty(out.shape, every[0].dtype, out.device).copy_(out)  # `out` may be changed
        ctx.plan, ctx.topology = plan, topology
        ctx.save_for_backward(*every, exact)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        plan, topology, (*every, out) = ctx.plan, ctx.topology, ctx.saved_tensors
        operands, needs = every[:3] + every[VALUE:], ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():  # for a second derivative
            operands = [x.view_as(x) for x in operands]  # one may be computed from another
            again, wanted = _unstored(plan, topology, operands)[0], compress(operands, needs)
            found = iter(torch.autograd.grad(again, list(wanted), grad, create_graph=True))
            return None, None, *[next(found) if needed else None for needed in needs]

        count, places, heads = len(every), plan.places + "vv", every[3].shape
        level = (
            (grad.to(out.dtype) * out)
            .sum_to_size(aligned(every[3], out.dim()).shape)
            .reshape(heads)
        )
        level *= level.numel() / max(out.numel(), 1)  # each feature takes a share of g · out
        # Side by side, a destination's four numbers come from memory together.
        own = torch.stack([aligned(every[1], len(heads)).expand(heads), *every[3:5], level], 1)
        tensors = [
            every[0],
            own[:, 0],
            every[2],
            own[:, 1],
            own[:, 2],
            *every[VALUE:],
            own[:, 3],
            grad,
        ]
        slope = ("where", ("lt", ZERO, ("add", 0, 1)), WEIGHT, ("mul", WEIGHT, 2))
        of_score = ("mul", slope, ("sub", ("mul", count + 1, plan.formula[2]), count))

        def gradient(i: int) -> Tensor:
            formula: Any = of_score if i < 2 else derivative(plan.formula, i, count + 1)
            (formula, reads), x = compact(formula), every[i]
            at = "".join([places[j] for j in reads])
            back = Plan(formula, at, places[i], "sum", plan.shape, tuple(x.shape[1:]), x.dtype)
            return run(back, topology, [tensors[j] for j in reads])

        numbers = [0, 1, 2, *range(VALUE, count)]
        return None, None, *[gradient(i) if needed else None for i, needed in zip(numbers, needs)]


def _noise(shape: Shape, device: torch.device) -> Tensor:
    """Uniform int16s. Four are cut from each draw, because the generator is the slow part."""
    count = torch.Size(shape).numel()
    draws = torch.randint(-(2**63), 2**63 - 1, ((count + 3) // 4,), device=device)
    return draws.view(torch.int16)[:count].view(shape)
