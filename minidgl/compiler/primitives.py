"""What a schedule calls, besides torch and the kernels."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.compiler.tape import PerBucket, in_bucket
from minidgl.core import hooks
from minidgl.core.buckets import bucket_order, bucket_sizes
from minidgl.core.formula import Plan
from minidgl.core.reference import aligned
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.ops import ranks
from minidgl.ops.recurrence import recur
from minidgl.ops.typed_products import Pairs, by_segments, pairs_of
from minidgl.structure.traced_topology import Traced


def alike(part: Topology, whole: Topology) -> Topology:
    """`part`, which is derived from `whole`. If that is a probe, they choose the same kernels."""
    if hasattr(whole, "like"):
        part.like = whole.like  # type: ignore[attr-defined]
    return part


def degrees(topology: Topology, dtype: torch.dtype) -> Tensor:
    return hooks.degrees(topology, "v").to(dtype)


def full(topology: Topology, shape: Sequence[int], fill: int, dtype: torch.dtype) -> Tensor:
    return torch.full((topology.num_dst, *shape), fill, dtype=dtype, device=topology.device)


def scalar(topology: Topology, x: Any, dtype: torch.dtype) -> Tensor:
    """A number as a kernel's operand. As a constant, each new value would compile a kernel."""
    return torch.ones(1, dtype=dtype, device=topology.device) * x  # `full` refuses to overflow


def per_node(topology: Topology, numbers: PerBucket, dtype: torch.dtype) -> Tensor:
    """Each bucket's number, for each of its nodes."""
    if type(topology) is Traced:
        return numbers.formula(degrees(topology, torch.float64).clamp(min=1)).to(dtype)  # type: ignore[misc]
    values = [numbers.values[bucket] for bucket in range(len(numbers.values))]
    table = torch.tensor(values, dtype=dtype, device="cpu").to(topology.device, non_blocking=True)
    return table[topology.cached("v", _bucket_numbers)]


def _bucket_numbers(topology: Topology, end: str) -> Tensor:
    distinct = torch.tensor(bucket_sizes(topology)[0], device=topology.device)
    return torch.searchsorted(distinct, topology.degrees(end))


def from_buckets(topology: Topology, parts: PerBucket, place: str) -> Tensor:
    """Each bucket's tensor, as one with a row for each node or edge."""
    rows = torch.cat([x.flatten(0, 1) if place == "e" else x for x in parts.values])
    ids = bucket_order(topology)[place == "e"]
    return rows.new_zeros(topology.count(place), *rows.shape[1:]).index_copy_(0, ids, rows)


def with_value(x: Tensor, value: Tensor) -> Tensor:
    """`value`, with the gradient of `x`, which equals it but for rounding."""
    out = x.clone()
    out.detach().copy_(value)  # not x + (value - x), which is NaN if they are infinite
    return out


def must_be_finite(x: Tensor) -> Tensor:
    """Marks `x` for `guards`."""
    return x


# Selection


class Window(NamedTuple):
    """Which of each node's messages are wanted. An int is the same for all nodes."""

    first: int | Tensor
    count: int | Tensor  # type: ignore[assignment]
    most: int
    keeps_short: bool  # whether a node that has fewer than `most` wanted keeps all its messages
    counts: Sequence[int]  # in each bucket

    def padding(self, x: Tensor, axis: int) -> Tensor:
        """Where the ragged `axis` of `x` holds no message."""
        slots = torch.arange(self.most, device=x.device).view(-1, *[1] * (x.dim() - 1 - axis))
        return slots >= per_row(self.count, x.dim())

    def padded(self, ids: Tensor) -> Tensor:
        return ids if isinstance(self.count, int) else ids.where(~self.padding(ids, 1), ids[:, :1])


class Ranking(NamedTuple):
    """The options of a `rank`. With `plan`, its keys are a formula; see `ranks.ranked`."""

    descending: bool
    mode: str
    ids: str | None = None
    plan: Plan | None = None


def spans(function: Callable, numbers: Sequence[Any], sizes: Any, buckets: Iterable[int]) -> Any:
    """A window's first positions and its counts, in these buckets of `sizes` messages."""
    return zip(*[function(sizes[i], *[in_bucket(n, i) for n in numbers]) for i in buckets])


def window(topology: Topology, function: Callable, _: Any, within: Any, *numbers: Any) -> Window:
    degrees = within.counts if within else bucket_sizes(topology)[0]
    firsts, counts = spans(function, numbers, degrees, range(len(degrees)))
    most = max(counts)
    keeps_short = all(count in (most, degree) for count, degree in zip(counts, degrees))
    return Window(_by_node(topology, firsts), _by_node(topology, counts), most, keeps_short, counts)


def _by_node(topology: Topology, numbers: Sequence[int]) -> int | Tensor:
    varies = len(set(numbers)) > 1
    return per_node(topology, PerBucket(numbers), torch.int64) if varies else numbers[0]


def per_row(n: int | Tensor, rank: int) -> Any:
    """A window's number, for a tensor of this rank."""
    return n if isinstance(n, int) else aligned(n, rank)


def positions(topology: Topology, window: Window) -> Tensor:
    slots = torch.arange(window.most, device=topology.device).expand(topology.num_dst, -1)
    return window.padded(slots + per_row(window.first, 2))


def rank(order: Ranking, topology: Topology, *inputs: Any) -> Tensor:
    *operands, window = inputs
    keys = (order.plan, operands) if order.plan else operands[0]
    ids = ranks.ranked(topology, keys, "e", window.first, window.most, *order[:3])
    return ids if window.keeps_short else window.padded(ids)  # it pads with the first message


def by_node(topology: Topology, picked: Tensor) -> Tensor:
    return picked.unflatten(0, (topology.num_dst, -1))


def recurrent(topology: Topology, kind: str, x: Tensor, state: list, *rest: Any) -> tuple:
    """`recur`, with the nodes first in its states."""
    outputs, *last = recur(kind, topology, x, "e", [s.transpose(0, 1) for s in state], *rest)
    return outputs, *[s.transpose(0, 1) for s in last]  # type: ignore[union-attr]


# Products that have left the edges


def pairs(topology: Topology, kinds: Tensor, weights: Tensor, run: int) -> Pairs:
    found = pairs_of(topology, kinds, len(weights), run)
    alike(found.into, topology)
    return found


def typed_sum(sums: Tensor, weights: Tensor, pairs: Pairs) -> Tensor:
    """Each (kind, destination) pair's sum times its kind's matrix, summed at the destination."""
    rows = by_segments(sums.flatten(1), weights, pairs.lengths)
    return send(pairs.onto, "copy", "u", [rows], "sum")


class InFloat64(torch.autograd.Function):
    """`rows @ weight.T`. Only its value can cancel badly, so its gradients are in float32."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight if ctx.needs_input_grad[0] else None)
        return rows @ weight.double().T

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (rows, weight), grad = ctx.saved_tensors, grad.float()
        wanted = ctx.needs_input_grad[1]
        by_weight = grad.flatten(0, -2).T @ rows.float().flatten(0, -2) if wanted else None
        return None if weight is None else grad @ weight, by_weight
