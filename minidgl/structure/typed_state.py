"""`Typed`: any graph's state as frames by node type and states by relation.

Whatever renumbers, joins or copies is written once, on this form: `typed` takes a state apart,
and `assemble` puts one together. An ordinary graph is the case of one type and one relation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.structure import Array, numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.traced_topology import Traced
from minidgl.typing import CanonicalEType

Etype = CanonicalEType
Place = str | Etype  # the key of a set of nodes, or a relation
Wiring = dict[Etype, tuple[Topology, Frame]]
DST = "DST/"  # a block has each node type twice, and this starts the key of the destinations


class Members:
    """How a relation's rows divide among the graphs of a batch: see `members.py`. Immutable."""

    def __init__(self, sizes: dict[str, Tensor], edge_runs: Tensor | None = None) -> None:
        self.sizes, self.edge_runs = sizes, edge_runs  # each has a number for each graph
        self.segments: dict[Place, Topology] = {}  # a cache


class Typed:
    """A frame for each set of nodes, and for each relation a `State` that shares two of them.

    In a batch, `sizes` holds each set's number of nodes in each graph. `like` is a state with the
    same types, whose lookup tables are shared.
    """

    def __init__(
        self, nodes: dict[str, Frame], relations: dict[Etype, State], like: "Typed | None" = None
    ) -> None:
        self.nodes, self.relations, first = nodes, relations, next(iter(relations.values()))
        self.idtype, self.is_block, self.device = first.idtype, first.is_block, first.edges.device
        self.batch: Members | None = first.batch
        self.sizes = first.batch and {key: first.batch.sizes[key] for key in nodes}
        self._places: dict[str | None, dict[str, str]] = like._places if like else {}
        self._by_name: dict[str, list[Etype]] = like._by_name if like else {}
        for etype in () if like else relations:
            self._by_name.setdefault(etype[1], []).append(etype)
        self._merged: dict[Any, Any] = {}

    @property
    def gdata(self) -> Frame | None:
        """The fields of whole graphs, which every relation holds."""
        return next(iter(self.relations.values())).gdata

    def __getattr__(self, name: str) -> Any:
        """Code for one relation reads that one, or is told that there are several."""
        if name not in ("topology", "src", "dst", "edges", "types", "is_bipartite"):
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
        if side not in self._places:
            last = {self.ends(etype)[1] for etype in self.relations}
            mixed = not self.is_block and any([etype[0] in last for etype in self.relations])
            found: dict[str, str] = {}
            for key in self.nodes:
                if mixed or side in (None, "v" if key in last or key.startswith(DST) else "u"):
                    found.setdefault(key.removeprefix(DST), key)
            self._places[side] = found
        return self._places[side]

    def node_place(self, ntype: object, side: str | None = None) -> str:
        """The key of the nodes `ntype`, which may be None if there is no choice."""
        if ntype is None and len(keys := self.keys(side)) == 1:
            return keys[0]
        places = self.places(side)
        if isinstance(ntype, str):
            if ntype in places:
                return places[ntype]
            if side is None and ntype[:4] in ("SRC/", DST):
                return self.node_place(ntype[4:], "v" if ntype[:4] == DST else "u")
        kind = {None: "node", "u": "source", "v": "destination"}[side]
        raise DGLError(f"ntype is {ntype!r}, but this graph's {kind} types are {list(places)}.")

    def keys(self, side: str | None = None) -> list[str]:
        """The keys of the nodes on a `side`, or of all."""
        return list(self.places(side).values() if side else self.nodes)

    def matching(self, name: object) -> list[Etype]:
        """The relations that `name` stands for: a triple, in which `:` is any, or a bare name."""
        found: list[Any] = list(self.relations) if name is None else []
        if isinstance(name, str):
            found = self._by_name.get(name, [])
        elif isinstance(name, tuple) and len(name) == 3:
            fixed = [i for i, part in enumerate(name) if not isinstance(part, slice)]
            if all([isinstance(name[i], str) for i in fixed]):
                pool = [name] * (name in self.relations) if len(fixed) == 3 else self.relations
                found = [etype for etype in pool if all([etype[i] == name[i] for i in fixed])]
        if not found:
            raise DGLError(
                f"etype is {name!r}, but this graph's relations are {list(self.relations)}."
            )
        return found

    def etype(self, name: object) -> Etype:
        """The one relation that `name` stands for."""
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
        return self._checked(self.nodes, self.by_ntype(ids, name, side), name, masks, "nodes")

    def seeds(self, nodes: Any, end: str) -> dict[str, Array]:
        """`node_ids` for a sampler's `nodes`, which are at that `end` of the edges."""
        nodes = self.only_type(nodes, next(iter(self.relations))[0 if end == "u" else 2])
        return self.node_ids(nodes, "nodes", side=end if self.is_block else None)

    def edge_ids(self, ids: Any, name: str, masks: bool = False) -> dict[Etype, Array]:
        """`node_ids`, for every relation."""
        return self._checked(self.relations, self.by_etype(ids, name), name, masks, "edges")

    def _checked(self, places: dict, given: dict, name: str, masks: bool, what: str) -> dict:
        found = dict.fromkeys(places, numpy_view.NONE)
        for place, ids in given.items():
            rows = what if len(places) == 1 else f"{what} of type {place!r}"
            found[place] = numpy_view.checked(ids, name, self.frame(place).rows, rows, masks)
        return found

    # Other states made from this one

    def copy(self) -> "Typed":
        """The same topologies and tensors, in frames of their own."""
        nodes, relations = self.frames(), {}
        for etype, old in self.relations.items():
            src, dst = self.ends(etype)
            rest = old.idtype, etype, old.is_block, old.batch, old.first, old.gdata
            relations[etype] = State(old.topology, nodes[src], nodes[dst], old.edges.copy(), *rest)
        other = Typed(nodes, relations, self)
        other._merged = self._merged
        return other

    def remade(self, nodes: dict[str, Frame], edges: Wiring, **changes: Any) -> Any:
        """A state of these frames and edges. What `assemble` takes besides stays, or `changes`."""
        runs = self.runs() if self.batch else {}  # they hold only for the same edges
        same = [e for e in runs if e in edges and edges[e][0] is self.relations[e].topology]
        kept: dict = {"idtype": self.idtype, "is_block": self.is_block, "gdata": self.gdata}
        kept |= {"sizes": self.sizes, "runs": {etype: runs[etype] for etype in same}}
        return assemble(nodes, edges, **kept | changes)

    def edited(self, nodes: dict[str, Frame], edges: Wiring, batched: bool = True) -> Any:
        """A state to replace this one, in which some sets of nodes and some relations are new.

        No nodes may be lost. If only edges change, it shares the other frames, so that the time
        does not grow with the number of relations.
        """
        sizes = self.sizes if batched else None
        if nodes or sizes is not self.sizes:
            nodes, edges = self.frames() | nodes, self.wiring() | edges
            for etype, (old, frame) in edges.items():
                n, m = (nodes[key].rows for key in self.ends(etype))
                if (n, m) != (old.num_src, old.num_dst):
                    zero = m > old.num_dst or old.has_zero_in_degree
                    edges[etype] = Topology.shared(old.src, old.dst, n, m, None, zero), frame
            return self.remade(nodes, edges, sizes=sizes)
        relations, batch = dict(self.relations), sizes and Members(sizes)
        for etype, (topology, frame) in edges.items():
            frame.name = relations[etype].edges.name
            before = relations[etype]
            relations[etype] = replace(before, topology=topology, edges=frame, batch=batch)
        if len(relations) == 1 and len(self.nodes) == len(set(self.ends(etype))):
            return relations[etype]
        return Typed(self.nodes, relations, self)

    def frames(self, fields: bool = True) -> dict[str, Frame]:
        """A copy of `nodes`, with or without their fields."""
        return {key: x.copy() if fields else x.empty(x.rows) for key, x in self.nodes.items()}

    def wiring(self, fields: bool = True) -> Wiring:
        """Each relation's topology and a copy of its frame, with or without the fields."""
        return {
            etype: (s.topology, s.edges.copy() if fields else s.edges.empty(s.edges.rows))
            for etype, s in self.relations.items()
        }

    def sizes_of(self, key: str) -> Tensor:
        """How many of the nodes `key` each graph has: one number, unless this is a batch."""
        if self.sizes is not None:
            return self.sizes[key]
        return torch.full((1,), self.nodes[key].rows, device=self.device)

    def runs(self) -> dict[Etype, Tensor]:
        """The `edge_runs` of the relations that have them."""
        found = {etype: s.batch.edge_runs for etype, s in self.relations.items() if s.batch}
        return {etype: runs for etype, runs in found.items() if runs is not None}

    def stripped(self, ndata: bool, edata: bool) -> "Typed":
        """This state, without the nodes' fields unless `ndata`, or the edges' unless `edata`."""
        if ndata and edata:
            return self
        return typed(self.remade(self.frames(ndata), self.wiring(edata)))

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

        return self.remade(
            {key: frame(old) for key, old in self.nodes.items()},
            {etype: (topology(s.topology), frame(s.edges)) for etype, s in self.relations.items()},
            sizes=self.sizes and {key: ids(x) if ids else x for key, x in self.sizes.items()},
            runs={etype: ids(x) if ids else x for etype, x in self.runs().items()},
            gdata=None if self.gdata is None else frame(self.gdata),
        )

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
        nodes = {src: state.src, DST + dst: state.dst}
    elif (state.first or min(src, dst)) == src:
        nodes = {src: state.src, dst: state.dst}
    else:
        nodes = {dst: state.dst, src: state.src}
    return Typed(nodes, {state.types: state})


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
        batch = sizes and Members(sizes, runs.get(etype) if runs else None)
        rest = idtype, etype, is_block, batch, src, gdata
        state = relations[etype] = State(topology, nodes[src], nodes[dst], frame, *rest)
        if len(edges) == 1 and len(nodes) == 1 + (src != dst):
            state.src.name, frame.name = "srcdata", "edata"
            state.dst.name = "ndata" if src == dst else "dstdata"
            state.first = next(iter(nodes))
            return state
        frame.name = f"edges[{etype}].data"
    for key, frame in nodes.items():
        frame.name = f"nodes[{key!r}].data"
    return Typed(nodes, relations)


def batch_size(state: Any) -> int:
    """The number of graphs in a `State` or a `Typed`."""
    return next(iter(state.batch.sizes.values())).shape[0] if state.batch else 1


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
