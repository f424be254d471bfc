"""Find edges by their ends, in time that depends on the answer and not on the graph."""

import torch
from torch import Tensor

from minidgl.structure.topology import Topology


def ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """`range(start, start + length)` for each pair, one after another."""
    shifts = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts), device=starts.device)


def incident_edges(topology: Topology, end: str, nodes: Tensor) -> Tensor:
    """The ids of the edges whose `end` is in `nodes`, node by node."""
    indptr, _, eids = topology.compressed(end)
    return eids[ranges(indptr[nodes], topology.degrees(end)[nodes])].long()


def sorted_pairs(topology: Topology, end: str = "u") -> tuple[Tensor, Tensor]:
    """A key per edge that sorts by `end` and then the other end, sorted; and the edge ids."""
    other = "v" if end == "u" else "u"
    keys = topology.ends(end).long() * topology.count(other) + topology.ends(other)
    keys, eids = keys.sort(stable=True)
    return keys, eids


def distinct_pairs(topology: Topology, both_ways: bool = False) -> Tensor:
    """`u * num_dst + v` for each pair with an edge u → v (or v → u), sorted."""
    src, dst = topology.src.long(), topology.dst.long()
    keys = src * topology.num_dst + dst
    return (torch.cat([keys, dst * topology.num_dst + src]) if both_ways else keys).unique()


def edges_between(topology: Topology, u: Tensor, v: Tensor) -> Tensor:
    """The lowest id of an edge `u[i]` → `v[i]` for each `i`, or -1 if there is none."""
    if topology.num_edges == 0:
        return torch.full_like(u, -1)
    keys, eids = topology.cached("u", sorted_pairs)
    wanted = u * topology.num_dst + v
    at = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return torch.where(keys[at] == wanted, eids[at], -1)
