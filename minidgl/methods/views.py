"""`g.ndata`, `g.nodes[ids].data` and the like: live views of a graph's frames."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, is_all
from minidgl.structure import host
from minidgl.structure.ids import checked_ids
from minidgl.structure.rows import write_rows

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Data(MutableMapping[str, Tensor]):
    """A dict of a graph's fields at one place: all their rows, or the rows `ids`."""

    def __init__(self, graph: Graph, place: str, ids: Tensor | None = None) -> None:
        self._graph, self._place, self._ids = graph, place, ids

    def __getitem__(self, field: str) -> Tensor:
        x = self._graph.state.frame(self._place)[field]
        return x if self._ids is None else x.index_select(0, self._ids)

    def __setitem__(self, field: str, value: Tensor) -> None:
        write_rows(self._graph.state.frame(self._place), {field: value}, self._ids)

    def update(self, *args: Any, **fields: Tensor) -> None:
        """Store several fields: all of them, or none if one is bad."""
        write_rows(self._graph.state.frame(self._place), dict(*args, **fields), self._ids)

    def __delitem__(self, field: str) -> None:
        if self._ids is not None:
            raise DGLError(
                f"Cannot delete {field!r} from some rows only; delete it from ndata or edata."
            )
        del self._graph.state.frame(self._place)[field]

    def __contains__(self, field: object) -> bool:
        return field in self._graph.state.frame(self._place)

    def __iter__(self) -> Iterator[str]:
        return iter(self._graph.state.frame(self._place))

    def __len__(self) -> int:
        return len(self._graph.state.frame(self._place))

    def __repr__(self) -> str:
        return repr(dict(self))


class DataByType(MutableMapping[str, Any]):
    """`ndata` of a bipartite graph: each field is a dict from node type to tensor."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __getitem__(self, field: str) -> dict[str, Tensor]:
        state = self._graph.state
        sides = zip(state.types[::-2], (state.dst, state.src))  # a block's one type is its sources
        return {ntype: frame[field] for ntype, frame in sides if field in frame} or state.src[field]  # type: ignore[return-value]

    def __setitem__(self, field: str, values: dict[str, Tensor]) -> None:
        if not isinstance(values, dict):
            raise DGLError(
                f"This graph has two sets of nodes, so ndata[{field!r}] takes a dict by node "
                "type. To set one side, use srcdata or dstdata."
            )
        state = self._graph.state.copy()
        for ntype, value in values.items():
            state.frame(state.node_place(ntype))[field] = value
        self._graph.state = state

    def __delitem__(self, field: str) -> None:
        self[field]  # raises if it is missing
        for frame in self._graph.state.src, self._graph.state.dst:
            frame.pop(field, None)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._graph.state.src, *self._graph.state.dst]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))


class Rows(NamedTuple):
    """Some nodes or edges of a graph."""

    data: Data


def _everything(key: Any) -> bool:
    return is_all(key) or (isinstance(key, slice) and key == slice(None))


class Nodes:
    """`g.nodes()` gives the ids, and `g.nodes[ids].data` or `g.nodes[ntype].data` the fields."""

    def __init__(self, graph: Graph, place: str | None = None) -> None:
        self._graph, self._place = graph, place

    def _find(self, ntype: str | None) -> str:
        state = self._graph.state
        if self._place and ntype in (None, state.types[0 if self._place == "u" else 2]):
            return self._place
        return state.node_place(ntype)

    def __call__(self, ntype: str | None = None) -> Tensor:
        count = self._graph.topology.count(self._find(ntype))
        return torch.arange(count, dtype=self._graph.idtype, device=self._graph.device)

    def __getitem__(self, key: Any) -> Rows:
        ids, ntype = key, None
        if isinstance(key, tuple) and key and isinstance(key[-1], str):
            ids, ntype = key
        elif isinstance(key, str) and not is_all(key):
            ids, ntype = ALL, key
        place, topology = self._find(ntype), self._graph.topology
        if _everything(ids):
            return Rows(Data(self._graph, place))
        ids = checked_ids(ids, "nodes[...]", topology.count(place), "nodes", topology.device)
        return Rows(Data(self._graph, place, ids.clone()))

    def __iter__(self) -> Iterator[Tensor]:
        raise TypeError("g.nodes is not iterable; call it: g.nodes()")


class Edges:
    """`g.edges()` gives the ids, and `g.edges[eids].data` or `g.edges[u, v].data` the fields."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(self, form: str = "uv", order: str | None = "eid", etype: Any = None) -> Any:
        return self._graph.all_edges(form, order, etype)

    def __getitem__(self, key: Any) -> Rows:
        if _everything(key):
            return Rows(Data(self._graph, "e"))
        if isinstance(key, str) or (isinstance(key, tuple) and len(key) == 3):
            self._graph.state.check_etype(key)
            return Rows(Data(self._graph, "e"))
        eids = self._graph._edge_selection(key).copy()
        return Rows(Data(self._graph, "e", host.tensor(eids, self._graph.device)))

    def __iter__(self) -> Iterator[Tensor]:
        raise TypeError("g.edges is not iterable; call it: g.edges()")
