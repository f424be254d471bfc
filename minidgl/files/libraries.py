"""Graphs to and from PyG's `Data` and sparse matrices. In a matrix, row → column is an edge."""

from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.convert import graph, heterograph
from minidgl.graph import Graph, checked_graph

LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}


def to_pyg(g: Graph) -> Any:
    """A PyG `Data` with `edge_index` and every field under its own name, sharing the tensors.

    A graph with two sets of nodes becomes a `HeteroData`.
    """
    try:
        from torch_geometric.data import Data, HeteroData
    except ImportError:
        raise DGLError("to_pyg needs PyG: pip install torch_geometric.") from None
    state = checked_graph(g).state
    if state.is_bipartite:
        u, name, v = state.types
        u, v = (f"{u}_src", f"{v}_dst") if u == v else (u, v)  # a block
        data = HeteroData()
        stores = [(data[u], state.src), (data[v], state.dst), (data[u, name, v], state.edges)]
    else:
        data = Data()
        stores = [(data, state.src), (data, state.edges)]
    for store, frame in stores:
        if frame is state.edges:
            store.edge_index = torch.stack(g.edges()).long()
        else:
            store.num_nodes = frame.rows
    for store, frame in stores:
        for field, x in frame.items():
            if field in store:
                raise DGLError(
                    f"PyG keeps all fields under one set of names, where {field!r} is taken. "
                    f"Rename that field of {frame.name}."
                )
            store[field] = x
    return data


def from_pyg(data: Any, node_attrs: Any = None, edge_attrs: Any = None) -> Graph:
    """A graph from PyG's `Data`, `Batch`, or `HeteroData` of one relation, sharing the tensors.

    The fields are those listed, or else all tensors that PyG counts as the nodes' or the edges'.
    It goes by their lengths, and by "edge" in the name if there are as many edges as nodes.
    """
    if not hasattr(data, "edge_stores"):
        raise DGLError(f"data must be PyG's Data, but is a {type(data).__name__}.")
    if len(data.edge_stores) != 1:
        raise DGLError(f"data has the relations {data.edge_types}; minidgl has graphs of one.")
    [edges] = data.edge_stores
    relation = edges._key or ("_N", "_E", "_N")
    nodes = {ntype: data[ntype] if edges._key else edges for ntype in relation[::2]}
    if "edge_index" not in edges and ("adj_t" in edges or "adj" in edges):
        raise DGLError("data has a sparse matrix, not edge_index. Use from_torch_sparse.")
    index = edges.edge_index if "edge_index" in edges else torch.zeros(2, 0, dtype=torch.int64)
    ends = tuple(index.as_tensor() if hasattr(index, "as_tensor") else index)  # an EdgeIndex
    counts = {ntype: store.num_nodes or 0 for ntype, store in nodes.items()}
    g = heterograph({relation: ends}, counts)
    batched = hasattr(data, "num_graphs") and all("ptr" in store for store in nodes.values())
    if batched:
        g.set_batch_num_nodes({ntype: store.ptr.diff() for ntype, store in nodes.items()})

    listed = [[names] if isinstance(names, str) else names for names in (node_attrs, edge_attrs)]
    taken = ["edge_index", *(["batch", "ptr"] * batched), *(listed[0] or ()), *(listed[1] or ())]

    def copy(store: Any, frame: Any, names: Any, belongs: Any) -> None:
        if names is None:
            tensors = [k for k, x in store.items() if isinstance(x, Tensor) and k not in taken]
            names = [k for k in tensors if belongs(k) and store[k].shape[:1] == (frame.rows,)]
        for name in names:
            if name not in store:
                raise DGLError(f"data has no attribute {name!r}; it has {list(store.keys())}.")
            frame[name] = store[name]

    for ntype, store in nodes.items():
        copy(store, g.state.frame(g.state.node_place(ntype)), listed[0], store.is_node_attr)
    copy(edges, g.state.edges, listed[1], edges.is_edge_attr)
    return g


def to_scipy(g: Graph, eweight_name: str | None = None, fmt: str = "coo") -> Any:
    """A SciPy sparse array, `(num_src, num_dst)`, of ones or of `edata[eweight_name]`.

    `"coo"` keeps the edges' order and repeats; `"csr"` and `"csc"` add repeats up.
    """
    from scipy.sparse import coo_array

    check_option("fmt", fmt, LAYOUTS)
    values = _weights(g, eweight_name).detach().cpu()
    if values.numel() != len(values):
        raise DGLError(f"SciPy needs one number an edge, but got the shape {tuple(values.shape)}.")
    if values.dtype in (torch.float16, torch.bfloat16):  # which SciPy lacks
        values = values.float()
    ends = tuple(ids.cpu().numpy() for ids in g.edges())
    shape = g.num_src_nodes(), g.num_dst_nodes()
    return coo_array((values.flatten().numpy().copy(), ends), shape).asformat(fmt)


def to_torch_sparse(g: Graph, eweight_name: str | None = None, fmt: str = "coo") -> Tensor:
    """A sparse tensor, `(num_src, num_dst, ...)`, of ones or of `edata[eweight_name]`.

    Repeated edges add up, and gradients reach the weights.
    """
    check_option("fmt", fmt, LAYOUTS)
    values = _weights(g, eweight_name)
    shape = g.num_src_nodes(), g.num_dst_nodes(), *values.shape[1:]
    indices = torch.stack(g.edges()).long()
    matrix = torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce()
    return matrix if fmt == "coo" else matrix.to_sparse(layout=LAYOUTS[fmt])


def from_torch_sparse(
    matrix: Tensor,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
) -> Graph:
    """An edge for each entry of a sparse tensor, with its value in `edata[eweight_name]`.

    Repeated entries add up, as they do in torch. A matrix that is not square gives a bipartite
    graph, of the relation `("_U", "_E", "_V")`.

    >>> from_torch_sparse(torch.tensor([[0, 5], [0, 0]]).to_sparse(), "w").edata["w"]
    tensor([5])
    """
    if not isinstance(matrix, Tensor) or matrix.layout is torch.strided:
        raise DGLError("matrix must be a sparse tensor; make a dense one so with to_sparse().")
    if matrix.dim() - matrix.dense_dim() != 2:
        raise DGLError(f"matrix needs two sparse dimensions, but has shape {tuple(matrix.shape)}.")
    matrix = (matrix if matrix.is_sparse else matrix.to_sparse_coo()).coalesce()
    ends, (rows, columns) = tuple(matrix.indices()), matrix.shape[:2]
    if rows == columns:
        g = graph(ends, num_nodes=rows, idtype=idtype)
    else:
        g = heterograph({("_U", "_E", "_V"): ends}, {"_U": rows, "_V": columns}, idtype)
    if eweight_name is not None:
        g.edata[eweight_name] = matrix.values()
    return g


def _weights(g: Graph, name: str | None) -> Tensor:
    checked_graph(g)
    return torch.ones(g.num_edges(), device=g.device) if name is None else g.edata[name]
