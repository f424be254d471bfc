"""The names of a graph's node types and relations, and what works across relations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from minidgl import record
from minidgl.base import DGLError
from minidgl.core.state import State
from minidgl.core.udf import MessageFn, NodeFn
from minidgl.methods import across_relations
from minidgl.structure.typed_state import DST, Etype, typed
from minidgl.typing import Device, EType, Ids, NType

if TYPE_CHECKING:
    import networkx

    from minidgl.graph import Graph


class Types:
    """The methods of `Graph` that concern types. An ordinary graph has one of each."""

    @property
    def is_homogeneous(self: Graph) -> bool:
        """Whether there is one relation, whose sources and destinations are one set of nodes."""
        state = self.state
        return isinstance(state, State) and state.src is state.dst

    @property
    def is_unibipartite(self: Graph) -> bool:
        """Whether no node can both send and receive, as in a bipartite graph or a block."""
        whole = typed(self.state)
        return whole.keys("u") != whole.keys("v")

    @property
    def ntypes(self: Graph) -> list[str]:
        """The names of the sets of nodes: `_N` unless given. A block has each twice."""
        return [key.removeprefix(DST) for key in typed(self.state).nodes]

    @property
    def srctypes(self: Graph) -> list[str]:
        """The types that can send: all of them, unless the graph `is_unibipartite`."""
        return list(typed(self.state).places("u"))

    @property
    def dsttypes(self: Graph) -> list[str]:
        """The types that can receive: all of them, unless the graph `is_unibipartite`."""
        return list(typed(self.state).places("v"))

    @property
    def etypes(self: Graph) -> list[str]:
        """The relations' bare names, which may repeat: `_E` unless given."""
        return [etype[1] for etype in self.canonical_etypes]

    @property
    def canonical_etypes(self: Graph) -> list[Etype]:
        """The relations, each as `(source type, edge type, destination type)`."""
        return list(typed(self.state).relations)

    def _has_relations(self: Graph) -> bool:
        """Whether there are several."""
        return not isinstance(self.state, State) and len(self.state.relations) > 1

    def to_canonical_etype(self: Graph, etype: EType | None) -> Etype:
        """The triple of the one relation that `etype` names."""
        return typed(self.state).etype(etype)

    def get_ntype_id(self: Graph, ntype: NType | None) -> int:
        """The position of `ntype` in `ntypes`."""
        return _position(self, ntype, None)

    def get_ntype_id_from_src(self: Graph, ntype: NType | None) -> int:
        """`get_ntype_id`, for a type of source."""
        return _position(self, ntype, "u")

    def get_ntype_id_from_dst(self: Graph, ntype: NType | None) -> int:
        """`get_ntype_id`, for a type of destination."""
        return _position(self, ntype, "v")

    def get_etype_id(self: Graph, etype: EType | None) -> int:
        """The position of `etype` in `canonical_etypes`."""
        return self.canonical_etypes.index(self.to_canonical_etype(etype))

    def metagraph(self: Graph) -> networkx.MultiDiGraph:
        """A `networkx.MultiDiGraph` of the node types, with the relations' names as edge keys."""
        import networkx

        graph = networkx.MultiDiGraph()
        graph.add_edges_from((src, dst, name, {}) for src, name, dst in self.canonical_etypes)
        return graph

    def __getitem__(self: Graph, etype: EType | tuple[str | slice, ...] | None) -> Graph:
        """The graph of the relation `etype`. If there is only one, that is this graph."""
        return self._relation(etype)

    def _relation(self: Graph, etype: object) -> Graph:
        """The one relation `etype`, as a graph whose fields and edits are this graph's."""
        if etype is not None and etype != self.state.types:
            typed(self.state).etype(etype)  # raises unless it is another name for it
        return self

    __iter__ = None  # or Python would iterate with `__getitem__`

    def edge_type_subgraph(
        self: Graph, etypes: Sequence[EType], output_device: Device | None = None
    ) -> Graph:
        """The relations `etypes`, and the node types that they join. Tensors are shared."""
        old = typed(self.state)
        if isinstance(etypes, str) or not len(etypes):
            raise DGLError(f"etypes must list some of {list(old.relations)}, but is {etypes!r}.")
        wiring = old.wiring()
        edges = {etype: wiring[etype] for etype in map(old.etype, etypes)}
        used = {key for etype in edges for key in old.ends(etype)}
        nodes = {key: frame for key, frame in old.frames().items() if key in used}
        return self._with(old.remade(nodes, edges)).to(output_device)

    def node_type_subgraph(
        self: Graph, ntypes: Sequence[str], output_device: Device | None = None
    ) -> Graph:
        """`edge_type_subgraph` of the relations among the types `ntypes`."""
        old = typed(self.state)
        names = {old.node_place(ntype).removeprefix(DST) for ntype in ntypes}
        if not (etypes := [etype for etype in old.relations if {etype[0], etype[2]} <= names]):
            raise DGLError(f"No relation joins the types {ntypes}; there are {self.etypes}.")
        return self.edge_type_subgraph(etypes, output_device)

    @record.watched
    def multi_update_all(
        self: Graph,
        etype_dict: Mapping[Any, Sequence[Any]],
        cross_reducer: str | Callable[[list[Tensor]], Tensor],
        apply_node_func: NodeFn | None = None,
    ) -> None:
        """`update_all` on each relation of `etype_dict`, with the results for a type combined.

        Each entry is `(message, reduce)` or `(message, reduce, update)`, and all read the fields
        as they were before the call. `cross_reducer` is `sum`, `mean`, `max`, `min`, `stack` (on
        axis 1, in the order of `canonical_etypes`) or a function of a list of tensors, in the
        order of `etype_dict`. What `apply_node_func` then returns is stored too.

        >>> import torch, minidgl, minidgl.function as fn
        >>> g = minidgl.heterograph({("a", "r", "b"): ([0], [0]), ("a", "s", "b"): ([1], [0])})
        >>> g.nodes["a"].data["h"] = torch.tensor([1.0, 2.0])
        >>> pair = fn.copy_u("h", "m"), fn.sum("m", "h")
        >>> g.multi_update_all({"r": pair, "s": pair}, "stack")
        >>> g.nodes["b"].data["h"]
        tensor([[1., 2.]])
        """
        with self._all_or_nothing():
            across_relations.multi_update_all(self, etype_dict, cross_reducer, apply_node_func)

    @record.watched
    def _update_all(self: Graph, message: MessageFn, reduce: NodeFn, update: NodeFn | None) -> None:
        with self._all_or_nothing():
            across_relations.update_all(self, message, reduce, update)

    def _edge_softmax(self: Graph, logits: Mapping, eids: Ids, norm_by: str) -> dict[Etype, Tensor]:
        """What `ops.edge_softmax` does with scores by relation."""
        return across_relations.edge_softmax(typed(self.state), logits, eids, norm_by)


def _position(g: Graph, ntype: NType | None, side: str | None) -> int:
    whole = typed(g.state)
    return list(whole.nodes).index(whole.node_place(ntype, side))
