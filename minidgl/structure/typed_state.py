"""`Typed`: any graph's state as frames by node type and states by relation.

Whatever renumbers, joins or copies is written once, on this form: `typed` takes a state apart,
and `assemble` puts one together. An ordinary graph is the case of one type and one relation.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.structure import numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.members import Members
from minidgl.structure.numpy_view import Array
from minidgl.structure.traced_topology import Traced
from minidgl.typing import CanonicalEType

Etype = CanonicalEType
Wiring = dict[Etype, tuple[Topology, Frame]]
DST = "DST/"  # a block has each node type twice, and this starts the key of the destinations


class Typed:
    """A frame for each set of nodes, and for each relation a `State` that shares two of them.

    In a batch, `sizes` holds each set's number of nodes in each graph.
    """

    def __init__(
        self,
        nodes: dict[str, Frame],
        relations: dict[Etype, State],
        sizes: dict[str, Tensor] | None = None,
    ) -> None:
        self.nodes, self.relations, self.sizes = nodes, relations, sizes
        first = next(iter(relations.values()))
        self.idtype, self.is_block, self.device = first.idtype, first.is_block, first.edges.device
        self._names: dict[Any, Any] = {}  # caches what depends on the types' names alone
        self._merged: dict[Any, Any] = {}

    @property
    def gdata(self) -> Frame | None:
        """The fields of whole graphs, which every relation holds."""
        return next(iter(self.relations.values())).gdata

    def __getattr__(self, name: str) -> Any:
        """Code for one relation reads that one, or is told that there are several."""
        if name not in ("topology", "src", "dst", "edges", "types", "batch", "is_bipartite"):
            raise AttributeError(name)
        if len(self.relations) > 1:
            raise DGLError(
                f"This needs a graph of one relation, but got one with {list(self.relations)}. "
                "Pick one with g[etype], run a layer on each with nn.HeteroGraphConv, or merge "
                "them with to_homogeneous(g)."
            )
        return getattr(next(iter(self.relations.values())), name)

    # Names

    def ends(self, etype: Etype) -> tuple[str, str]:
        """The keys of a relation's sources and destinations."""
        return ends_of(self.nodes, etype)

    def places(self, side: str | None = None) -> dict[str, str]:
        """The key of each type that sends (`u`), receives (`v`), or does either."""
        if side not in self._names:
            last = {self.ends(etype)[1] for etype in self.relations}
            if not self.is_block and any(etype[0] in last for etype in self.relations):
                keys = list(self.nodes)
            else:  # no node does both
                receives = {key: key in last or key.startswith(DST) for key in self.nodes}
                keys = [key for key in self.nodes if side in (None, "uv"[receives[key]])]
            found: dict[str, str] = {}
            for key in keys:
                found.setdefault(key.removeprefix(DST), key)
            self._names[side] = found
        return self._names[side]

    def node_place(self, ntype: Any, side: str | None = None) -> str:
        """The key of the nodes `ntype`, which may be None if there is no choice."""
        places = self.places(side)
        if ntype is None and len(places if side else self.nodes) == 1:
            return next(iter(places.values()))
        if isinstance(ntype, str):
            if ntype in places:
                return places[ntype]
            if side is None and ntype[:4] in ("SRC/", DST):
                return self.node_place(ntype[4:], "v" if ntype[:4] == DST else "u")
        kind = {None: "node", "u": "source", "v": "destination"}[side]
        raise DGLError(f"ntype is {ntype!r}, but this graph's {kind} types are {list(places)}.")

    def matching(self, name: Any) -> list[Etype]:
        """The relations that `name` stands for: a triple, in which `:` is any, or a bare name."""
        if name is None:
            return list(self.relations)
        pattern = name if isinstance(name, tuple) else (slice(None), name, slice(None))
        fixed = [(i, part) for i, part in enumerate(pattern) if not isinstance(part, slice)]
        found = list(self.relations) if len(pattern) == 3 else []
        for i, part in fixed:
            found = [etype for etype in found if isinstance(part, str) and etype[i] == part]
        if not found:
            raise DGLError(
                f"etype is {name!r}, but this graph's relations are {list(self.relations)}."
            )
        return found

    def etype(self, name: Any) -> Etype:
        """The one relation that `name` stands for."""
        names = type(name) is tuple and all([type(part) is str for part in name])
        if names and name in self.relations:
            return name
        if type(name) is str and len(self.relations) > 8 and not private.tracing():
            if "etypes" not in self._names:  # a search would make a loop over relations quadratic
                counts = Counter(etype[1] for etype in self.relations)
                self._names["etypes"] = {e[1]: e for e in self.relations if counts[e[1]] == 1}
            if name in self._names["etypes"]:
                return self._names["etypes"][name]
        if len(found := self.matching(name)) > 1:
            raise DGLError(f"etype is {name!r}, which could be any of {found}. Name one of them.")
        return found[0]

    def metapath(self, names: Any) -> list[Etype]:
        """The relations `names`, of which each must start where the one before it ends."""
        if isinstance(names, str) or not len(names):
            raise DGLError(f"metapath must list some of {list(self.relations)}, but is {names!r}.")
        steps = [self.etype(name) for name in names]
        for before, after in pairwise(steps):
            if self.ends(before)[1] != after[0]:
                raise DGLError(f"In the metapath, {after} does not start where {before} ends.")
        return steps

    def frame(self, place: Any) -> Frame:
        """The fields of the nodes with this key, or of the edges of this relation."""
        return self.nodes[place] if isinstance(place, str) else self.relations[place].edges

    # Arguments that may be dicts by type

    def by_ntype(self, value: Any, name: str, side: str | None = None) -> dict[str, Any]:
        """`value` as a dict by key."""
        if isinstance(value, Mapping):
            return {self.node_place(ntype, side): x for ntype, x in value.items()}
        if len(self.nodes) > 1:
            raise DGLError(f"{name} must be a dict by node type, of {list(self.places())}.")
        return dict.fromkeys(self.nodes, value)

    def only_type(self, nodes: Any, ntype: str) -> Any:
        """`nodes`; but with one relation, ids that are not in a dict are of the type `ntype`."""
        return nodes if isinstance(nodes, Mapping) or len(self.relations) > 1 else {ntype: nodes}

    def by_etype(self, value: Any, name: str, shared: bool = False) -> dict[Etype, Any]:
        """`value` as a dict by triple. If `shared`, a bare name serves all that have it."""
        if not isinstance(value, Mapping):
            if len(self.relations) > 1:
                raise DGLError(f"{name} must be a dict by relation, of {list(self.relations)}.")
            return dict.fromkeys(self.relations, value)
        found = {}
        for key, x in value.items():
            several = shared and not isinstance(key, tuple)
            for etype in self.matching(key) if several else [self.etype(key)]:
                if etype in found and not shared:
                    raise DGLError(f"{name} has two entries for the relation {etype}.")
                found[etype] = value.get(etype, x)  # a triple overrules a bare name
        return found

    def node_ids(
        self, ids: Any, name: str, masks: bool = False, side: str | None = None
    ) -> dict[str, Array]:
        """Checked ids for every type. One that `ids` leaves out has none."""
        found = dict.fromkeys(self.nodes, numpy_view.NONE)
        for key, x in self.by_ntype(ids, name, side).items():
            what = "nodes" if len(found) == 1 else f"nodes of type {key!r}"
            found[key] = numpy_view.checked(x, name, self.nodes[key].rows, what, masks)
        return found

    def edge_ids(self, ids: Any, name: str, masks: bool = False) -> dict[Etype, Array]:
        """`node_ids`, for every relation."""
        found = dict.fromkeys(self.relations, numpy_view.NONE)
        for etype, x in self.by_etype(ids, name).items():
            what = "edges" if len(found) == 1 else f"edges of {etype}"
            found[etype] = numpy_view.checked(x, name, self.frame(etype).rows, what, masks)
        return found

    # Other states made from this one

    def copy(self) -> "Typed":
        """The same topologies and tensors, in frames of their own."""
        nodes, relations = self.frames(), {}
        for etype, old in self.relations.items():
            src, dst = self.ends(etype)
            frames = nodes[src], nodes[dst], old.edges.copy()
            rest = old.idtype, etype, old.is_block, old.batch, old.first, old.gdata
            relations[etype] = State(old.topology, *frames, *rest)
        other = Typed(nodes, relations, self.sizes)
        other._names, other._merged = self._names, self._merged
        return other

    def edited(self, etype: Etype, topology: Topology, frame: Frame) -> Any:
        """A state to replace this one, with other edges in one relation.

        It shares all other frames, so the time does not grow with the number of relations.
        """
        old = self.relations[etype]
        batch, frame.name = old.batch and Members(old.batch.src, old.batch.dst), old.edges.name
        new = replace(old, topology=topology, edges=frame, batch=batch)
        if len(self.relations) == 1 and len(self.nodes) == 1 + old.is_bipartite:
            return new
        other = Typed(self.nodes, self.relations | {etype: new}, self.sizes)
        other._names = self._names
        return other

    def frames(self, fields: bool = True) -> dict[str, Frame]:
        """A copy of `nodes`, with or without their fields."""
        return {key: x.copy() if fields else x.empty(x.rows) for key, x in self.nodes.items()}

    def wiring(self) -> Wiring:
        """Each relation's topology, and a copy of its frame."""
        return {etype: (s.topology, s.edges.copy()) for etype, s in self.relations.items()}

    def sizes_of(self, key: str) -> Tensor:
        """How many of the nodes `key` each graph has: one number, unless this is a batch."""
        if self.sizes is not None:
            return self.sizes[key]
        return torch.full((1,), self.nodes[key].rows, device=self.device)

    def sizes_among(self, nodes: Mapping[str, Array]) -> dict[str, Tensor] | None:
        """`sizes` for these nodes alone; None unless this is a batch and they keep its order."""
        found = {}
        for key, ids in nodes.items() if self.sizes else ():
            stops = numpy_view.array(self.sizes_of(key)).cumsum()
            if (np.diff(graphs := stops.searchsorted(ids, "right")) < 0).any():
                return None
            found[key] = numpy_view.tensor(np.bincount(graphs, minlength=len(stops)), self.device)
        return found or None

    def runs(self) -> dict[Etype, Tensor]:
        """The `edge_runs` of the relations that have them."""
        found = {etype: s.batch.edge_runs for etype, s in self.relations.items() if s.batch}
        return {etype: runs for etype, runs in found.items() if runs is not None}

    def remade(self, nodes: dict[str, Frame], edges: Wiring, batched: bool = True) -> Any:
        """A state with other frames and edges. Its nodes are these, and perhaps more."""
        sizes, runs = self.sizes if batched else None, {}
        if any(frame.rows != self.nodes[key].rows for key, frame in nodes.items()):
            sizes = None  # nothing says which graph of a batch a new node is in
            for etype, (old, frame) in edges.items():
                counts = [nodes[key].rows for key in ends_of(nodes, etype)]
                if counts != [old.num_src, old.num_dst]:
                    edges[etype] = (
                        numpy_view.extended(old, numpy_view.NONE, numpy_view.NONE, *counts),
                        frame,
                    )
        if sizes is not None:
            sizes = {key: sizes[key] for key in nodes}
            runs = {
                etype: x
                for etype, x in self.runs().items()
                if etype in edges and edges[etype][0] is self.relations[etype].topology
            }
        return assemble(nodes, edges, self.idtype, self.is_block, sizes, runs, self.gdata)

    def stripped(self, ndata: bool, edata: bool) -> "Typed":
        """This state, without the nodes' fields unless `ndata`, or the edges' unless `edata`."""
        if ndata and edata:
            return self
        other = self.copy()
        for frame in () if ndata else other.nodes.values():
            frame.columns = {}
        for state in () if edata else other.relations.values():
            state.edges.columns = {}
        return other

    def moved(self, device: torch.device, lazy: bool = False, **kwargs: Any) -> Any:
        """A state on `device`. If `lazy`, a field moves when read. Keywords go to `Tensor.to`."""
        # The host reads ids at once, so it must wait for those that come back to it.
        overlap = kwargs.get("non_blocking", False) and device.type != "cpu"
        fields = partial(Tensor.to, device=device, **kwargs)
        return self.mapped(fields, lambda x: x.to(device, non_blocking=overlap), device, lazy)

    def mapped(
        self,
        fields: Callable[[Tensor], Tensor],
        ids: Callable[[Tensor], Tensor] | None = None,
        device: torch.device | None = None,
        lazy: bool = True,
    ) -> Any:
        """A state with `fields(x)` for each field, and `ids(x)` for each index tensor."""

        def frame(old: Frame) -> Frame:
            new = old.mapped(fields, old.rows)
            new.device = device or old.device
            if not lazy:
                new.columns, new.depth = dict(new), 0
            return new

        def topology(old: Topology) -> Topology:
            return old if ids is None else numpy_view.lasting(lambda: _copied(old, ids))

        return assemble(
            {key: frame(old) for key, old in self.nodes.items()},
            {etype: (topology(s.topology), frame(s.edges)) for etype, s in self.relations.items()},
            self.idtype,
            self.is_block,
            self.sizes and {key: ids(x) if ids else x for key, x in self.sizes.items()},
            {etype: ids(x) if ids else x for etype, x in self.runs().items()},
            None if self.gdata is None else frame(self.gdata),
        )

    def holder(self, key: str) -> tuple[State, str]:
        """A one-relation state that has the nodes `key`, and the place where it has them."""
        frame = self.nodes[key]
        for state in self.relations.values():
            if frame is state.src or frame is state.dst:
                return state, "u" if frame is state.src else "v"
        none = numpy_view.topology_of(
            numpy_view.NONE, numpy_view.NONE, frame.rows, frame.rows, frame
        )
        state = State.bare(none, self.idtype)
        state.src, state.dst, state.gdata = frame, frame, self.gdata
        state.batch = None if self.sizes is None else Members(self.sizes[key], self.sizes[key])
        return state, "u"

    def merged(
        self, etypes: Sequence[Etype], keys: Sequence[str] | None = None
    ) -> tuple[Topology, list[str], list[str]]:
        """The relations' edges, one after another, and the keys of their two ends.

        On each side, the types' nodes stand end to end: those that are used, or all of `keys`.
        """
        name = (tuple(etypes), keys and tuple(keys))
        if name in self._merged:
            return self._merged[name]
        ends = [self.ends(etype) for etype in etypes]
        sides = [list(keys or [k for k in self.nodes if k in used]) for used in zip(*ends)]
        parts, ids, counts = [self.relations[etype].topology for etype in etypes], [], []
        if len(parts) == 1 and len(sides[0]) == 1:
            return parts[0], sides[0], sides[1]
        for i, side in enumerate(sides):
            starts, count = {}, 0
            for key in side:
                starts[key], count = count, count + self.nodes[key].rows
            ids.append(torch.cat([t.ends("uv"[i]) + starts[e[i]] for t, e in zip(parts, ends)]))
            counts.append(count)
        if private.tracing():
            return Traced(ids[0], ids[1], *counts), sides[0], sides[1]
        for count in *counts, len(ids[0]):
            checked_count(count, "The number of nodes or edges of all types together")
        return self._merged.setdefault(name, (Topology(ids[0], ids[1], *counts), *sides))


def _copied(old: Topology, copy: Callable[[Tensor], Tensor]) -> Topology:
    """`old` in other memory, with its CSC if built. To count degrees again would be a wait."""
    csc = [copy(x) for x in old.compressed("v")] if old.has_compressed("v") else None
    sizes = old.num_src, old.num_dst
    return Topology.shared(copy(old.src), copy(old.dst), *sizes, csc, old.has_zero_in_degree)


def typed(state: Any) -> Typed:
    """A `State` as a `Typed`, which shares its frames. A `Typed` is returned as it is."""
    if isinstance(state, Typed):
        return state
    src, _, dst = state.types
    if state.src is state.dst:
        nodes = {src: state.src}
    elif state.is_block or src == dst:
        nodes = {src: state.src, (dst := DST + dst): state.dst}
    elif (state.first or min(src, dst)) == src:
        nodes = {src: state.src, dst: state.dst}
    else:
        nodes = {dst: state.dst, src: state.src}
    sizes = state.batch and {src: state.batch.src, dst: state.batch.dst}
    return Typed(nodes, {state.types: state}, sizes)


def assemble(
    nodes: dict[str, Frame],
    edges: Wiring,
    idtype: torch.dtype,
    is_block: bool = False,
    sizes: dict[str, Tensor] | None = None,
    runs: Mapping[Etype, Tensor | None] | None = None,
    gdata: Frame | None = None,
) -> Any:
    """A `State`, for one relation and no other nodes, or else a `Typed`. It keeps the frames."""
    relations = {}
    for etype, (topology, frame) in edges.items():
        src, dst = ends_of(nodes, etype)
        state = State(topology, nodes[src], nodes[dst], frame, idtype, etype, is_block, None, src)
        state.gdata = gdata
        if sizes is not None:
            state.batch = Members(sizes[src], sizes[dst], runs.get(etype) if runs else None)
        if len(edges) == 1 and len(nodes) == 1 + (src != dst):
            state.src.name, frame.name = "srcdata", "edata"
            state.dst.name = "ndata" if src == dst else "dstdata"
            state.first = next(iter(nodes))
            return state
        relations[etype], frame.name = state, f"edges[{etype}].data"
    for key, frame in nodes.items():
        frame.name = f"nodes[{key!r}].data"
    return Typed(nodes, relations, sizes)


def batch_size(state: Any) -> int:
    """The number of graphs in a `State` or a `Typed`."""
    if isinstance(state, State):
        return 1 if state.batch is None else state.batch.src.shape[0]
    return 1 if state.sizes is None else next(iter(state.sizes.values())).shape[0]


def graph_fields(state: Any) -> Frame:
    """The fields of whole graphs, which must not be written to. There may be none."""
    if not state.gdata:
        return Frame("gdata", batch_size(state), state.device)
    check_divided(state)
    return state.gdata


def check_divided(state: Any) -> None:
    """Raise if `state` comes from a batch whose graphs it can no longer tell apart.

    Its `gdata`, with or without fields, then still has the rows of that batch.
    """
    if state.gdata is not None and state.gdata.rows != batch_size(state):
        raise DGLError(
            f"This graph was made from a batch of {state.gdata.rows}, but its nodes no longer "
            "stand graph by graph, so it has no readouts or gdata. Divide it with "
            "set_batch_num_nodes, or transform each graph of unbatch(g) and batch the results."
        )


def undivided(state: Any) -> Frame | None:
    """The `gdata` for a graph that mixes those of `state`: see `check_divided`."""
    return state.gdata if batch_size(state) == 1 else graph_fields(state)


def ends_of(nodes: Mapping[str, Any], etype: Etype) -> tuple[str, str]:
    """The keys, in `nodes`, of a relation's sources and destinations."""
    dst = DST + etype[2]
    return etype[0], dst if dst in nodes else etype[2]
