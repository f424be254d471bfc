"""Graphs between two sets of nodes, from blocks and from rectangular matrices."""

from typing import Any

import torch

from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.graph import Graph, checked_graph


def block_to_graph(block: Graph) -> Graph:
    """A block as a graph with the same fields, whose node types end in `_src` and `_dst`."""
    if not checked_graph(block).is_block:
        raise DGLError("block_to_graph needs a block, as to_block and the samplers make.")
    renamed = {(u, e, v): (f"{u}_src", e, f"{v}_dst") for u, e, v in block.canonical_etypes}
    counts = {f"{ntype}_src": block.num_src_nodes(ntype) for ntype in block.srctypes}
    counts |= {f"{ntype}_dst": block.num_dst_nodes(ntype) for ntype in block.dsttypes}
    edges = {new: block.edges(etype=old) for old, new in renamed.items()}
    g = heterograph(edges, counts, block.idtype, block.device)
    for ntype in block.srctypes:
        g.nodes[f"{ntype}_src"].data.update(block.srcnodes[ntype].data)
    for ntype in block.dsttypes:
        g.nodes[f"{ntype}_dst"].data.update(block.dstnodes[ntype].data)
    for old, new in renamed.items():
        g.edges[new].data.update(block.edges[old].data)
    return g


def bipartite_from_scipy(
    sp_mat: Any,
    utype: str,
    etype: str,
    vtype: str,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> Graph:
    """An edge from row to column for each stored entry, with its value in `edata[eweight_name]`.

    Rows are nodes of type `utype`, and columns of type `vtype`.
    """
    if not hasattr(sp_mat, "tocoo") or len(sp_mat.shape) != 2:
        raise DGLError(f"sp_mat must be a SciPy sparse matrix, but is a {type(sp_mat).__name__}.")
    matrix, (rows, columns) = sp_mat.tocoo(), sp_mat.shape
    if utype == vtype and rows != columns:
        raise DGLError(f"utype and vtype are both {utype!r}, but sp_mat is {rows} × {columns}.")
    g = heterograph({(utype, etype, vtype): matrix}, {utype: rows, vtype: columns}, idtype, device)
    if eweight_name is not None:
        g.edata[eweight_name] = torch.tensor(matrix.data, device=g.device)
    return g
