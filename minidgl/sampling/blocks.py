"""Blocks: bipartite graphs that compute one layer for a few destinations."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import EID, NID, DGLError
from minidgl.graph import Graph
from minidgl.ops.checks import topology_of
from minidgl.runtime import memory
from minidgl.sampling.picks import Picked, checked_seeds, renumbered, to_tensor
from minidgl.structure.frame import Frame
from minidgl.structure.ids import Ids
from minidgl.structure.parse import topology_from
from minidgl.structure.state import State
from minidgl.structure.topology import Topology


def create_block(
    data_dict: Any,
    num_src_nodes: Any = None,
    num_dst_nodes: Any = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> Graph:
    """A block from `(src, dst)`, where each side is numbered from 0.

    As in `heterograph`, the edges and the counts may be dicts, of one relation and one type.

    >>> create_block(([0, 1, 2], [0, 0, 1])).num_dst_nodes()
    2
    """
    types, counts = ("_N", "_E", "_N"), [num_src_nodes, num_dst_nodes]
    if isinstance(data_dict, Mapping):
        keys = list(data_dict)
        if len(keys) != 1 or not isinstance(keys[0], tuple) or len(keys[0]) != 3:
            raise DGLError(
                "data_dict must have one key, (source type, edge type, destination type), but "
                f"has {keys}. minidgl has no graphs with several relations."
            )
        [(types, data_dict)] = data_dict.items()
    for i, (name, ntype) in enumerate([("num_src_nodes", types[0]), ("num_dst_nodes", types[2])]):
        if isinstance(counts[i], Mapping):
            if list(counts[i]) != [ntype]:
                raise DGLError(f"{name} has the keys {list(counts[i])}, but needs only {ntype!r}.")
            counts[i] = counts[i][ntype]
    state = State.bare(*topology_from(data_dict, tuple(counts), idtype, device), bipartite=True)
    state.types, state.is_block = types, True
    return Graph(state)


def to_block(
    g: Graph, dst_nodes: Ids = None, include_dst_in_src: bool = True, src_nodes: Ids = None
) -> Graph:
    """The edges of `g` as a block into `dst_nodes`, by default the nodes that have in-edges.

    The sources are `src_nodes`, or else the destinations and then the other nodes with out-edges.
    Fields are gathered when first read; `NID` and `EID` hold the ids in `g`.

    >>> import minidgl
    >>> block = to_block(minidgl.graph(([7, 3], [5, 5])))
    >>> block.srcdata[NID], block.dstdata[NID], block.edges()
    (tensor([5, 7, 3]), tensor([5]), (tensor([1, 2]), tensor([0, 0])))
    """
    whole = topology_of(g)
    src, dst = whole.src.cpu().numpy(), whole.dst.cpu().numpy()
    dst_nodes, dst = _placed(g, dst, np.unique(dst) if dst_nodes is None else dst_nodes, "v")
    if src_nodes is not None:
        src_nodes, src = _placed(g, src, src_nodes, "u")
    else:
        include = include_dst_in_src and not g.state.is_bipartite
        src_nodes, src = renumbered(src, dst_nodes if include else dst_nodes[:0], whole.num_src)
    ends = (to_tensor(ids, g, torch.int32) for ids in (src, dst))
    topology = Topology(next(ends), next(ends), len(src_nodes), len(dst_nodes))
    edges = rows_of(g.state.edges, g.edges("eid"))
    return _block(g, topology, src_nodes, dst_nodes, edges)


def _placed(g: Graph, ends: np.ndarray, nodes: Ids, end: str) -> tuple[np.ndarray, np.ndarray]:
    """`nodes`, checked, and the place of each of `ends` among them."""
    name = "src_nodes" if end == "u" else "dst_nodes"
    nodes = checked_seeds(g, nodes, name, end)
    distinct, counts = np.unique(nodes, return_counts=True)
    if len(distinct) < len(nodes):
        raise DGLError(f"{name} names node {distinct[counts > 1][0]} more than once.")
    found, places = renumbered(ends, nodes, g.topology.count(end))
    if len(found) > len(nodes):
        raise DGLError(
            f"An edge has node {found[len(nodes)]} at one end, but {name} lacks it. Add the node, "
            "or first keep only the edges that you want, as sample_neighbors and in_subgraph do."
        )
    return nodes, places


def block_of(g: Graph, seeds: np.ndarray, picked: Picked) -> Graph:
    """The block of edges that were picked for `seeds`. They need no sort to make its CSC."""
    nodes, places = renumbered(picked.ends, seeds, g.topology.num_src)
    indptr, indices = (to_tensor(x, g, torch.int32) for x in (picked.offsets, places))
    # Most models never ask which edges these are, so even their ids wait until they are read.
    slots = to_tensor(picked.slots, g, torch.int32)
    eids = partial(_edge_ids, picked.topology, picked.end, slots, g.idtype)
    edges = g.state.edges.mapped(partial(_edge_rows, eids), len(slots))
    edges.columns[EID] = eids
    return _block(g, Topology.from_csc(indptr, indices, len(nodes)), nodes, seeds, edges)


def _edge_ids(topology: Topology, end: str, slots: Tensor, idtype: torch.dtype) -> Tensor:
    return topology.compressed(end).eids.index_select(0, slots).to(idtype)


def _edge_rows(eids: Callable[[], Tensor], x: Tensor) -> Tensor:
    return _rows(eids(), x)


def _block(g: Graph, topology: Topology, src: np.ndarray, dst: np.ndarray, edges: Frame) -> Graph:
    state = g.state
    sources = rows_of(state.src, to_tensor(src, g), "srcdata")
    targets = rows_of(state.dst, to_tensor(dst, g), "dstdata")
    return Graph(State(topology, sources, targets, edges, state.idtype, state.types, is_block=True))


def rows_of(frame: Frame, ids: Tensor, name: str | None = None) -> Frame:
    """The rows `ids` of a frame, with a copy of them as `NID`, which is `EID` too."""
    rows = frame.mapped(partial(_rows, ids), len(ids), name)
    rows.columns[NID] = ids.clone  # a copy, as the other fields are still to be gathered by them
    return rows


def _rows(ids: Tensor, x: Tensor) -> Tensor:
    """`x[ids]`, on huge pages where no gradient forbids `out=`: they fill much faster."""
    if x.requires_grad or x.dim() < 2 or x.layout is not torch.strided:
        return x.index_select(0, ids)
    out = memory.empty((len(ids), *x.shape[1:]), x.dtype, x.device)
    return torch.index_select(x, 0, ids, out=out)
