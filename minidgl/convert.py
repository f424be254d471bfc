"""Make graphs: from ids, at random, and from networkx and SciPy."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Never

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.graph import Graph
from minidgl.hetero.graph import graph_of
from minidgl.methods.as_function import as_function
from minidgl.random import next_seed
from minidgl.runtime import private
from minidgl.runtime.imports import export_definitions
from minidgl.structure import numpy_view, parse
from minidgl.structure.concat import listed
from minidgl.structure.ids import as_ids, checked_count, checked_idtype, node_count
from minidgl.structure.typed_state import DST, assemble
from minidgl.typing import CanonicalEType, Device, EdgeData, NetworkXGraph, NType, SciPyMatrix

to_networkx = as_function(Graph.to_networkx, __name__)


def graph(
    data: EdgeData,
    *_: Never,
    num_nodes: int | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
    row_sorted: bool = False,
    col_sorted: bool = False,
) -> Graph:
    """A graph from a tuple `(src, dst)` of ids, or from a list of `(u, v)` pairs.

    Edges are directed, keep their order and may repeat. `data` may also be
    `("csr", (indptr, indices, edge_ids))`, or the same with `"csc"`. Without `num_nodes`,
    the largest id is the last node. `idtype` is `torch.int32` or `torch.int64`, for the ids that
    the graph returns. Without `device`, the graph is where the ids are, or for lists on torch's
    default device. The hints `row_sorted` and `col_sorted` are not needed.

    >>> graph(([0, 1], [2, 3])).edges()
    (tensor([0, 1]), tensor([2, 3]))
    """
    if _:
        raise TypeError("graph takes the edges as one tuple: graph((src, dst), num_nodes=n).")
    return Graph(State.bare(*parse.topology_from(data, (num_nodes,), idtype, device)))


def heterograph(
    data_dict: Mapping[CanonicalEType, EdgeData],
    num_nodes_dict: Mapping[str, int] | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> Graph:
    """A graph from `data_dict`, `{(source type, edge type, destination type): (src, dst)}`.

    The nodes of each type are numbered from 0. `num_nodes_dict` gives their numbers, where the
    largest id is not the last, and may name types that no relation has. The edges, `idtype` and
    `device` are as for `graph`.

    >>> g = heterograph({("user", "buys", "item"): ([0, 1], [4, 4])})
    >>> g.num_src_nodes(), g.num_dst_nodes()
    (2, 5)
    """
    return _from_relations(data_dict, _counts(num_nodes_dict, "num_nodes_dict"), idtype, device)


def create_block(
    data_dict: EdgeData | Mapping[CanonicalEType, EdgeData],
    num_src_nodes: int | Mapping[NType, int] | None = None,
    num_dst_nodes: int | Mapping[NType, int] | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
    node_count_check: bool = True,
) -> Graph:
    """A block from `(src, dst)`, where each side is numbered from 0.

    As in `heterograph`, the edges may be a dict by relation, and the counts dicts by type. Ids are
    always checked against the counts, whatever `node_count_check` is.

    >>> create_block(([0, 1, 2], [0, 0, 1])).num_dst_nodes()
    2
    """
    if not isinstance(data_dict, Mapping):
        data_dict = {("_N", "_E", "_N"): data_dict}
    counts: dict[str, Any] = {}
    given: Any
    for i, name, given in (0, "num_src_nodes", num_src_nodes), (2, "num_dst_nodes", num_dst_nodes):
        types = {etype[i] for etype in data_dict if isinstance(etype, tuple) and len(etype) == 3}
        if not isinstance(given, Mapping) and len(types) == 1:
            given = {types.pop(): given}
        counts |= {DST + key if i else key: n for key, n in _counts(given, name).items()}
    return _from_relations(data_dict, counts, idtype, device, is_block=True)


def _from_relations(
    data_dict: Any, counts: Mapping[str, Any], idtype: Any, device: Any, is_block: bool = False
) -> Graph:
    """The graph of `data_dict`, with its types sorted. `counts` holds numbers of nodes."""
    if not isinstance(data_dict, Mapping) or not data_dict:
        raise DGLError(f"data_dict must be a dict of one or more relations, not {data_dict!r:.80}.")
    for etype in data_dict:
        names = etype if isinstance(etype, tuple) and len(etype) == 3 else [None]
        if not all(isinstance(name, str) and not name.startswith(DST) for name in names):
            raise DGLError(
                f"A relation is named (source type, edge type, destination type), not {etype!r}."
            )
    found, needed, stated = {}, dict.fromkeys(counts, 0), set()
    for etype in sorted(data_dict):
        keys = etype[0], DST * is_block + etype[2]
        try:
            edges, sizes = parse.parsed(data_dict[etype])
        except DGLError as error:
            raise DGLError(f"In the relation {etype}: {error}") from None
        found[etype] = edges, keys
        for key, size, known in zip(keys, sizes, (edges.num_src, edges.num_dst)):
            needed[key] = max(needed.get(key, 0), size)
            stated |= {key} if known else set()
    used = {key for _, keys in found.values() for key in keys}
    for spare, key in product(counts.keys() - used, used - counts.keys()):
        if str(spare).lower().rstrip("s") == key.lower().rstrip("s"):
            raise DGLError(
                f"The numbers of nodes name {spare!r}, but the relations have {key!r}. Correct the "
                "spelling or, if these are two types, give a number for each."
            )
    every = [edges for edges, _ in found.values()]
    if not private.exporting():  # empty lists say nothing of the device or the idtype
        every = [edges for edges in every if len(edges.src)] or every
    devices = {edges.src.device for edges in every}
    if device is None and len(devices) > 1:
        raise DGLError(f"The relations are on {devices}. Move them to one, or pass device.")
    device = devices.pop() if device is None else torch.empty(0, device=device).device
    kinds = {edges.idtype for edges in every}
    idtype = checked_idtype(idtype or (torch.int64 if len(kinds) > 1 else kinds.pop()))
    nodes, total = {}, sum(edges.src.shape[0] for edges in every)
    for key in sorted(needed, key=lambda key: (key.startswith(DST), key)):
        given = needed[key] if counts.get(key) is None and key in stated else counts.get(key)
        try:
            nodes[key] = Frame("", node_count(given, needed[key], total), device)
        except DGLError as error:
            raise DGLError(f"For the node type {key!r}: {error}") from None
    wiring = {}
    for etype, ((src, dst, *_), (u, v)) in found.items():
        topology = parse.topology_on(device, src, dst, nodes[u].rows, nodes[v].rows)
        wiring[etype] = topology, Frame("", src.shape[0], device)
    return graph_of(assemble(nodes, wiring, idtype, is_block))


def _counts(given: Any, name: str) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise DGLError(f"{name} must be a dict from the name of a type to a count, not {given!r}.")
    return given


def rand_graph(
    num_nodes: int, num_edges: int, idtype: torch.dtype = torch.int64, device: Device = "cpu"
) -> Graph:
    """A graph with `num_edges` distinct edges, loops among them, drawn uniformly."""
    return rand_bipartite("_N", "_E", "_N", num_nodes, num_nodes, num_edges, idtype, device)


def rand_bipartite(
    utype: str,
    etype: str,
    vtype: str,
    num_src_nodes: int,
    num_dst_nodes: int,
    num_edges: int,
    idtype: torch.dtype = torch.int64,
    device: Device = "cpu",
) -> Graph:
    """A bipartite graph with `num_edges` distinct edges, drawn uniformly."""
    n, m = checked_count(num_src_nodes, "num_nodes"), checked_count(num_dst_nodes, "num_nodes")
    if (count := checked_count(num_edges, "num_edges")) > n * m:
        raise DGLError(f"num_edges is {count}, but these nodes allow only {n * m} distinct edges.")
    numpy_view.check_size(count, "A random graph", 32)
    pairs = np.random.default_rng(next_seed()).choice(n * m, count, replace=False)
    edges = {(utype, etype, vtype): np.divmod(pairs, max(m, 1))}
    return heterograph(edges, {utype: n, vtype: m}, idtype, device)


def from_scipy(
    sp_mat: SciPyMatrix,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> Graph:
    """An edge row → column for each stored entry, with its value in `edata[eweight_name]`.

    `sp_mat` is a square SciPy sparse matrix or array. `idtype` and `device` are as for `graph`.

    >>> from scipy.sparse import coo_array
    >>> from_scipy(coo_array([[0, 5], [0, 0]]), "w").edata["w"]
    tensor([5])
    """
    return bipartite_from_scipy(sp_mat, "_N", "_E", "_N", eweight_name, idtype, device)


def bipartite_from_scipy(
    sp_mat: SciPyMatrix,
    utype: NType,
    etype: str,
    vtype: NType,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> Graph:
    """`from_scipy`, where rows are nodes of the type `utype`, and columns of the type `vtype`."""
    if not hasattr(sp_mat, "tocoo"):
        raise DGLError(f"sp_mat must be a SciPy sparse matrix, but is a {type(sp_mat).__name__}.")
    matrix, shape = sp_mat.tocoo(), sp_mat.shape
    if len(shape) != 2 or (utype == vtype and shape[0] != shape[1]):
        raise DGLError(
            f"sp_mat has shape {shape}, but must be square for one type of nodes. For two, use "
            "bipartite_from_scipy with a utype and a vtype that differ."
        )
    counts = {utype: shape[0], vtype: shape[1]}
    g = heterograph({(utype, etype, vtype): matrix}, counts, idtype, device)
    if eweight_name is not None:
        g.edata[eweight_name] = torch.tensor(matrix.data, device=g.device)
    return g


def from_networkx(
    nx_graph: NetworkXGraph,
    node_attrs: Sequence[str] | None = None,
    edge_attrs: Sequence[str] | None = None,
    edge_id_attr_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> Graph:
    """`nx_graph` as a graph, with the attributes `node_attrs` and `edge_attrs` as fields.

    Nodes are numbered by sorted label, or in networkx's order if labels cannot be sorted. An
    undirected edge becomes two, and an undirected loop one. `edge_id_attr_name` names an
    attribute that holds each edge's id, as `"id"` does after `to_networkx`. `idtype` and `device`
    are as for `graph`.

    >>> import networkx
    >>> from_networkx(networkx.path_graph(3)).edges()
    (tensor([0, 1, 1, 2]), tensor([1, 0, 2, 1]))
    """
    import networkx

    if not isinstance(nx_graph, networkx.Graph):
        raise DGLError(f"nx_graph must be a networkx graph, but is a {type(nx_graph).__name__}.")
    parsed, labels, origin = parse.networkx_edges(nx_graph)
    nodes = [(label, nx_graph.nodes[label]) for label in labels] if node_attrs else []
    listing = nx_graph.edges(data=True) if edge_attrs or edge_id_attr_name else ()
    edges = [((u, v), data) for u, v, data in listing]
    if edge_id_attr_name is not None:
        if not nx_graph.is_directed():
            raise DGLError("edge_id_attr_name needs a directed graph, or each id would come twice.")
        ids = as_ids(_attribute(edges, edge_id_attr_name, "Edge"), edge_id_attr_name, "cpu")
        origin = parse.inverse_permutation(ids, len(edges), f"The attribute {edge_id_attr_name!r}")
        parsed = parsed._replace(src=parsed.src[origin], dst=parsed.dst[origin])
    g = graph(parsed, idtype=idtype, device=parse.default_device() if device is None else device)
    for name in listed(node_attrs):
        g.ndata[name] = _attribute(nodes, name, "Node").to(g.device)
    for name in listed(edge_attrs):
        g.edata[name] = _attribute(edges, name, "Edge")[origin].to(g.device)
    return g


def _attribute(items: list[tuple[Any, dict]], name: str, kind: str) -> Tensor:
    for label, data in items:
        if name not in data:
            raise DGLError(f"{kind} {label!r} has no attribute {name!r}; it has {list(data)}.")
    values = [data[name] for _, data in items]
    try:
        if values and isinstance(values[0], Tensor):
            return torch.stack(values)
        arrays = values and isinstance(values[0], np.ndarray)
        return torch.tensor(np.array(values) if arrays else values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DGLError(
            f"{kind} attribute {name!r} must hold numbers of one shape, "
            f"but starts with {values[0]!r}: {error}"
        ) from None


export_definitions(globals())
