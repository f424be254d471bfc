"""Selection: the messages of given ranks in each mailbox. `max` is rank 0 of a descending order.

`ranked` finds the winners, without a gradient, and `pick` gathers them, with one.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from minidgl.base import check_option
from minidgl.core import autograd, hooks
from minidgl.core.formula import Plan
from minidgl.core.reference import aligned, working_dtype
from minidgl.core.topology import Topology
from minidgl.ops.operands import check_operand
from minidgl.runtime import private
from minidgl.runtime.compiling import load, should_compile
from minidgl.runtime.memory import has_memory


def ranked(
    topology: Topology,
    keys: Tensor | tuple[Plan, Sequence[Tensor]],
    place: str,
    first: int | Tensor,
    count: int,
    descending: bool = False,
    mode: str = "sort",
    ids: str | None = None,
) -> Tensor:
    """Where in each mailbox the ranks `first` to `first + count - 1` are: `(num_dst, count, ...)`.

    Each feature is ordered on its own. `keys` is a tensor at `place`, or a plan onto the edges
    with its operands. `first` may differ by node. A rank that a mailbox lacks gives position 0.
    With `ids`, the result holds those messages' edge ids (`"e"`) or source nodes (`"u"`) instead.

    NaN is the largest. In mode `sort` equal keys keep the order of their edges; in `kthvalue` and
    `median` the first edge with that key wins, and in an ascending `median` any NaN does.
    """
    check_option("mode", mode, ("sort", "kthvalue", "median"))
    if isinstance(keys, Tensor):
        keys = Plan(0, place, "e", "sum", keys.shape[1:], keys.shape[1:], keys.dtype), [keys]
    plan, operands = keys[0], [x.detach() for x in keys[1]]
    for x, at in zip(operands, plan.places):
        check_operand(topology, x, at, "keys")
    first = torch.as_tensor(first, device=topology.device).long().expand(topology.num_dst)
    if topology.num_edges * prod(plan.shape) == 0:
        return first.new_zeros(topology.num_dst, count, *plan.out_shape)

    exact = plan.formula == 0 or plan.dtype is working_dtype(plan, [x.dtype for x in operands])
    if plan.shape != plan.out_shape or not exact:  # the loop neither sums nor rounds its keys
        stored = autograd.run(plan, topology, operands)
        return ranked(topology, stored, "e", first, count, descending, mode, ids)
    if _compiles(topology, [first, *operands]) and (cpu := load("minidgl.kernels.cpu.ranks")):
        job = plan._replace(to="v", reduce=mode), topology, operands, first.contiguous(), count
        if (found := private.unseen(cpu.run)(*job, descending, ids)) is not None:
            return found
    stored = autograd.run(plan, topology, operands)
    positions = _by_sorting(topology, stored, first, count, descending, mode)
    return positions if ids is None else edge_at(topology, positions, ids)


def _compiles(topology: Topology, tensors: Sequence[Tensor]) -> bool:
    eager = not private.tracing() and not private.transforming() and private.has("kernels")
    suits = eager and topology.is_cpu and should_compile(topology.num_edges)
    return suits and all(map(has_memory, tensors))


def _by_sorting(
    topology: Topology, keys: Tensor, first: Tensor, count: int, descending: bool, mode: str
) -> Tensor:
    """The definition: sort all the edges by key, and then stably by destination."""
    starts, eids = _mailboxes(topology)
    stable = {} if private.in_export() else {"stable": True}  # ONNX's sort is, and has no option
    keys, order = keys[eids].sort(dim=0, descending=descending, **stable)
    regroup = _grouping(topology.dst[eids][order])
    keys, order = keys.gather(0, regroup), order.gather(0, regroup)
    starts, degrees = (aligned(x, keys.dim() + 1) for x in (starts, hooks.degrees(topology, "v")))
    ranks = first[:, None] + torch.arange(count, device=keys.device)
    ranks = ranks.view(*ranks.shape, *[1] * (keys.dim() - 1))
    exists, slots = (ranks >= 0) & (ranks < degrees), starts + ranks
    if mode == "median":
        last = (starts + degrees - 1).clamp(min=0)
        slots = torch.where(_take(keys, last).isnan(), last, slots)
    slots = slots.clamp(0, keys.shape[0] - 1)
    if mode != "sort":  # back to the start of the run of equal keys
        before = keys.roll(1, 0)
        here = aligned(torch.arange(keys.shape[0], device=keys.device), keys.dim())
        same = (keys == before) | (keys.isnan() & before.isnan())
        slots = _take(torch.where(same, 0, here).cummax(0).values, slots).maximum(starts)
    return torch.where(exists, _take(order, slots.clamp(max=keys.shape[0] - 1)) - starts, 0)


def _grouping(nodes: Tensor) -> Tensor:
    """A stable `argsort` on axis 0 that can be exported: no two of its keys are equal."""
    places = aligned(torch.arange(nodes.shape[0], device=nodes.device), nodes.dim())
    return (nodes.long() * nodes.shape[0] + places).argsort(0)


def edge_at(topology: Topology, positions: Tensor, ids: str = "e") -> Tensor:
    """The ids of the edges at `positions`, `(num_dst, ...)`, of each mailbox; or, with `ids="u"`,
    their sources. Positions must be below the degree. A node without in-edges gets id 0."""
    if topology.num_edges == 0:
        return torch.zeros_like(positions)
    starts, eids = _mailboxes(topology)
    found = eids[(aligned(starts, positions.dim()) + positions).clamp(max=topology.num_edges - 1)]
    found = found if ids == "e" else topology.src[found]
    return found.long() * aligned(hooks.degrees(topology, "v") > 0, positions.dim())


def pick(topology: Topology, x: Tensor, place: str, eids: Tensor, ids: str = "e") -> Tensor:
    """The messages `x`, at `place`, of the edges `eids`: `(num_dst, count, ...)`.

    `eids` has that shape, or broadcasts to it, or is `(num_dst, count)` to pick whole rows. With
    `ids="u"` it holds source nodes. Only the winners get a gradient.
    """
    if topology.num_edges == 0:  # zeros, still joined to x for autograd
        return x[:0].sum(0).to(x.dtype).expand(*eids.shape[:2], *x.shape[1:]).clone()
    rows = eids if place == ids else topology.ends(place)[eids].long()
    if place != "e" and x.requires_grad and x.dtype.itemsize < 4:  # a hub's gradient is a long sum
        return _take(x.float(), rows).to(x.dtype)
    return _take(x, rows)


def _take(x: Tensor, rows: Tensor) -> Tensor:
    """`out[n, k, f] = x[rows[n, k, f], f]`."""
    flat = rows.flatten(0, 1)
    if prod(rows.shape[2:]) == 1:
        return x.index_select(0, flat.flatten()).unflatten(0, rows.shape[:2])
    rank = max(x.dim(), flat.dim())
    x, flat = aligned(x, rank), aligned(flat, rank)
    row = torch.broadcast_shapes(x.shape[1:], flat.shape[1:])
    return x.expand(-1, *row).gather(0, flat.expand(-1, *row)).unflatten(0, rows.shape[:2])


def _mailboxes(topology: Topology) -> tuple[Tensor, Tensor]:
    """Where each mailbox starts in the edge ids, grouped by destination."""
    if private.tracing():
        degrees = hooks.degrees(topology, "v")
        return degrees.cumsum(0) - degrees, _grouping(topology.dst)
    indptr, _, eids = topology.compressed("v")
    return indptr[:-1].long(), eids
