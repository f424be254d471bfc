"""The edits that models make in `forward`, in torch's own operators, for `torch.export`."""

import torch
from torch import Tensor

from minidgl.base import EID
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.structure.traced_topology import Traced


def with_loops(old: Topology) -> Topology:
    """See `Graph.add_self_loop`."""
    nodes = torch.arange(old.num_src, dtype=old.src.dtype, device=old.device)
    return _like(old, torch.cat([old.src, nodes]), torch.cat([old.dst, nodes]))


def without_loops(state: State) -> tuple[Topology, Frame]:
    """See `Graph.remove_self_loop`."""
    old = state.topology
    eids = _no_loops(old)
    return _like(old, old.src[eids], old.dst[eids]), state.edges.select(eids)


def both_ways(state: State, skip: bool, no_loops: bool, fields: bool) -> tuple[Topology, Frame]:
    """See `Graph.add_reverse_edges`."""
    old = state.topology
    eids = torch.arange(old.num_edges, device=old.device)
    back = eids[:0] if skip else _no_loops(old) if no_loops else eids
    eids = torch.cat([eids, back])
    frame = state.edges.select(eids) if fields else state.edges.empty(eids.shape[0])
    if fields:
        frame[EID] = eids.to(state.idtype, copy=True)
    src, dst = torch.cat([old.src, old.dst[back]]), torch.cat([old.dst, old.src[back]])
    return _like(old, src, dst), frame


def _no_loops(topology: Topology) -> Tensor:
    return (topology.src != topology.dst).nonzero()[:, 0]


def _like(old: Topology, src: Tensor, dst: Tensor) -> Topology:
    return Traced(src, dst, old.num_src, old.num_dst)
