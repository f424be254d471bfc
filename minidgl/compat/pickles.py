"""Open the pickles that DGL wrote. The classes here take the place of those that a pickle names.

Since DGL 0.5 a graph is pickled as its `__dict__`. That holds lists of frames, the names of the
types, and an index whose state is a version, some bytes, and two or three id tensors a relation.
"""

from contextvars import ContextVar
from typing import Any, NoReturn

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core import frame
from minidgl.data.dataset import Parsed
from minidgl.files.dgl_format import MISFIT, Records, checked_edges, checked_state
from minidgl.files.paths import blamed
from minidgl.graph import Graph
from minidgl.hetero import HeteroGraph, graph_of
from minidgl.init import zero_initializer
from minidgl.runtime import private
from minidgl.structure.typed_state import typed

COO, CSR = 1, 2  # DGL turns CSC into CSR to pickle it
# DGL's attributes that follow from the others; and our names for those of its data sets.
DERIVED = {"_canonical_etypes", "_etype2canonical", "_etypes_invmap", "_is_unibipartite"}
OUR_ATTRIBUTE = {"graph_lists": "graphs", "graph_labels": "labels", "_num_classes": "num_classes"}
_WAITING: ContextVar[list[tuple[Graph, dict[str, Any]]]] = ContextVar("waiting")


def refuse_old(*args: Any) -> NoReturn:
    """Raise the error for a layout from before DGL 0.5."""
    raise DGLError(
        "This pickle has an older layout, of DGL 0.4 or before; those of 0.5 to 2.3 open. With "
        "the DGL that wrote it, save the graphs' edges and fields as tensors."
    )


class Old:
    """Any class that only those layouts name."""

    __new__: Any = refuse_old


class Record:
    """An object of DGL's, of which only the pickled state is kept."""

    def __setstate__(self, state: Any) -> None:
        self.state = state


class Edges(Record):
    """DGL's `HeteroPickleStates`."""

    def __setstate__(self, state: Any) -> None:
        if not isinstance(version := state[0], int):
            refuse_old()
        if version not in (0, 1, 2):
            raise DGLError(
                f"This pickle of a DGL graph has layout {version}, where DGL 0.5 to 2.3 write 0 to "
                "2. It is damaged, or a newer DGL wrote it."
            )
        self.state = state


class Scheme(frame.Scheme):
    """DGL pickles the dtype by its name."""

    @classmethod
    def _reconstruct_scheme(cls, shape: tuple[int, ...], dtype: str) -> frame.Scheme:
        return frame.Scheme(shape, getattr(torch, dtype))


class _IsBlock(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Graph) and value.is_block


class DGLBlock(Graph, metaclass=_IsBlock):
    """For pickles, `isinstance` and annotations. A block is a `Graph` whose `is_block` is true."""


def new_object(cls: type) -> Any:
    """How a pickle makes an object of DGL's C++ library."""
    if not issubclass(cls, Record):  # the index and matrices of DGL 0.4
        refuse_old()
    return cls()


def install() -> None:
    """Let graphs and the built-in data sets take DGL's pickled state, besides our own."""
    restore_ours, legacy_load = Graph.__setstate__, private.legacy_load

    def restore(g: Graph, saved: Any) -> None:
        if isinstance(saved, tuple):
            refuse_old()
        if "_graph" not in saved and "_node_frames" not in saved:
            restore_ours(g, saved)
        elif (waiting := _WAITING.get(None)) is not None:
            waiting.append((g, saved))
        else:
            _restore_graph(g, dict(saved))

    def load_then_restore(*args: Any, **kwargs: Any) -> Any:
        """In torch's format from before zip files, tensors get their values after unpickling."""
        token = _WAITING.set(waiting := list[Any]())
        try:
            loaded = legacy_load(*args, **kwargs)
        finally:
            _WAITING.reset(token)
        for g, saved in waiting:
            _restore_graph(g, dict(saved))
        return loaded

    Graph.__setstate__ = restore  # type: ignore[assignment]
    Parsed.__setstate__ = _restore_dataset  # type: ignore[attr-defined]
    private.replace_legacy_load(load_then_restore)


@blamed("This pickle of a DGL graph is damaged")
def _restore_graph(g: Graph, saved: dict[str, Any]) -> None:
    """Fill `g`, taking DGL's attributes out of `saved`. Those that are left are the user's."""
    version, header, tensors = saved.pop("_graph").state.state
    records, arrays = Records(bytes(header)), (x.numpy(force=True) for x in tensors)
    meta, relations = records.metagraph(), []
    counts = records.numbers(f"<{records.count()}q")
    records.at += version == 2  # version 2 adds a byte for whether the graph was pinned
    for u, v in zip(meta.src, meta.dst):
        (layout,) = records.numbers("<i")
        if layout not in (COO, CSR):
            raise ValueError("the edges are in an unknown format")
        records.at += 2 if layout == COO else 1  # hints on how they are sorted
        ids = next(arrays), next(arrays), next(arrays) if layout == CSR else None
        relations.append(checked_edges(*ids, counts[u], counts[v], compressed=layout == CSR))

    nodes, edges = ([vars(x) for x in saved.pop(key)] for key in ("_node_frames", "_edge_frames"))
    rows = [*counts, *(len(relation.src) for relation in relations)]
    unread = records.at != len(header) or next(arrays, None) is not None
    if unread or rows != [x["_num_rows"] for x in nodes + edges]:
        raise ValueError(MISFIT)
    by_type = saved.pop("_ntypes"), saved.pop("_etypes"), _fields(nodes), _fields(edges)
    _, destinations = saved.pop("_srctypes_invmap"), saved.pop("_dsttypes_invmap")
    block_dst = list(destinations.values()) if issubclass(type(g), DGLBlock) else []
    state = checked_state(meta, relations, counts, *by_type, block_dst, tensors[0].device)

    whole = typed(state)
    for ours, theirs in zip(map(whole.frame, [*whole.nodes, *whole.relations]), nodes + edges):
        given = {None: theirs["_default_initializer"], **theirs["_initializers"]}
        ours.initializers = {
            field: f for field, f in given.items() if field or f not in (None, zero_initializer)
        }
    made = graph_of(state)
    for key in "batch_num_nodes", "batch_num_edges":
        sizes = saved.pop(f"_{key}")
        if sizes and any(len(x) > 1 for x in sizes.values()):  # DGL caches a single graph's too
            getattr(made, f"set_{key}")(sizes)

    if type(g) in (Graph, DGLBlock):
        g.__class__ = type(made)
    elif isinstance(made, HeteroGraph):  # the user's subclass, which needs those methods too
        g.__class__ = type(type(g).__name__, (type(g), HeteroGraph), {})
    vars(g).update({name: x for name, x in saved.items() if name not in DERIVED})
    g._hold(made.state)


def _fields(frames: list[dict[str, Any]]) -> list[dict[str, Tensor]]:
    return [{name: _tensor(x.state) for name, x in found["_columns"].items()} for found in frames]


def _tensor(column: dict[str, Any]) -> Tensor:
    """A subgraph's column may be its parent's tensor and the rows to take from it."""
    storage, index = column["storage"], column.get("index")
    return storage if index is None else storage.index_select(0, index)


def _restore_dataset(dataset: Parsed, saved: dict[str, Any]) -> None:
    """Give what DGL's built-in data sets hold our names too."""
    renamed = {OUR_ATTRIBUTE[name]: saved[name] for name in saved.keys() & OUR_ATTRIBUTE}
    single = [saved[name] for name in ("_graph", "_g") if name in saved]
    vars(dataset).update({"graphs": single[-1:]} | renamed | saved)
