"""Graphs to and from PyG's `Data` and sparse matrices. In a matrix, row → column is an edge."""

from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import EID, DGLError, check_option
from minidgl.convert import graph, heterograph
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.sparse import SparseMatrix, to_torch_sparse_coo
from minidgl.structure import numpy_view
from minidgl.structure.concat import Names, listed
from minidgl.structure.typed_state import DST, graph_fields

LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}


def to_pyg(g: Graph) -> Any:
    """A PyG `Data` with `edge_index` and every field under its own name, sharing the tensors.

    A graph with several sets of nodes or relations becomes a `HeteroData`. A block's node types
    get the endings `_src` and `_dst`. A batch also gets PyG's `batch` and `ptr`. Beside `NID`, the
    edges' `EID` becomes `e_id`.
    """
    try:
        from torch_geometric.data import Data, HeteroData
    except ImportError:
        raise DGLError("to_pyg needs PyG: pip install torch_geometric.") from None
    whole = typed_state(g)
    plain = len(whole.nodes) == len(whole.relations) == 1
    data, names, stores = Data() if plain else HeteroData(), {}, []
    for key, frame in whole.nodes.items():
        ending = "_dst" if key.startswith(DST) else "_src" * (DST + key in whole.nodes)
        names[key] = key.removeprefix(DST) + ending
        stores.append((data if plain else data[names[key]], frame))
        (store := stores[-1][0]).num_nodes = frame.rows
        if whole.sizes:
            store.batch = torch.repeat_interleave(sizes := whole.sizes_of(key))
            store.ptr = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    for etype, state in whole.relations.items():
        u, v = (names[key] for key in whole.ends(etype))
        stores.append((data if plain else data[u, etype[1], v], state.edges))
        stores[-1][0].edge_index = torch.stack([state.topology.src, state.topology.dst]).long()
    stores.append((data if plain else data.stores[0], graph_fields(whole)))
    for store, frame in stores:
        for field, x in frame.items():
            field = "e_id" if field == EID and field in store else field  # NID is the same name
            if field in store:
                raise DGLError(
                    f"PyG keeps all fields under one set of names, where {field!r} is taken. "
                    f"Rename that field of {frame.name}."
                )
            store[field] = x
    return data


def from_pyg(
    data: Any, node_attrs: Names = None, edge_attrs: Names = None, graph_attrs: Names = None
) -> Graph:
    """A graph from PyG's `Data`, `HeteroData` or `Batch`, sharing the tensors.

    The fields are those listed, for each type that has them, or else all tensors that PyG counts
    as the nodes' or the edges'. In a `Data` it goes by their lengths, and by "edge" in the name if
    there are as many edges as nodes. `gdata` gets `graph_attrs`, or else the label `y`, plain
    numbers, and the other tensors that have a row for each graph.
    """
    if not hasattr(data, "edge_stores"):
        raise DGLError(f"data must be PyG's Data, but is a {type(data).__name__}.")
    if hasattr(data, "edge_items"):
        nodes, edges = dict(data.node_items()), dict(data.edge_items())
    else:
        nodes, edges = {"_N": data.node_stores[0]}, {("_N", "_E", "_N"): data.edge_stores[0]}
    if not edges:
        raise DGLError(f"data has the node types {list(nodes)} and no relation; a graph needs one.")
    ends, none = {}, torch.zeros(2, 0, dtype=torch.int64)
    for etype, store in edges.items():
        if "edge_index" not in store and ("adj_t" in store or "adj" in store):
            raise DGLError("data has a sparse matrix, not edge_index. Use from_torch_sparse.")
        index = store.get("edge_index", none)
        ends[etype] = tuple(index.as_tensor() if hasattr(index, "as_tensor") else index)
    counts = {ntype: store.num_nodes for ntype, store in nodes.items()}
    g = heterograph(ends, {ntype: count for ntype, count in counts.items() if count is not None})
    batched = bool(nodes) and all("ptr" in x and "batch" in x for x in nodes.values())
    if batched:
        g.set_batch_num_nodes({ntype: store.ptr.diff() for ntype, store in nodes.items()})

    chosen = [names and listed(names) for names in (node_attrs, edge_attrs)]
    taken = {"edge_index", "num_nodes", *["batch", "ptr"] * batched}.union(*map(listed, chosen))
    outer = data.stores[0]  # all of a `Data`, and what no type has of a `HeteroData`
    if graph_attrs is None:
        graph_attrs = [name for name in outer if name not in taken and _of_graphs(data, name, g)]
    for name in listed(graph_attrs):
        if name not in outer:
            raise DGLError(f"data has no attribute {name!r}; it has {list(outer)}.")
        x = torch.atleast_1d(_tensor(outer[name])).to(g.device)
        # PyG has joined the graphs' values on their first axis.
        fits = len(x) == g.batch_size or len(x) % g.batch_size
        g.gdata[name] = x if fits else x.unflatten(0, (g.batch_size, len(x) // g.batch_size))
    whole = typed_state(g)
    for stores, names, test in zip((nodes, edges), chosen, ("is_node_attr", "is_edge_attr")):
        known = list(dict.fromkeys(name for store in stores.values() for name in store))
        if absent := [name for name in listed(names) if name not in known]:
            raise DGLError(f"data has no attribute {absent[0]!r}; it has {known}.")
        for key, store in stores.items():
            for name, x in store.items() if key in whole.nodes or key in whole.relations else ():
                frame = whole.frame(key)
                free = name not in taken and not (store is outer and name in g.gdata)
                fits = free and isinstance(x, Tensor) and x.shape[:1] == (frame.rows,)
                if (fits and getattr(store, test)(name)) if names is None else name in names:
                    frame[name] = x
    return g


def _tensor(x: Any) -> Tensor:
    """PyG leaves numbers and arrays as they are, and in a `Batch` has a list of the arrays."""
    return torch.as_tensor(np.array(x) if isinstance(x, list) and np.ndim(x) > 1 else x)


def _of_graphs(data: Any, name: str, g: Graph) -> bool:
    """Whether an attribute belongs to whole graphs. With one node or edge, its name decides."""
    x, cuts = data.stores[0][name], getattr(data.stores[0], "_slice_dict", {}).get(name)
    if isinstance(x, Real) or (name == "y" and not isinstance(x, Tensor)):
        with suppress(TypeError, ValueError):  # such as a label that is a word
            x = _tensor(x)
    if not isinstance(x, Tensor) or x.dim() == 0:
        return isinstance(x, Tensor)
    # By PyG's names, ids such as `face` are (ends, count), and "edge" marks a row for each edge.
    ids = x.dim() == 2 and ("index" in name or name == "face")
    if isinstance(cuts, Tensor) and g.is_homogeneous:
        # A `Batch` knows each graph's rows, where their total may match the nodes' by chance.
        rows = cuts.diff().tolist()
        if rows not in (g.batch_num_nodes().tolist(), g.batch_num_edges().tolist()):
            return len(set(rows)) == 1 and not ids
    if name == "y":
        others = g.num_nodes(), g.num_edges()
        return len(x) == g.batch_size or not (len(x) % g.batch_size or len(x) in others)
    of_edges = "edge" in name and len(x) == g.num_edges()
    return len(x) == g.batch_size != g.num_nodes() and not (ids or of_edges)


def to_scipy(g: Graph, eweight_name: str | None = None, fmt: str = "coo") -> Any:
    """A SciPy sparse array, `(num_src, num_dst)`, of ones or of `edata[eweight_name]`.

    `"coo"` keeps the edges' order and repeats; `"csr"` and `"csc"` add repeats up.
    """
    check_option("fmt", fmt, LAYOUTS)
    values = _weights(g, eweight_name).detach().cpu()
    if values.numel() != len(values):
        raise DGLError(f"SciPy needs one number an edge, but got the shape {tuple(values.shape)}.")
    if values.dtype in (torch.float16, torch.bfloat16):  # which SciPy lacks
        values = values.float()
    return numpy_view.matrix(g.topology, values.flatten().numpy()).asformat(fmt)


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
    matrix: Tensor | SparseMatrix,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
) -> Graph:
    """An edge for each entry of a sparse tensor, with its value in `edata[eweight_name]`.

    Repeated entries add up, as they do in torch. A matrix that is not square gives a bipartite
    graph, of the relation `("_U", "_E", "_V")`.

    >>> from_torch_sparse(torch.tensor([[0, 5], [0, 0]]).to_sparse(), "w").edata["w"]
    tensor([5])
    """
    if isinstance(matrix, SparseMatrix):
        matrix = to_torch_sparse_coo(matrix)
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
    count = checked_graph(g).topology.num_edges  # raises if there are several relations
    return torch.ones(count, device=g.device) if name is None else g.edata[name]
