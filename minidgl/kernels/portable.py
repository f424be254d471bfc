"""The back end made of torch's own primitives: any device, and nothing to compile.

It needs no more memory than the same steps written out in torch: values stay on the nodes while
they can, temporaries are overwritten, and weighted sums are sparse products.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.formula import MESSAGES, OPERATORS, SOFTMAX, Plan, Shape
from minidgl.core.reference import aligned, sum_to, working_dtype
from minidgl.core.spmm import FLOATS
from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.runtime.memory import has_memory

Kernel = Callable[..., list[Tensor]]
Placed = tuple[Tensor, str]  # a tensor, and where its rows live; "t" is a temporary on the edges

RUN = 128  # messages added one after another; longer runs would lose precision
WITHOUT_BAGS = ("mps",)  # Apple's GPU has no `embedding_bag` in torch 2.9
_IN_PLACE = ("add", "sub", "mul", "div", "neg", "where")
_ALL = slice(None)


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool) -> list[Tensor]:
    """See `kernels`."""
    if plan.reduce in SOFTMAX:
        return softmax(run, plan, topology, operands)
    edges = _Edges(plan, topology, operands)
    if plan.reduce in ("max", "min"):
        out, *winners = _extreme(plan, topology, edges.messages(), track)
    else:
        out, winners = edges.messages() if plan.to == "e" else _total(plan, topology, edges), []
    # A result has memory of its own, and is no view, which autograd forbids changing in place.
    is_operand = plan.formula == 0 and plan.to == plan.places[0] == "e"
    if out.dtype is not plan.dtype or is_operand or private.is_view(out) or 0 in out.stride():
        out = out.to(plan.dtype, copy=True, memory_format=torch.contiguous_format)
    return [out, *winners]


def softmax(
    kernel: Kernel, plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool = False
) -> list[Tensor]:
    """Softmax over the edges of each node. With the maximum subtracted, `exp` cannot overflow."""
    end, exact = SOFTMAX[plan.reduce], torch.promote_types(plan.dtype, torch.float32)
    [scores], shapes = operands, (plan.shape, plan.shape)
    [peak] = kernel(Plan(0, "e", end, "max", *shapes, exact), topology, [scores.detach()], False)
    less = Plan(("sub", 0, 1), "e" + end, "e", "sum", *shapes, exact)
    weights = kernel(less, topology, [scores, peak], False)[0].exp_()
    [total] = kernel(Plan(0, "e", end, "sum", *shapes, exact), topology, [weights], False)
    divide = Plan(("div", 0, 1), "e" + end, "e", "sum", *shapes, plan.dtype)
    return kernel(divide, topology, [weights, total], False)


class _Edges:
    """Evaluates formulas on a range of edges. Values stay on nodes until two places meet."""

    def __init__(self, plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> None:
        self.plan, self.topology, self.rank = plan, topology, len(plan.shape) + 1
        self.operands = [aligned(x, self.rank) for x in operands]
        dtypes = [x.dtype for x in operands]
        self.dtype = working_dtype(plan, dtypes, topology.device.type)
        is_one_step = plan.formula in MESSAGES.values() and plan.shape == plan.out_shape
        if is_one_step and plan.to == "e" and {*dtypes} == {plan.dtype} <= {*FLOATS}:
            self.dtype = plan.dtype  # it is rounded once, so half precision need not be widened

    def messages(self) -> Tensor:
        """gSDDMM. A wide value that is summed to a narrow one is made a piece at a time."""
        plan, count, found = self.plan, self.topology.num_edges, []
        narrows = prod(plan.out_shape) < prod(plan.shape)
        for part in _pieces(count, prod(plan.shape), self.topology.device) if narrows else [_ALL]:
            x = self.gather(*self.evaluate(plan.formula, part), part)[0]
            found.append(sum_to(_expanded(x, len(range(count)[part]), plan.shape), plan))
            del x
        return found[0] if len(found) == 1 else torch.cat(found)

    def evaluate(self, formula: Any, part: slice = _ALL) -> Placed:
        """As a tree, so that each temporary is read once, and can then be overwritten."""
        if isinstance(formula, int):
            x, place = self.operands[formula], self.plan.places[formula]
            x = x[part] if place == "e" and part is not _ALL else x
            return x.to(self.dtype), "t" if place == "e" and x.dtype is not self.dtype else place
        (name, *args), device = formula, self.topology.device
        if name == "const":
            return torch.full((1,) * self.rank, args[0], dtype=self.dtype, device=device), "g"
        if name == "is_edge":
            start, stop, _ = part.indices(self.topology.num_edges)
            ids = aligned(torch.arange(start, stop, dtype=torch.int32, device=device), self.rank)
            winners, _ = self.gather(self.operands[args[0]], self.plan.places[args[0]], part)
            return winners == ids, "t"
        return self.apply(name, [self.evaluate(x, part) for x in args], part)

    def apply(self, name: str, values: list[Placed], part: slice = _ALL) -> Placed:
        forward, places = OPERATORS[name].forward, {place for _, place in values} - {"g"} or {"g"}
        if places in ({"u"}, {"v"}, {"g"}):
            return forward(*[x for x, _ in values]), places.pop()
        values = [self.gather(*value, part) for value in values]
        args = [x for x, _ in values]
        result = "t", self.dtype, tuple(map(max, zip(*[x.shape for x in args])))
        spare = [x for x, place in values if (place, x.dtype, x.shape) == result]
        if spare and name in _IN_PLACE and all(map(has_memory, args)):
            return forward(*args, out=spare[0]), "t"
        return forward(*args), "t"

    def gather(self, x: Tensor, place: str, part: slice = _ALL) -> Placed:
        """`x` with a row for each edge, or its one row if it is global."""
        if place in "uv":
            return x.index_select(0, self.topology.ends(place)[part]), "t"
        return x, place


def _pieces(count: int, width: int, device: torch.device) -> list[slice]:
    """Ranges of about an eighth of the rows. Smaller ones stay in a CPU's cache."""
    numbers = min(max(count * width // 8, 2**14), 2**20 if device.type == "cpu" else 2**26)
    step = numbers // width + 1
    return [slice(start, start + step) for start in range(0, count, step)]


def _extreme(plan: Plan, topology: Topology, messages: Tensor, track: bool) -> list[Tensor]:
    """As in `reference`, but the winners are found a piece at a time."""
    ends, count = topology.ends(plan.to), topology.num_edges
    receivers = aligned(ends.long(), messages.dim()).expand_as(messages)
    best = messages.new_zeros((topology.count(plan.to), *plan.out_shape))
    best.scatter_reduce_(0, receivers, messages, "a" + plan.reduce, include_self=False)
    if not track:
        return [best]
    ids = aligned(torch.arange(count, dtype=torch.int32, device=ends.device), best.dim())
    winners = torch.full_like(best, count, dtype=torch.int32)
    for part in _pieces(count, prod(plan.out_shape), ends.device):
        wins = (messages[part] == best.index_select(0, ends[part])) | messages[part].isnan()
        winners.scatter_reduce_(0, receivers[part], torch.where(wins, ids[part], count), "amin")
    return [best, winners]


def _total(plan: Plan, topology: Topology, edges: _Edges) -> Tensor:
    """gSpMM with `sum` or `mean`."""
    x, rows, weights = _factors(plan, topology, edges)
    out = x.reshape(x.shape[0], -1)
    for offsets in topology.cached(plan.to, runs):
        out, rows, weights = _bag_sum(out, rows, offsets, weights), None, None
    if x.dim() != 2:
        out = out.view(out.shape[0], *x.shape[1:])
    out = sum_to(_expanded(out, out.shape[0], plan.shape), plan)
    if plan.reduce == "mean":
        out = out / aligned(topology.degrees(plan.to).clamp(min=1), out.dim())
    return out


def _factors(plan: Plan, topology: Topology, edges: _Edges) -> tuple[Tensor, Any, Tensor | None]:
    """The rows to add up, which of them each slot takes, and perhaps `(heads, slots)` weights."""
    (_, indices, eids), far = topology.compressed(plan.to), "u" if plan.to == "v" else "v"
    if isinstance(plan.formula, tuple) and plan.formula[0] == "mul":
        factors = [edges.evaluate(factor) for factor in plan.formula[1:]]
        for (w, w_place), (x, place) in factors, factors[::-1]:
            if place == far and w_place not in (far, "g") and _weighs_heads(w, x):
                w = edges.gather(w, w_place)[0].reshape(len(eids), -1)
                return x, indices, w.T.index_select(1, eids)
        x, place = edges.apply("mul", factors)
    else:
        x, place = edges.evaluate(plan.formula)
    if place == far:
        return x, indices, None
    return _expanded(edges.gather(x, place)[0], len(eids), x.shape[1:]), eids, None


def _weighs_heads(w: Tensor, x: Tensor) -> bool:
    """Whether a row of `w` is one number, or one for each last axis in a row of `x`."""
    return prod(w.shape[1:]) == 1 or (w.shape[1:] == (*x.shape[1:-1], 1) and x.shape[-1] > 2)


def _bag_sum(x: Tensor, rows: Tensor | None, offsets: Tensor, weights: Tensor | None) -> Tensor:
    """Row `i` of the result sums `x[rows[offsets[i]:offsets[i + 1]]]`: a CSR product."""
    if rows is None:
        rows = torch.arange(len(x), dtype=torch.int32, device=x.device)
    if weights is not None and (heads := len(weights)) > 1:  # one product, with a block for each
        dtype = torch.int32 if heads * max(len(x), len(rows)) < 2**31 else torch.int64
        head = torch.arange(heads + 1, dtype=dtype, device=x.device)[:, None]
        starts = (head * len(rows) + offsets[:-1]).flatten()[: heads * (len(offsets) - 1) + 1]
        x, rows = x.reshape(len(x) * heads, -1), head[:-1].add(rows, alpha=heads).flatten()
        out = _bag_sum(x, rows, starts, weights.view(1, -1))
        return out.view(heads, -1, x.shape[1]).transpose(0, 1).flatten(1)
    if x.is_floating_point() and x.device.type not in WITHOUT_BAGS:
        x = x.detach() if x.requires_grad else x  # or torch would prepare a backward pass
        weights = None if weights is None else weights[0]
        return torch.embedding_bag(x.contiguous(), rows, offsets, False, 0, False, weights, True)[0]
    bags = torch.repeat_interleave(offsets.diff(), output_size=len(rows))
    out = x.new_zeros(len(offsets) - 1, x.shape[1])
    for part in _pieces(len(rows), x.shape[1], x.device):
        terms = x.index_select(0, rows[part])
        out.index_add_(0, bags[part], terms if weights is None else terms.mul_(weights.T[part]))
    return out


def runs(topology: Topology, end: str, run: int = RUN) -> list[Tensor]:
    """Offsets for summing in rounds: runs of at most `run` edges, then runs of their sums."""
    offsets, rounds = topology.compressed(end).indptr, []
    while topology.num_edges > run and (lengths := offsets.diff()).max() > run:
        counts = (lengths + run - 1) // run
        firsts = torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=torch.int32)])
        node = torch.repeat_interleave(counts)
        nth = torch.arange(len(node), dtype=torch.int32, device=node.device) - firsts[node]
        rounds.append(torch.cat([offsets[node] + run * nth, offsets[-1:]]))
        offsets = firsts
    return [*rounds, offsets]


def check_shapes(plan: Plan, shapes: Sequence[Shape]) -> None:
    """Raise unless rows of these shapes still suit `plan`. Compiled code would read past them."""
    for shape in shapes:
        fits = all(n in (1, size) for n, size in zip(shape[::-1], plan.shape[::-1]))
        if not fits or len(shape) > len(plan.shape):
            raise DGLError(
                f"A tensor now has rows of shape {tuple(shape)}, where the call had {plan.shape}. "
                "Do not resize a field, or replace its .data, before backward()."
            )


def _expanded(x: Tensor, rows: int, shape: Shape) -> Tensor:
    return x if x.shape == (rows, *shape) else x.expand(rows, *shape)
