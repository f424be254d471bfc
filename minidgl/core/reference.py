"""The kernel in plain torch: what every other back end computes, in the fewest words.

Torch can differentiate, trace and export it as it stands.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from minidgl.core.formula import OPERATORS, Formula, Plan, evaluate
from minidgl.core.topology import Topology


def run(
    plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool = False
) -> list[Tensor]:
    """Gather each edge's rows, compute its message, and add the messages up at `plan.to`."""
    rows, dtype = [], working_dtype(plan, [x.dtype for x in operands], topology.device.type)
    for x, place in zip(operands, plan.places):
        x = x.index_select(0, topology.ends(place)) if place in "uv" else x  # the gather
        rows.append(aligned(x, len(plan.shape) + 1))
    leaf = partial(_leaf, rows, dtype)
    messages = evaluate(plan.formula, leaf, lambda op, *args: OPERATORS[op].forward(*args))
    messages = sum_to(messages.expand(topology.num_edges, *plan.shape), plan)
    if plan.to == "e":
        return [messages.to(plan.dtype, copy=True, memory_format=torch.contiguous_format)]
    receivers = aligned(topology.ends(plan.to).long(), messages.dim()).expand_as(messages)
    out = messages.new_zeros((topology.count(plan.to), *plan.out_shape))
    if plan.reduce in ("max", "min"):
        return _extreme(plan, out, receivers, messages, track)
    if dtype is torch.float32 and topology.is_cpu and topology.num_edges > 128:
        out, messages = out.double(), messages.double()  # or a hub's sum would lose digits
    out = out.scatter_add(0, receivers, messages)  # the sum: out[receivers[e]] += messages[e]
    if plan.reduce == "mean":
        out = out / aligned(topology.degrees(plan.to).clamp(min=1), out.dim())
    return [out.to(plan.dtype)]


def _leaf(rows: list[Tensor], dtype: torch.dtype, leaf: Formula) -> Tensor:
    if isinstance(leaf, int):
        return rows[leaf].to(dtype)
    if leaf[0] == "const":
        return rows[0].new_full((1,) * rows[0].dim(), leaf[1], dtype=dtype)
    return rows[leaf[1]] == _edge_ids(rows[leaf[1]])


def _extreme(
    plan: Plan, zeros: Tensor, receivers: Tensor, messages: Tensor, track: bool
) -> list[Tensor]:
    """NaN wins, and of equal messages the first. A node without any has the winner `none`."""
    best = zeros.scatter_reduce(0, receivers, messages, "a" + plan.reduce, include_self=False)
    if not track:
        return [best.to(plan.dtype)]
    none, wins = messages.shape[0], (messages == best.gather(0, receivers)) | messages.isnan()
    ids = torch.where(wins, _edge_ids(messages), none)
    winners = (zeros.int() + none).scatter_reduce(0, receivers, ids, "amin")
    if best.requires_grad:  # torch would split the gradient between ties
        best = torch.cat([messages, zeros[:1]]).gather(0, winners.long())
    return [best.to(plan.dtype), winners]


def _edge_ids(like: Tensor) -> Tensor:
    return aligned(torch.arange(like.shape[0], dtype=torch.int32, device=like.device), like.dim())


def working_dtype(plan: Plan, dtypes: Sequence[torch.dtype], device: str = "cpu") -> torch.dtype:
    """What a kernel computes in: never half precision, and integers without rounding."""
    floats = [dtype for dtype in dtypes if dtype.is_floating_point]
    if not floats:
        exact = device == "cpu" or plan.dtype is torch.float64  # on a GPU it is slow, or missing
        widest = torch.float64 if exact else torch.float32
        return widest if plan.dtype.is_floating_point else torch.int64
    return torch.float64 if torch.float64 in (plan.dtype, *floats) else torch.float32


def aligned(x: Tensor, rank: int) -> Tensor:
    """`x` with axes of size 1 added after the rows, so that features align from the right."""
    return x if x.dim() == rank else x[(slice(None), *[None] * (rank - x.dim()))]


def sum_to(x: Tensor, plan: Plan) -> Tensor:
    """Sum the feature axes that the result lacks, as a dot product does."""
    if plan.shape == plan.out_shape:
        return x
    padded = (1,) * (len(plan.shape) - len(plan.out_shape)) + plan.out_shape
    return x.sum_to_size(x.shape[0], *padded).reshape(x.shape[0], *plan.out_shape)
