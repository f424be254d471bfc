"""Relations into one type of node, as one graph between (relation, node) pairs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.structure.typed_state import Etype, typed


class Pairs(NamedTuple):
    """The (relation, node) pairs that one end of the edges has, relation by relation."""

    of_edge: Tensor
    onto: Topology  # an edge from each pair to its node
    kinds: Tensor  # each pair's relation
    lengths: list[int]  # how many pairs each relation has


class Relations:
    """The edges of `etypes`, one relation after another. The graph keeps what is built here."""

    def __init__(self, g: Graph, etypes: Sequence[Etype]) -> None:
        state = typed(g.state)
        parts = [state.relations[etype].topology for etype in etypes]
        self.sizes = [(part.num_src, part.num_dst, part.num_edges) for part in parts]
        self.topology, self._types, _ = state.merged(etypes)
        self._counts = tuple(part.num_edges for part in parts)

    def sources(self, by_type: Mapping[str, Tensor]) -> Tensor:
        """The rows of all types that send."""
        rows = [by_type[ntype] for ntype in self._types]
        return rows[0] if len(rows) == 1 else torch.cat(rows)

    def pairs(self, end: str) -> Pairs:
        """Those of the sources (`u`) or of the destinations (`v`)."""
        return self.topology.cached(end, _pairs, self._counts)

    def into(self) -> Topology:
        """The edges, from their sources to their destinations' pairs."""
        return self.topology.cached("v", _wired, self._counts, False)

    def into_all(self) -> Topology:
        """The edges, from their sources to a table of all pairs, destination by destination."""
        return self.topology.cached("v", _tabled, self._counts)

    def between(self) -> Topology:
        """The edges, from their sources' pairs to their destinations'."""
        return self.topology.cached("v", _wired, self._counts, True)

    def norm(self, powers: tuple[float, ...], dtype: torch.dtype) -> Tensor:
        """For each edge, its two ends' degrees in its relation, to these powers, multiplied."""
        return self.topology.cached("v", _norm, self._counts, powers, dtype)


def _cells(topology: Topology, end: str, counts: tuple[int, ...]) -> Tensor:
    """Each edge's place in a table of all pairs, relation by relation."""
    n = topology.count(end)
    parts = topology.ends(end).to(torch.int32 if len(counts) * n < 2**31 else torch.int64)
    return torch.cat([ids + kind * n for kind, ids in enumerate(parts.split_with_sizes(counts))])


def _has_small_table(topology: Topology, end: str, counts: tuple[int, ...]) -> bool:
    return len(counts) * topology.count(end) <= 8 * topology.num_edges


def _pairs(topology: Topology, end: str, counts: tuple[int, ...]) -> Pairs:
    cells, n = _cells(topology, end, counts), topology.count(end)
    if _has_small_table(topology, end, counts):  # which spares the sort
        used = cells.bincount() > 0
        found = used.nonzero().flatten()
        of_edge = (used.cumsum(0, dtype=torch.int32) - 1).index_select(0, cells)
    else:
        found, of_edge = cells.unique(return_inverse=True)
    kinds = found // max(n, 1)
    ids = torch.arange(len(found), dtype=torch.int32, device=topology.device)
    onto = Topology.shared(ids, (found - kinds * n).int(), len(found), n)
    return Pairs(of_edge.int(), onto, kinds, kinds.bincount(minlength=len(counts)).tolist())


def _wired(topology: Topology, _: str, counts: tuple[int, ...], both: bool) -> Topology:
    src, num_src, receivers = topology.src, topology.num_src, topology.cached("v", _pairs, counts)
    if both:
        senders = topology.cached("u", _pairs, counts)
        src, num_src = senders.of_edge, len(senders.kinds)
    return Topology.shared(src, receivers.of_edge, num_src, len(receivers.kinds))


def _tabled(topology: Topology, _: str, counts: tuple[int, ...]) -> Topology:
    parts = enumerate(topology.dst.split_with_sizes(counts))
    cells = torch.cat([ids * len(counts) + kind for kind, ids in parts])
    return Topology.shared(topology.src, cells, topology.num_src, topology.num_dst * len(counts))


def _norm(
    topology: Topology, _: str, counts: tuple[int, ...], powers: tuple, dtype: torch.dtype
) -> Tensor:
    factors = []
    for end, power in zip("uv", powers):
        if power:
            if _has_small_table(topology, end, counts):
                groups = _cells(topology, end, counts)
            else:
                groups = topology.cached(end, _pairs, counts).of_edge
            factors.append(groups.bincount().to(dtype).pow(power).index_select(0, groups))
    return factors[0] if len(factors) == 1 else factors[0].mul_(factors[1])
