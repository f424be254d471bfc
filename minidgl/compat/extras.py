"""Small names that only DGL's programs ask for. The alias puts them where DGL has them."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor, get_num_threads, set_num_threads

from minidgl.base import NID
from minidgl.graph import Graph

__all__ = [
    "DGLBlock",
    "DGLWarning",
    "dgl_warning",
    "extract_node_subframes",
    "get_num_threads",
    "set_new_frames",
    "set_num_threads",
]
Fields = dict[str, Tensor]


class _Blocks(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Graph) and value.is_block


class DGLBlock(metaclass=_Blocks):
    """For `isinstance` and annotations. A block is a `Graph` whose `is_block` is true."""


class DGLWarning(UserWarning):
    """The category of `dgl_warning`."""


def dgl_warning(message: str, category: type[Warning] = DGLWarning, stacklevel: int = 2) -> None:
    """`warnings.warn`, on behalf of the caller."""
    warnings.warn(message, category, stacklevel)


def extract_node_subframes(
    graph: Graph, nodes_or_device: Any, store_ids: bool = True
) -> list[Fields]:
    """The fields of each node type: all rows, on a device, or the rows in a list of ids by type."""
    frames = [dict(graph.nodes[ntype].data) for ntype in graph.ntypes]
    if not isinstance(nodes_or_device, list | tuple):
        return [{name: x.to(nodes_or_device) for name, x in frame.items()} for frame in frames]
    return [
        {name: x[ids] for name, x in frame.items()} | ({NID: ids} if store_ids else {})
        for frame, ids in zip(frames, nodes_or_device, strict=True)
    ]


def set_new_frames(
    graph: Graph,
    *,
    node_frames: Sequence[Fields] | None = None,
    edge_frames: Sequence[Fields] | None = None,
) -> None:
    """Replace the fields of each node type, or of each relation."""
    if node_frames is not None:
        _replace([graph.nodes[ntype].data for ntype in graph.ntypes], node_frames)
    if edge_frames is not None:
        _replace([graph.edges[etype].data for etype in graph.canonical_etypes], edge_frames)


def _replace(olds: list[Any], news: Sequence[Fields]) -> None:
    for old, new in zip(olds, news, strict=True):
        old.update(new)
        for name in old.keys() - new.keys():
            del old[name]
