"""Changes of structure. A topology is immutable, so each builds a new one and moves the fields."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from minidgl.errors import DGLError, check_option
from minidgl.formula import REDUCERS
from minidgl.graphs.state import State
from minidgl.graphs.subgraphs import Subgraphs
from minidgl.ops import gspmm
from minidgl.structure import search
from minidgl.structure.ids import Ids, as_ids, checked_count, extent, node_count, paired
from minidgl.structure.members import Members
from minidgl.structure.topology import Topology


class Edits(Subgraphs):
    """The methods of `Graph` that change its structure, in place or in a new graph, as DGL's do."""

    def add_nodes(
        self, num: int, data: Mapping[str, Tensor] | None = None, ntype: str | None = None
    ) -> None:
        """Add `num` nodes in place. Their fields come from `data`, or else from the initialisers."""
        state = self.state.copy()
        _add_rows(state, state.node_place(ntype), checked_count(num, "num"), data)
        state.topology = Topology(
            state.topology.src, state.topology.dst, state.src.rows, state.dst.rows
        )
        self.state = state

    def add_edges(
        self, u: Ids, v: Ids, data: Mapping[str, Tensor] | None = None, etype: Any = None
    ) -> None:
        """Add the edges `u[i]` → `v[i]` in place, and any nodes that they need."""
        self.state.check_etype(etype)
        u, v = paired(as_ids(u, "u", self.device), as_ids(v, "v", self.device))
        state, old = self.state.copy(), self.topology
        _add_rows(state, "e", len(u), data)
        for place, ids in ("u", u), ("v", v):
            if (needed := extent(ids, place)) > (rows := state.frame(place).rows):
                _add_rows(
                    state, place, node_count(None, needed, state.edges.rows + rows) - rows, None
                )
        src, dst = torch.cat([old.src, u.int()]), torch.cat([old.dst, v.int()])
        state.rewire(Topology(src, dst, state.src.rows, state.dst.rows))
        if state.batch and state.batch.crossing(state.topology)[old.num_edges :].any():
            state.batch = None
        self.state = state

    def add_self_loop(
        self,
        edge_feat_names: Sequence[str] | None = None,
        fill_data: float | str = 1.0,
        etype: Any = None,
    ) -> Self:
        """A new graph with a loop added to every node, even one that has a loop already.

        On the loops, the fields `edge_feat_names` (by default all) are `fill_data`: a number, or
        the `sum`, `mean`, `max` or `min` over the node's in-edges. Other fields are 0.
        """
        self._require_ordinary("add_self_loop")
        if not isinstance(fill_data, int | float):
            check_option("fill_data", fill_data, REDUCERS)
        data = {}
        for field in self.edata if edge_feat_names is None else edge_feat_names:
            x = self.edata[field]
            if isinstance(fill_data, str):
                data[field] = gspmm(self, "copy_rhs", fill_data, None, x)
            else:
                data[field] = x.new_full((self.num_nodes(), *x.shape[1:]), fill_data)
        other, nodes = self.clone(), self.nodes()
        other.add_edges(nodes, nodes, data, etype)
        return other

    def remove_self_loop(self, etype: Any = None) -> Self:
        """A new graph without the edges from a node to itself."""
        self._require_ordinary("remove_self_loop")
        self.state.check_etype(etype)
        eids = (self.topology.src != self.topology.dst).nonzero().flatten()
        return self._rewired(self.topology.select(eids), eids)

    def reverse(
        self,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        *,
        share_ndata: Any = None,
        share_edata: Any = None,
    ) -> Self:
        """A new graph whose edges point the other way and keep their ids.

        `share_ndata` and `share_edata` are older names for the other two arguments.
        """
        other = self._rewired(
            self.topology.reverse(), None, copy_ndata if share_ndata is None else share_ndata
        )
        state = other.state
        if copy_edata if share_edata is None else share_edata:
            state.edges = self.state.edges.copy()
        if state.is_bipartite:
            state.src, state.dst = state.dst.copy("srcdata"), state.src.copy("dstdata")
            state.types, state.is_block = state.types[::-1], False
            state.batch = state.batch and Members(state.batch.dst, state.batch.src)
        return other

    def add_reverse_edges(
        self,
        readonly: Any = None,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        ignore_bipartite: bool = False,
        exclude_self: bool = True,
    ) -> Self:
        """A new graph with these edges and then the reverse of each, but for loops if `exclude_self`."""
        old = self.topology
        eids = back = torch.arange(old.num_edges, device=old.device)
        if self.state.is_bipartite and ignore_bipartite:
            back = eids[:0]
        else:
            self._require_ordinary("add_reverse_edges")
            back = eids[old.src != old.dst] if exclude_self else eids
        src, dst = torch.cat([old.src, old.dst[back]]), torch.cat([old.dst, old.src[back]])
        new = Topology(src, dst, old.num_src, old.num_dst)
        return self._rewired(new, torch.cat([eids, back]) if copy_edata else None, copy_ndata)

    def to_bidirected(self, copy_ndata: bool = False, readonly: Any = None) -> Self:
        """A new graph with each edge once in each direction, sorted by their ends."""
        self._require_ordinary("to_bidirected")
        count = self.num_nodes()
        keys = search.distinct_pairs(self.topology, both_ways=True)
        return self._rewired(
            Topology(keys // max(count, 1), keys % max(count, 1), count, count), None, copy_ndata
        )

    def _rewired(self, topology: Topology, eids: Tensor | None, copy_ndata: bool = True) -> Self:
        """These nodes with other edges, whose fields are this graph's rows `eids`, if given."""
        state = self.state.copy()
        state.rewire(topology)
        state.edges = (
            state.edges.empty(topology.num_edges) if eids is None else state.edges.select(eids)
        )
        if not copy_ndata:
            state.src.columns, state.dst.columns = {}, {}
        return self._with(state)


def _add_rows(state: State, place: str, count: int, data: Mapping[str, Tensor] | None) -> None:
    if data is not None and not isinstance(data, Mapping):
        raise DGLError(f"data must be a dict of tensors, but is a {type(data).__name__}.")
    old = state.frame(place)
    checked_count(old.rows + count, "The new number of nodes or edges")
    new = old.extended(count, data)
    if count and place != "e":  # nothing says which graph of a batch a new node is in
        state.batch = None
    state.src, state.dst, state.edges = (
        new if f is old else f for f in (state.src, state.dst, state.edges)
    )
