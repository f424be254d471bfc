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


def distinct_pairs(topology: Topology, both_ways: bool = False) -> Tensor:
    """`u * num_dst + v` for each pair with an edge u → v (or v → u), sorted."""
    src, dst = topology.src.long(), topology.dst.long()
    keys = src * topology.num_dst + dst
    return (torch.cat([keys, dst * topology.num_dst + src]) if both_ways else keys).unique()
