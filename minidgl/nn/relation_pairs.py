"""Relations into one type of node, as one graph between (relation, node) pairs."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.ops.typed_products import Pairs, grouped
from minidgl.structure.typed_state import Etype, typed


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
        """The (relation, node) pairs of the sources (`u`) or of the destinations (`v`)."""
        return self.topology.cached(end, _pairs, self._counts)

    def kinds(self) -> Tensor:
        """The relation of each of the destinations' pairs."""
        return self.topology.cached("v", _kinds_of_pairs, self._counts)

    def into_all(self) -> Topology:
        """The edges, from their sources to a table of all pairs, destination by destination."""
        return self.topology.cached("v", _tabled, self._counts)

    def between(self) -> Topology:
        """The edges, from their sources' pairs to their destinations'."""
        return self.topology.cached("v", _between, self._counts)

    def norm(self, powers: tuple[float, ...], dtype: torch.dtype) -> Tensor:
        """For each edge, its two ends' degrees in its relation, to these powers, multiplied."""
        return self.topology.cached("v", _norm, self._counts, powers, dtype)


def _runs(lengths: Sequence[int], device: torch.device) -> Tensor:
    return torch.repeat_interleave(torch.tensor(lengths, device=device), output_size=sum(lengths))


def _pairs(topology: Topology, end: str, counts: tuple[int, ...]) -> Pairs:
    edges = topology if end == "v" else topology.reverse()
    return grouped(edges, _runs(counts, topology.device), len(counts), run=2**31)


def _kinds_of_pairs(topology: Topology, end: str, counts: tuple[int, ...]) -> Tensor:
    return _runs(topology.cached(end, _pairs, counts).lengths, topology.device)


def _between(topology: Topology, _: str, counts: tuple[int, ...]) -> Topology:
    src, dst = (topology.cached(end, _pairs, counts).into for end in "uv")
    return Topology.shared(src.dst, dst.dst, src.num_dst, dst.num_dst)


def _tabled(topology: Topology, _: str, counts: tuple[int, ...]) -> Topology:
    cells = topology.dst * len(counts) + _runs(counts, topology.device).int()
    return Topology.shared(topology.src, cells, topology.num_src, topology.num_dst * len(counts))


def _norm(
    topology: Topology, _: str, counts: tuple[int, ...], powers: tuple, dtype: torch.dtype
) -> Tensor:
    norm = torch.ones(topology.num_edges, dtype=dtype, device=topology.device)
    for end, power in zip("uv", powers):
        if power:
            into = topology.cached(end, _pairs, counts).into
            norm *= into.degrees("v").to(dtype).pow(power).index_select(0, into.dst)
    return norm
