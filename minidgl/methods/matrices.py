"""A graph in other libraries' forms: index arrays, sparse matrices and networkx."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import check_option
from minidgl.structure import numpy_view

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Matrices:
    """The methods of `Graph` that export its structure. Every result is the caller's to change."""

    def adj(
        self: Graph,
        etype: Any = None,
        eweight_name: str | None = None,
        *,
        transpose: bool = False,
        ctx: Any = None,
        scipy_fmt: str | None = None,
    ) -> Any:
        """The `(num_src, num_dst)` torch sparse matrix with 1, or `edata[eweight_name]`, per edge.

        Parallel edges stay separate entries, which add up. The keywords, from older versions of
        DGL, are those of `adj_external`, but the default device is the graph's.
        """
        if isinstance(etype, bool):  # those versions took `transpose` first
            etype, transpose = None, etype
        g = self[etype]
        check_option("scipy_fmt", scipy_fmt, (None, "coo", "csr"))
        topology = g.topology.reverse() if transpose else g.topology
        shape, count = (topology.num_src, topology.num_dst), topology.num_edges
        values = None if eweight_name is None else g.edata[eweight_name]
        if scipy_fmt is None:
            index = torch.empty(2, count, dtype=torch.int64, device=self.device)
            index[0], index[1] = topology.src, topology.dst
            values = torch.ones(count, device=self.device) if values is None else values
            size = (*shape, *values.shape[1:])
            return torch.sparse_coo_tensor(index, values, size, check_invariants=False).to(ctx)

        from scipy import sparse

        kind = np.int64 if self.idtype is torch.int64 else np.int32
        data = np.ones(count, kind) if values is None else numpy_view.array(values.detach()).copy()
        if scipy_fmt == "coo":
            return sparse.coo_matrix(
                (data, tuple(x.copy() for x in numpy_view.ends(topology))), shape
            )
        indptr, indices, eids = numpy_view.compressed(topology, "u")
        data = data if values is None else data.take(eids)
        return sparse.csr_matrix((data, indices.copy(), indptr.copy()), shape)

    adjacency_matrix = adj

    def adj_external(
        self: Graph,
        transpose: bool = False,
        ctx: Any = "cpu",
        scipy_fmt: str | None = None,
        etype: Any = None,
    ) -> Any:
        """`adj` as a torch tensor on the device `ctx`, or as SciPy's `coo` or `csr` matrix.

        Rows are sources, or destinations if `transpose`.
        """
        return self.adj(etype, transpose=transpose, ctx=ctx, scipy_fmt=scipy_fmt)

    def adj_tensors(self: Graph, fmt: str, etype: Any = None) -> tuple[Tensor, ...]:
        """The index: `(src, dst)` for `coo`, and `(indptr, indices, eids)` for `csr` or `csc`."""
        check_option("fmt", fmt, ("coo", "csr", "csc"))
        if fmt == "coo":
            return self.all_edges(etype=etype)
        index = self[etype].topology.compressed("u" if fmt == "csr" else "v")
        return tuple(x.to(self.idtype, copy=True) for x in index)

    def to_networkx(self: Graph, node_attrs: Any = None, edge_attrs: Any = None) -> Any:
        """A `networkx.MultiDiGraph` with these fields as attributes, and each edge's id as `id`."""
        import networkx

        self._require_ordinary("to_networkx")
        nodes: list[dict] = [{} for _ in range(self.num_nodes())]
        edges: list[dict] = [{"id": eid} for eid in range(self.num_edges())]
        for rows, data, fields in (nodes, self.ndata, node_attrs), (edges, self.edata, edge_attrs):
            for field in [fields] if isinstance(fields, str) else fields or ():
                for row, value in zip(rows, data[field].clone()):
                    row[field] = value
        graph = networkx.MultiDiGraph()
        graph.add_nodes_from(enumerate(nodes))
        graph.add_edges_from(zip(self.topology.src.tolist(), self.topology.dst.tolist(), edges))
        return graph
