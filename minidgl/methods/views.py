"""`g.ndata`, `g.nodes[ids].data` and the like: live views of a graph's frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, overload

import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, is_all
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.structure import numpy_view
from minidgl.structure.categories import with_words, words_of
from minidgl.structure.frame_edits import write_rows
from minidgl.structure.typed_state import graph_fields, typed
from minidgl.typing import EType, NType

if TYPE_CHECKING:
    from minidgl.graph import Graph

V = TypeVar("V")
Ends = tuple[Tensor, ...]  # `(src, dst)` or `(src, dst, eid)`
Form = Literal["uv", "all"]  # the forms that give `Ends`
Eid = Literal["eid"]  # and the one that gives ids alone


def no_attribute(self: object, name: str) -> Any:
    """The `__getattr__` of a graph and its views, which says where fields are."""
    if hasattr(type(self), name):  # a property's own error
        return object.__getattribute__(self, name)
    advice = f"A field is g.ndata[{name!r}] or g.edata[{name!r}], and the edges are g.edges()."
    raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}. {advice}")


class FieldView(MutableMapping[str, V]):
    """The fields of a graph at some places. It looks its frames up anew, as scopes replace them."""

    __slots__ = "_graph", "_ids", "_place", "_places"  # so `g.ndata.h = x` raises, and is not lost
    _frames: Callable[[], dict[Any, Frame]]
    __getattr__ = no_attribute

    def __setitem__(self, field: str, value: V) -> None:
        self.update({field: value})

    def __contains__(self, field: object) -> bool:
        return any([field in frame for frame in self._frames().values()])

    def __iter__(self) -> Iterator[str]:
        return iter({field: None for frame in self._frames().values() for field in frame})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))


class Data(FieldView[Tensor]):
    """A dict of a graph's fields at one place: all their rows, or the rows `ids`."""

    __slots__ = ()

    def __init__(self, graph: Graph, place: Any, ids: Tensor | None = None) -> None:
        self._graph, self._place, self._ids = graph, place, ids

    def _frame(self, writable: bool = False) -> Frame:
        return self._graph.state.frame(self._place)

    def _frames(self) -> dict[Any, Frame]:
        return {None: self._frame()}

    def __getitem__(self, field: str) -> Tensor:
        x = self._frame()[field]
        return x if self._ids is None else with_words(x.index_select(0, self._ids), words_of(x))

    def update(self, *args: Any, **fields: Tensor) -> None:
        """Store several fields: all of them, or none if one is bad."""
        write_rows(self._frame(writable=True), dict(*args, **fields), self._ids)

    def __delitem__(self, field: str) -> None:
        if self._ids is not None:
            raise DGLError(f"Cannot delete {field!r} from some rows only; use ndata or edata.")
        del self._frame(writable=True)[field]


class GraphData(Data):
    """`g.gdata`. Copies of a state share that frame, so each write goes to a new one."""

    def _frame(self, writable: bool = False) -> Frame:
        frame = graph_fields(self._graph.state)
        return self._store(frame.copy()) if writable else frame

    def clear(self) -> None:
        """Remove all fields, even those of a batch that this graph no longer is."""
        self._store(None)

    def _store(self, frame: Any) -> Any:
        for state in typed(self._graph.state).relations.values():
            state.gdata = frame
        return frame


class FieldByType(dict[Any, Tensor]):
    """`g.ndata[field]` with several types: a dict by type, whose writes reach the graph.

    Once the graph has entered or left a scope it is only a dict, so no write escapes a scope.
    """

    view: Any = None  # with `field`, what this was read from; and its frames at that time
    field: str
    frames: dict[Any, Frame]

    def __setitem__(self, name: Any, x: Tensor) -> None:
        name = name if self.view is None else self.view._named(name, self.field)
        if self._is_live(name):
            self.frames[name][self.field] = x
        super().__setitem__(name, x)

    def __delitem__(self, name: Any) -> None:
        super().__delitem__(name)
        if self._is_live(name):
            self.frames[name].columns.pop(self.field, None)

    def _is_live(self, name: Any) -> bool:
        view = self.view
        return view is not None and view._graph.state.frame(view._places[name]) is self.frames[name]

    update, setdefault = MutableMapping.update, MutableMapping.setdefault

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class DataByType(FieldView[Any]):
    """Fields at several places: each is a dict from type to tensor, for the types that have it."""

    __slots__ = ()

    def __init__(self, graph: Graph, places: dict[Any, Any]) -> None:
        self._graph, self._places = graph, places

    def _frames(self) -> dict[Any, Frame]:
        state = self._graph.state
        return {name: state.frame(place) for name, place in self._places.items()}

    def __getitem__(self, field: str) -> dict[Any, Tensor]:
        frames = self._frames()
        found = FieldByType({name: x[field] for name, x in frames.items() if field in x})
        found.view, found.field, found.frames = self, field, frames
        return found

    def _named(self, name: Any, field: str) -> Any:
        """The key of the type `name`, which for a relation may be its bare name."""
        if name not in self._places and isinstance(next(iter(self._places)), tuple):
            name = self._graph.to_canonical_etype(name)
        if name not in self._places:
            raise DGLError(f"{field!r} names {name!r}, but the types are {list(self._places)}.")
        return name

    def update(self, *args: Any, **fields: Any) -> None:
        """Store several fields: all of them, or none if one is bad."""
        frames, writes = self._frames(), []
        for field, values in dict(*args, **fields).items():
            if not hasattr(values, "items"):  # a ParameterDict is no Mapping
                raise DGLError(
                    f"The field {field!r} takes a dict by type, of {list(frames)}. To set one, use "
                    "nodes[ntype].data or edges[etype].data, or srcdata or dstdata."
                )
            for name, x in values.items():
                frame = frames[self._named(name, field)]
                frame.check(field, x, frame.rows)
                writes.append((frame, field, x))
        for frame, field, x in writes:
            frame[field] = x

    def __delitem__(self, field: str) -> None:
        for frame in self._frames().values():
            frame.columns.pop(field, None)

    def pop(self, field: str, default: Any = None) -> Any:
        """Remove the field, and return it as a plain dict; or `default` if no type has it."""
        found = dict(self[field])
        del self[field]
        return found if found or default is None else default

    def setdefault(self, field: str, default: Any = None) -> Any:
        """The field, after storing `default` as it if no type has it."""
        self.update({} if field in self else {field: default})
        return self[field]

    def get(self, field: str, default: Any = None) -> Any:
        """The field, or `default` if no type has it."""
        return self[field] or default


def fields_at(graph: Graph, side: str | None) -> Any:
    """The fields of the sources, destinations or edges, or of all nodes; by type, if several."""
    state = graph.state
    if isinstance(state, State) and (side or not state.is_bipartite):
        return Data(graph, side or "u")
    whole = typed(state)
    if side == "e":
        places: dict[Any, Any] = {etype: etype for etype in whole.relations}
    else:
        places = {name: state.node_place(name, side) for name in whole.places(side)}
    if len(places if side else whole.nodes) == 1:
        return Data(graph, places.popitem()[1])
    return DataByType(graph, places)


class OfType:
    """A graph as a batch of its nodes sees it, which has their type as the only destination."""

    def __init__(self, graph: Graph, ntype: str) -> None:
        self._graph, self.dsttypes = graph, [ntype]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)


class Rows(NamedTuple):
    """Some nodes or edges of a graph."""

    data: Data


def _everything(key: Any) -> bool:
    return key is None or is_all(key) or (isinstance(key, slice) and key == slice(None))


class Nodes:
    """`g.nodes()` gives the ids, and `g.nodes[ids].data` or `g.nodes[ntype].data` the fields."""

    def __init__(self, graph: Graph, side: str | None = None) -> None:
        self._graph, self._side = graph, side

    def __call__(self, ntype: NType | None = None) -> Tensor:
        state = self._graph.state
        frame = state.frame(state.node_place(ntype, self._side))
        return torch.arange(frame.rows, dtype=state.idtype, device=frame.device)

    def __getitem__(self, key: Any) -> Rows:
        ids, ntype = key, None
        if isinstance(key, tuple) and key and isinstance(key[-1], str):
            ids, ntype = key
        elif isinstance(key, str) and not is_all(key):
            ids, ntype = ALL, key
        state = self._graph.state
        place = state.node_place(ntype, self._side)
        if _everything(ids):
            return Rows(Data(self._graph, place))
        ids = numpy_view.checked(ids, "nodes[...]", state.frame(place).rows, "nodes")
        return Rows(Data(self._graph, place, numpy_view.tensor(ids, state.device)))

    def __iter__(self) -> Iterator[Tensor]:
        raise TypeError("g.nodes is not iterable; call it: g.nodes()")


class Edges:
    """`g.edges()` gives the ids, and `g.edges[eids].data` or `g.edges[u, v].data` the fields."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @overload
    def __call__(
        self, form: Eid, order: str | None = "eid", etype: EType | None = None
    ) -> Tensor: ...
    @overload
    def __call__(
        self, form: Form = "uv", order: str | None = "eid", etype: EType | None = None
    ) -> Ends: ...
    def __call__(
        self, form: str = "uv", order: str | None = "eid", etype: EType | None = None
    ) -> Any:
        return self._graph.all_edges(form, order, etype)

    def __getitem__(self, key: Any) -> Rows:
        named = isinstance(key, str) or (isinstance(key, tuple) and len(key) == 3)
        g = self._graph._relation(key if named and not is_all(key) else None)
        if named or _everything(key):
            return Rows(g.edata)
        return Rows(Data(g, "e", numpy_view.tensor(g._edge_selection(key), g.device)))

    def __iter__(self) -> Iterator[Tensor]:
        raise TypeError("g.edges is not iterable; call it: g.edges()")
