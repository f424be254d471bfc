"""Topologies that are split over the ranks. An operator on one calls its `run`."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core import autograd, formula, reference, spmm
from minidgl.core.topology import Topology
from minidgl.distributed.exchange import Exchange, agree, routed, stacked, start
from minidgl.distributed.training import shared


def refuse(name: str = "") -> NoReturn:
    """Raise for the method `name`, and name the function or layer of ours that the user called."""
    names = [name]
    for frame, *_ in inspect.stack(0)[1:]:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("minidgl", "torch", "contextlib"):
            break
        if package == "minidgl" and "<" not in frame.f_code.co_qualname:  # or it is a wrapper
            names = list(dict.fromkeys([frame.f_code.co_qualname.removesuffix(".forward"), name]))
    raise DGLError(
        f"{': '.join(filter(None, names))} is not available on a part of a graph, as it would see "
        "one rank's share alone. Use it on the whole graph, before splitting that. A part gives "
        "its edges by global id as global_edges(), and its nodes as ndata[minidgl.NID]."
    )


class Spread(Topology):
    """Edges on several ranks. All code that would read their ids is refused."""

    src = dst = property(lambda _: refuse())

    def __init__(self, local: Topology, num_src: int, **degrees: Tensor) -> None:
        self.local, self.device, self.is_cpu = local, local.device, local.is_cpu
        self.num_src, self.num_dst, self.num_edges = num_src, local.num_dst, local.num_edges
        self._cache, self._degrees = {"u": {}, "v": {}}, degrees

    def degrees(self, end: str) -> Tensor:
        return self._degrees[end].to(self.device)


@dataclass(eq=False, repr=False)
class Split(Spread):
    """A rank's nodes and their in-edges. Operands have a row for each of those alone."""

    local: Topology  # the same edges, from the rank's nodes and then its halo
    halo: Exchange  # appends the halo's rows to the rank's own
    sources: Tensor  # the global ids of the nodes, rising, and then of the halo
    eids: Tensor  # the global ids of the edges, rising
    out_degrees: Tensor
    totals: dict[str, int]  # all ranks' nodes, edges, and nodes without in-edges

    def __post_init__(self) -> None:
        super().__init__(self.local, self.halo.rows, u=self.out_degrees, v=self.local.degrees("v"))
        self.sources, self.eids = self.sources.to(self.device), self.eids.to(self.device)
        self.nodes, self.has_zero_in_degree = self.sources[: self.num_src], self.totals["zero"] > 0

    @staticmethod
    def of(nodes: Tensor, src: Tensor, dst: Tensor, eids: Tensor, owners: Tensor) -> "Split":
        """From global ids, with `nodes` and `eids` rising. `owners` has each source's rank."""
        remote, count = owners != start()[0], len(nodes)
        halo, places = src[remote].long().unique(return_inverse=True)
        if max(count + len(halo), len(eids)) >= 2**31:
            raise DGLError("A rank can hold fewer than 2**31 nodes and edges. Use more ranks.")
        ask = routed(owners.new_empty(len(halo)).index_put_((places,), owners[remote]), "the halo")
        wanted = torch.searchsorted(nodes, ask(halo, "the halo's ids"))
        exchange = Exchange(count, count, wanted, ask.receives, ask.sends)
        src, dst = (torch.searchsorted(nodes, ids, out_int32=True) for ids in (src, dst))
        src[remote] = (count + ask.sent.argsort()).int()[places]
        local = Topology.shared(src, dst, count + len(halo), count)
        out_degrees = exchange(local.degrees("u"), "out-degrees", back=True)
        sizes = zip(*agree("the graph's size", (count, len(eids), local.has_zero_in_degree)))
        totals = dict(zip(("nodes", "edges", "zero"), map(sum, sizes)))
        return Split(local, exchange, torch.cat([nodes, halo[ask.sent]]), eids, out_degrees, totals)

    def with_edges(self, local: Topology) -> "Split":
        """The same sources and edges, into other destinations or on another device."""
        return replace(self, local=local)

    def on_all_ranks(self, holds: bool) -> bool:
        """Whether something `holds` on every rank, so that all may skip an exchange."""
        return all(agree("a look at a layer's cache", holds))

    def pooled(self, batch: Any, edges: bool) -> "Pooled":
        """The segments of a readout of the nodes or the `edges`."""
        return self.cached("v", Pooled, *batch.sizes.values(), batch.edge_runs, edges)

    def run(self, plan: formula.Plan, _: Topology, operands: Sequence[Tensor]) -> Tensor:
        """`autograd.run`. What is collected at the sources runs on the reversed graph."""
        what, pairs = f"an operator's {plan.reduce} into {plan.to}", zip(operands, plan.places)
        if formula.SOFTMAX.get(plan.reduce, plan.to) != "u":
            operands = [self.halo(x, what) if place == "u" else x for x, place in pairs]
            return autograd.run(plan, self.local, operands)
        other, move, order = self.cached("u", _reversed)
        operands = [move(x, what).index_select(0, order) if p == "e" else x for x, p in pairs]
        places, to = (text.translate(str.maketrans("uv", "vu")) for text in (plan.places, plan.to))
        plan = plan._replace(places=places, to=to, reduce=plan.reduce.replace("_u", "_v"))
        out = other.run(plan, other, operands)
        return move(out.index_copy(0, order, out), what, back=True) if to == "e" else out


def _reversed(split: Any, _: str) -> tuple[Split, Exchange, Tensor]:
    """The rank's out-edges, turned; the exchange that brings their rows; and their order."""
    (rank, ranks), what, local = start(), "the reversed graph", split.local
    counts = torch.tensor([split.num_dst, *split.halo.receives])
    owners = torch.tensor([rank, *range(ranks)]).repeat_interleave(counts).to(split.device)
    move = routed(owners[local.src], what)
    eids, order = move(split.eids, what).sort()
    columns = split.sources[local.dst], split.sources[local.src], torch.full_like(local.dst, rank)
    src, dst, owners = (move(x, what)[order] for x in columns)
    return Split.of(split.nodes, src, dst, eids, owners), move, order


class Pooled(Spread):
    """An edge from each row into its graph, for readouts. Every rank has a row for each graph."""

    def __init__(self, split: Any, _: str, sizes: Tensor, runs: Tensor | None, edges: bool) -> None:
        self.ids = ids = split.eids if edges else split.nodes
        if not edges or runs is None:  # an edge belongs where its destination does
            ids, runs = split.nodes[split.local.dst] if edges else ids, sizes
        graphs = torch.searchsorted(runs.cumsum(0), ids, right=True)
        local = Topology(graphs, graphs, len(runs), len(runs))
        self.sizes = stacked(local.degrees("v"), "a readout")
        super().__init__(local, len(runs), v=self.sizes.sum(0))

    def run(self, plan: formula.Plan, _: Topology, operands: Sequence[Tensor]) -> Tensor:
        """`autograd.run`, for a broadcast, a softmax or a reduction of one operand."""
        if plan.to == "e" and plan.reduce not in formula.SOFTMAX:
            return autograd.run(plan, self.local, operands)
        x, graphs = operands[0], self.local.dst
        x = x.to(reference.working_dtype(plan, [x.dtype], x.device.type))
        if plan.reduce in formula.SOFTMAX:
            x = (x - self._reduce(x.detach(), "max")[graphs]).exp()
            return (x / self._reduce(x, "sum")[graphs]).to(plan.dtype)
        if plan.reduce in ("max", "min"):  # of equal rows the first wins, and takes the gradient
            wins = (x == self._reduce(x.detach(), plan.reduce)[graphs]) | x.isnan()
            ids = torch.where(wins, reference.aligned(self.ids, x.dim()), 2**62)
            x = torch.where(ids == self._reduce(ids, "min")[graphs], x, 0)
        out, sizes = self._reduce(x, "sum"), reference.aligned(self.degrees("v"), x.dim())
        return shared((out / sizes.clamp(min=1) if plan.reduce == "mean" else out).to(plan.dtype))

    def _reduce(self, x: Tensor, op: str) -> Tensor:
        """Reduce on each rank, and then over the ranks that have rows of the graph."""
        found = stacked(spmm.send(self.local, "copy", "e", [x], op), f"a readout's {op}")
        ranks, graphs = self.sizes.nonzero(as_tuple=True)
        over_ranks = Topology(graphs, graphs, self.num_dst, self.num_dst)
        return spmm.send(over_ranks, "copy", "e", [found[ranks, graphs]], op)
