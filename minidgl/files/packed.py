"""Many graphs as a few long tensors, which is how files hold them."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.structure.ids import MAX_COUNT
from minidgl.structure.state import State
from minidgl.structure.topology import Topology

CATEGORIES = "_categories"  # the attribute in which a tensor of codes carries its words


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would take two thirds of the time of making many small graphs."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@collector_paused()
def unpack(
    sizes: np.ndarray,
    src: Tensor,
    dst: Tensor,
    fields: Sequence[Mapping[str, Tensor]],
    idtype: torch.dtype = torch.int64,
    copy: bool = True,
) -> list[State]:
    """Cut long tensors into graphs, or raise `ValueError` if they do not fit together.

    `sizes` has a row (sources, destinations, edges) per graph, and each graph's ids start at 0.
    `fields` is (ndata, edata), or (srcdata, dstdata, edata) for bipartite graphs. Without
    `copy`, the graphs' fields are views.
    """
    bipartite = len(fields) == 3
    if sizes.size and not 0 <= sizes.min() <= sizes.max() <= MAX_COUNT:
        raise ValueError(f"a graph's number of nodes or edges is outside 0 to {MAX_COUNT:,}")
    if not bipartite and (sizes[:, 0] != sizes[:, 1]).any():
        raise ValueError("a graph has two different numbers of nodes")
    ends = [_cut_ids(ids, sizes[:, 2], sizes[:, side]) for side, ids in enumerate((src, dst))]
    states = [
        State.bare(Topology.shared(u, v, num_src, num_dst), idtype, bipartite)
        for u, v, (num_src, num_dst, _) in zip(*ends, sizes.tolist())
    ]
    for place, columns in zip("uve" if bipartite else "ue", fields):
        for name, x in columns.items():
            parts = _cut(x, sizes[:, "uve".index(place)], f"the field {name!r}", copy)
            for state, part in zip(states, parts):
                state.frame(place).columns[name] = part
    return states


def copied(x: Tensor) -> Tensor:
    """`x.clone()`, but a large one in NumPy's memory, whose huge pages fill much faster."""
    if x.nbytes < 2**22:
        return x.clone()
    return torch.from_numpy(np.empty(x.nbytes, np.uint8)).view(x.dtype).view(x.shape).copy_(x)


def _cut(x: Tensor, counts: np.ndarray, what: str, copy: bool) -> Sequence[Tensor]:
    if x.dim() == 0 or len(x) != counts.sum():
        raise ValueError(f"{what} needs {counts.sum()} rows, but has shape {tuple(x.shape)}")
    if len(counts) == 1:
        return [copied(x) if copy else x]
    # Copies, since pickling a view writes out the whole tensor.
    split: Callable[..., Any] = torch.split_with_sizes_copy if copy else torch.split
    return split(x, counts.tolist())


def _cut_ids(ids: Tensor, num_edges: np.ndarray, num_nodes: np.ndarray) -> Sequence[Tensor]:
    if ids.dtype is not torch.int32 or ids.shape != (num_edges.sum(),):
        raise ValueError(f"{num_edges.sum()} edges have {tuple(ids.shape)} ids of {ids.dtype}")
    used = num_edges > 0
    starts = (num_edges.cumsum() - num_edges)[used]
    # Read as unsigned, a negative id is too large.
    if (np.maximum.reduceat(ids.numpy().view(np.uint32), starts) >= num_nodes[used]).any():
        raise ValueError("an edge ends at a node that its graph does not have")
    return _cut(ids, num_edges, "the list of edges", copy=True)
