"""Small names of DGL 1.1.3 that only its programs ask for. spellings.py says where each goes."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from minidgl.base import NID, check_option
from minidgl.graph import Graph
from minidgl.hetero import CrossReducer

Frames = Sequence[dict[str, Tensor]] | None  # the fields of each node type, or of each relation


class DGLWarning(UserWarning):
    """The category of `dgl_warning`."""


def dgl_warning(message: str, category: type[Warning] = DGLWarning, stacklevel: int = 2) -> None:
    """`warnings.warn`, on behalf of the caller."""
    warnings.warn(message, category, stacklevel)


def ignore(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    """A registration with an absent part of DGL. It returns a decorator that does nothing too."""
    return lambda decorated: decorated


def register(key: Any = None, f: Any = None, override: bool = False) -> Any:
    """`ignore`, for a decorator that may be used without parentheses."""
    return key if callable(key) else f or ignore()


def get_aggregate_fn(agg: str) -> Callable[[list[Tensor], str], Tensor | None]:
    """A function of a node type's results and its name, as `HeteroGraphConv`'s `aggregate`."""
    check_option("agg", agg, ("sum", "mean", "max", "min", "stack"))
    return partial(_aggregate, agg)


def _aggregate(agg: str, inputs: list[Tensor], dsttype: str) -> Tensor | None:
    cross = CrossReducer(agg)
    for x in inputs:
        cross.add(dsttype, x)
    return cross.results().get(dsttype)


def extract_node_subframes(graph: Graph, nodes_or_device: Any, store_ids: bool = True) -> Frames:
    """The fields of each node type: all rows, on a device, or the rows in a list of ids by type."""
    frames = [dict(graph.nodes[ntype].data) for ntype in graph.ntypes]
    if not isinstance(nodes_or_device, list | tuple):
        return [{name: x.to(nodes_or_device) for name, x in frame.items()} for frame in frames]
    return [
        {name: x[ids] for name, x in frame.items()} | ({NID: ids} if store_ids else {})
        for frame, ids in zip(frames, nodes_or_device, strict=True)
    ]


def set_new_frames(graph: Graph, *, node_frames: Frames = None, edge_frames: Frames = None) -> None:
    """Replace the fields of each node type, or of each relation."""
    nodes = [graph.nodes[ntype].data for ntype in graph.ntypes]
    edges = [graph.edges[etype].data for etype in graph.canonical_etypes]
    for olds, news in (nodes, node_frames), (edges, edge_frames):
        for old, new in zip(olds, olds if news is None else news, strict=True):
            old.update(new)
            for name in old.keys() - new.keys():
                del old[name]
