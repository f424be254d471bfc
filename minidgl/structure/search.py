"""Find edges by their ends."""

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


def distinct_pairs(topology: Topology) -> Tensor:
    """`u * num_dst + v` for each pair with an edge u → v, sorted."""
    return (topology.src.long() * topology.num_dst + topology.dst.long()).unique()
