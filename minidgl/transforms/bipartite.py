"""Graphs between two sets of nodes, from blocks and from rectangular matrices."""

from typing import Any

import torch

from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.graph import Graph, checked_graph
from minidgl.hetero import graph_of
from minidgl.structure.typed_state import DST, assemble, typed
from minidgl.typing import Device


def block_to_graph(block: Graph) -> Graph:
    """A block as a graph with the same fields, whose node types end in `_src` and `_dst`."""
    if not checked_graph(block).is_block:
        raise DGLError("block_to_graph needs a block, as to_block and the samplers make.")
    old = typed(block.state)
    names = {
        key: f"{key[len(DST) :]}_dst" if key.startswith(DST) else f"{key}_src" for key in old.nodes
    }
    nodes = {names[key]: frame for key, frame in old.frames().items()}
    edges = {(f"{u}_src", e, f"{v}_dst"): wires for (u, e, v), wires in old.wiring().items()}
    sizes = old.sizes and {names[key]: x for key, x in old.sizes.items()}
    return graph_of(assemble(nodes, edges, old.idtype, sizes=sizes, gdata=old.gdata))


def bipartite_from_scipy(
    sp_mat: Any,
    utype: str,
    etype: str,
    vtype: str,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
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
