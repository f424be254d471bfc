"""A graph in other libraries' forms: index arrays, sparse matrices and networkx."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.sparse import SparseMatrix, from_coo, to_torch_sparse_coo
from minidgl.sparse.pattern import Pattern
from minidgl.structure import numpy_view
from minidgl.structure.concat import listed
from minidgl.structure.typed_state import Typed, typed
from minidgl.typing import Device, EType

if TYPE_CHECKING:
    from networkx import MultiDiGraph

    from minidgl.graph import Graph


class Matrices:
    """The methods of `Graph` that export its structure."""

    def adj(
        self: Graph,
        etype: EType | bool | None = None,
        eweight_name: str | None = None,
        *,
        transpose: bool = False,
        ctx: Device | None = None,
        scipy_fmt: str | None = None,
    ) -> SparseMatrix | Any:  # SciPy's matrix, with `scipy_fmt`
        """The `(num_src, num_dst)` `SparseMatrix` with 1, or `edata[eweight_name]`, for each edge.

        Rows are sources, so `g.adj().T @ x` sums `x` over each node's in-edges. Parallel edges stay
        separate entries, which add up. The matrix shares the graph's indices. The keywords, from
        older versions of DGL, are those of `adj_external`, but the default device is the graph's.
        """
        if isinstance(etype, bool):  # those versions took `transpose` first
            transpose, etype = etype, None
        g = self[etype]
        check_option("scipy_fmt", scipy_fmt, (None, "coo", "csr"))
        topology = g.topology.reverse() if transpose else g.topology
        values = None if eweight_name is None else g.edata[eweight_name]
        if scipy_fmt is None:
            A = SparseMatrix(Pattern(topology, self.idtype), values)
            return A if ctx is None else A.to(ctx)

        from scipy import sparse

        kind = np.int64 if self.idtype is torch.int64 else np.int32
        data = kind(1) if values is None else numpy_view.array(values.detach())
        return getattr(sparse, f"{scipy_fmt}_matrix")(numpy_view.matrix(topology, data, scipy_fmt))

    adjacency_matrix = adj

    def adj_external(
        self: Graph,
        transpose: bool = False,
        ctx: Device = "cpu",
        scipy_fmt: str | None = None,
        etype: EType | None = None,
    ) -> Tensor | Any:  # likewise
        """`adj` as a torch tensor on the device `ctx`, or as SciPy's `coo` or `csr` matrix.

        Rows are sources, or destinations if `transpose`.
        """
        A = self.adj(etype, transpose=transpose, ctx=ctx, scipy_fmt=scipy_fmt)
        return A if scipy_fmt else to_torch_sparse_coo(A)

    def inc(
        self: Graph, typestr: str, ctx: Device | None = None, etype: EType | None = None
    ) -> SparseMatrix:
        """The `(num_nodes, num_edges)` incidence matrix, on the graph's device or on `ctx`.

        An edge's column has a 1 at its destination for `"in"`, and at its source for `"out"`. For
        `"both"` it has -1 at its source and 1 at its destination, and a self-loop's is empty.
        """
        check_option("typestr", typestr, ("in", "out", "both"))
        g = self[etype]
        topology, eids = g.topology, g.all_edges("eid")
        if typestr != "both":
            end = "v" if typestr == "in" else "u"
            shape = topology.count(end), len(eids)
            return from_coo(topology.ends(end).to(self.idtype), eids, None, shape).to(ctx)
        if g.state.src is not g.state.dst:
            raise DGLError("inc('both') needs sources and destinations that are the same nodes.")
        eids = eids[topology.src != topology.dst]
        nodes = torch.cat([topology.src[eids], topology.dst[eids]]).to(self.idtype)
        signs = torch.tensor([-1.0, 1.0], device=self.device).repeat_interleave(len(eids))
        shape = topology.num_src, topology.num_edges
        return from_coo(nodes, eids.repeat(2), signs, shape).to(ctx)

    incidence_matrix = inc

    def adj_tensors(self: Graph, fmt: str, etype: EType | None = None) -> tuple[Tensor, ...]:
        """The index: `(src, dst)` for `coo`, and `(indptr, indices, eids)` for `csr` or `csc`."""
        check_option("fmt", fmt, ("coo", "csr", "csc"))
        if fmt == "coo":
            return self.all_edges(etype=etype)
        index = self[etype].topology.compressed("u" if fmt == "csr" else "v")
        return tuple(x.to(self.idtype, copy=True) for x in index)

    def to_networkx(
        self: Graph,
        node_attrs: Sequence[str] | None = None,
        edge_attrs: Sequence[str] | None = None,
        ntype_attr: str = "ntype",
        etype_attr: str = "etype",
        eid_attr: str = "id",
    ) -> MultiDiGraph:
        """A `networkx.MultiDiGraph` with these fields as attributes, and edge ids as `eid_attr`.

        With several types, ids are those of `to_homogeneous`, `ntype_attr` and `etype_attr` hold
        the types, and a field goes to the types that have it.
        """
        import networkx

        whole, has_types = typed(self.state), not self.is_homogeneous
        keys, etypes = list(whole.nodes), list(whole.relations)
        nodes = _attributes(whole, keys, node_attrs, ntype_attr if has_types else None)
        edges = _attributes(whole, etypes, edge_attrs, etype_attr if has_types else None)
        edges = [{eid_attr: eid} | row for eid, row in enumerate(edges)]
        topology, graph = whole.merged(etypes, keys)[0], networkx.MultiDiGraph()
        graph.add_nodes_from(enumerate(nodes))
        graph.add_edges_from(zip(topology.src.tolist(), topology.dst.tolist(), edges))
        return graph


def _attributes(
    whole: Typed, types: list[Any], fields: Sequence[str] | None, type_attr: str | None
) -> list[dict[str, Any]]:
    """A dict for each node or edge of `types`, type after type."""
    frames = {name: whole.frame(name) for name in types}
    rows = {
        name: [{type_attr: name} if type_attr else {} for _ in range(frame.rows)]
        for name, frame in frames.items()
    }
    for field in listed(fields):
        if field == type_attr:
            raise DGLError(f"The field {field!r} would hide the types; pass another name for them.")
        for name in [name for name in types if field in frames[name]] or types:  # none: it raises
            for row, value in zip(rows[name], frames[name][field].clone()):
                row[field] = value
    return [row for name in types for row in rows[name]]
