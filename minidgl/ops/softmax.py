"""Softmax over each node's edges, alone and fused into attention."""

from collections.abc import Mapping
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.base import ALL, DGLError, check_option, is_all
from minidgl.kernels.formula import ZERO, Formula, Plan, Shape
from minidgl.ops.autograd import run
from minidgl.ops.checks import as_float, broadcast, check_operand, topology_of
from minidgl.record import watched
from minidgl.runtime import private
from minidgl.structure.ids import Ids, checked_ids

STORED = 2**18  # attention weights that are quicker stored than computed again in each pass


@watched
def edge_softmax(graph: Any, logits: Any, eids: Ids = ALL, norm_by: str = "dst") -> Any:
    """Softmax of `logits`, `(num_edges, ...)`, over the edges that share a destination.

    With `norm_by="src"` it is over those that share a source. With `eids`, only those edges
    take part, and `logits` has a row for each of them. On a graph of several relations, `logits`
    and the result are dicts by relation, and a node's edges of all relations share one softmax.

    >>> import minidgl
    >>> edge_softmax(minidgl.graph(([0, 1, 2], [2, 2, 0])), torch.zeros(3))
    tensor([0.5000, 0.5000, 1.0000])
    """
    check_option("norm_by", norm_by, ("dst", "src"))
    if isinstance(logits, Mapping):  # by relation
        return graph._edge_softmax(logits, eids, norm_by)
    topology = topology_of(graph)
    if not is_all(eids):
        topology = topology.select(
            checked_ids(eids, "eids", topology.num_edges, "edges", topology.device)
        )
    check_operand(topology, logits, "e", "logits")
    shape, end = tuple(logits.shape[1:]), "v" if norm_by == "dst" else "u"
    return run(
        Plan(0, "e", "e", f"softmax_{end}", shape, shape, as_float(logits.dtype)),
        topology,
        [logits],
    )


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

    >>> import minidgl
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

    # A score's gradient is the difference of two passes, so those must not be rounded to half.
    raw, operands = ("add", 0, 1), [src_score.to(exact), dst_score.to(exact)]
    operands.append(number(negative_slope))
    score = ("where", ("lt", ZERO, raw), raw, ("mul", raw, 2))
    if private.tracing() or topology.num_edges * prod(heads) > STORED:
        # The peak only keeps exp in range. It cancels out, so it needs no gradient.
        peak = run(
            Plan(score, "uvg", "v", "max", heads, heads, exact),
            topology,
            [x.detach() for x in operands],
        )
        weight: Formula = ("exp", ("sub", score, 3))
        total = run(
            Plan(weight, "uvgv", "v", "sum", heads, heads, exact), topology, [*operands, peak]
        )
        weight, places, operands = ("div", weight, 4), "uvgvv", [*operands, peak, total]
    else:
        scores = run(Plan(raw, "uv", "e", "sum", heads, heads, exact), topology, operands[:2])
        softmax = Plan(0, "e", "e", "softmax_v", heads, heads, exact)
        weight, places, operands = (
            0,
            "e",
            [run(softmax, topology, [F.leaky_relu(scores, negative_slope)])],
        )
    if dropout > 0:
        dropped, n = round(dropout * 2**16), len(operands)
        weight = ("mul", weight, ("where", ("lt", n, n + 1), ZERO, n + 2))
        noise = _noise((topology.num_edges, *heads), topology.device)
        places += "egg"
        operands += [noise, number(dropped - 2**15), number(2**16 / max(2**16 - dropped, 1))]
    if edge_weight is not None:
        check_operand(topology, edge_weight, "e", "edge_weight")
        dtype = torch.promote_types(dtype, edge_weight.dtype)
        weight, places, operands = (
            ("mul", weight, len(operands)),
            places + "e",
            [*operands, edge_weight],
        )
    shape = broadcast([x.shape[1:] for x in (*operands, value)])
    plan = Plan(("mul", weight, len(operands)), places + "u", "v", "sum", shape, shape, dtype)
    return run(plan, topology, [*operands, value])


def _noise(shape: Shape, device: torch.device) -> Tensor:
    """Uniform int16s. Four are cut from each draw, because the generator is the slow part."""
    count = torch.Size(shape).numel()
    draws = torch.randint(-(2**63), 2**63 - 1, ((count + 3) // 4,), device=device)
    return draws.view(torch.int16)[:count].view(shape)
