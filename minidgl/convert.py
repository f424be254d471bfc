"""Make graphs: from ids, at random, and from networkx and SciPy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.state import State
from minidgl.graph import Graph
from minidgl.hetero.building import from_relations
from minidgl.methods.functions import as_function
from minidgl.random import next_seed
from minidgl.structure import numpy_view
from minidgl.structure.ids import as_ids, checked_count
from minidgl.structure.parse import (
    default_device,
    inverse_permutation,
    networkx_edges,
    topology_from,
)
from minidgl.structure.typed_state import DST
from minidgl.typing import CanonicalEType, Device, EdgeData, NType

to_networkx = as_function(Graph.to_networkx, __name__)


def graph(
    data: EdgeData,
    *,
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
    return Graph(State.bare(*topology_from(data, (num_nodes,), idtype, device)))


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
    return from_relations(data_dict, _counts(num_nodes_dict, "num_nodes_dict"), idtype, device)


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
    for i, name, given in (0, "num_src_nodes", num_src_nodes), (2, "num_dst_nodes", num_dst_nodes):
        types = {etype[i] for etype in data_dict if isinstance(etype, tuple) and len(etype) == 3}
        if not isinstance(given, Mapping) and len(types) == 1:
            given = {types.pop(): given}
        counts |= {DST + key if i else key: n for key, n in _counts(given, name).items()}
    return from_relations(data_dict, counts, idtype, device, is_block=True)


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
    return graph(
        _random_edges(num_nodes, num_nodes, num_edges),
        num_nodes=num_nodes,
        idtype=idtype,
        device=device,
    )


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
    edges = _random_edges(num_src_nodes, num_dst_nodes, num_edges)
    return heterograph(
        {(utype, etype, vtype): edges}, {utype: num_src_nodes, vtype: num_dst_nodes}, idtype, device
    )


def _random_edges(num_src: int, num_dst: int, num_edges: int) -> tuple[np.ndarray, np.ndarray]:
    num_src, num_dst = checked_count(num_src, "num_nodes"), checked_count(num_dst, "num_nodes")
    if (num_edges := checked_count(num_edges, "num_edges")) > num_src * num_dst:
        raise DGLError(
            f"num_edges is {num_edges}, but these nodes allow only "
            f"{num_src * num_dst} distinct edges."
        )
    numpy_view.check_size(num_edges, "A random graph", 32)
    pairs = np.random.default_rng(next_seed()).choice(num_src * num_dst, num_edges, replace=False)
    return np.divmod(pairs, max(num_dst, 1))


def from_scipy(
    sp_mat: Any,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> Graph:
    """An edge row → column for each stored entry, with its value in `edata[eweight_name]`."""
    if not hasattr(sp_mat, "tocoo"):
        raise DGLError(
            f"sp_mat must be a SciPy sparse matrix or array, but is a {type(sp_mat).__name__}."
        )
    if len(sp_mat.shape) != 2 or sp_mat.shape[0] != sp_mat.shape[1]:
        raise DGLError(
            f"sp_mat must be square, but has shape {sp_mat.shape}. "
            "Use heterograph for two sets of nodes."
        )
    matrix = sp_mat.tocoo()
    g = graph(matrix, idtype=idtype, device=device)
    if eweight_name is not None:
        g.edata[eweight_name] = torch.tensor(matrix.data, device=g.device)
    return g


def from_networkx(
    nx_graph: Any,
    node_attrs: Sequence[str] | None = None,
    edge_attrs: Sequence[str] | None = None,
    edge_id_attr_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> Graph:
    """A graph from networkx, with the named attributes as fields.

    Nodes are numbered by sorted label, or in networkx's order if labels cannot be sorted. An
    undirected edge becomes two, and an undirected loop one. `edge_id_attr_name` names an
    attribute that holds each edge's id, as `"id"` does after `to_networkx`.
    """
    import networkx

    if not isinstance(nx_graph, networkx.Graph):
        raise DGLError(f"nx_graph must be a networkx graph, but is a {type(nx_graph).__name__}.")
    parsed, labels, origin = networkx_edges(nx_graph)
    nodes = [(label, nx_graph.nodes[label]) for label in labels] if node_attrs else []
    edges = (
        [((u, v), data) for u, v, data in nx_graph.edges(data=True)]
        if edge_attrs or edge_id_attr_name
        else []
    )
    if edge_id_attr_name is not None:
        if not nx_graph.is_directed():
            raise DGLError(
                "edge_id_attr_name needs a directed graph: an undirected edge becomes two."
            )
        ids = as_ids(_attribute(edges, edge_id_attr_name, "Edge"), edge_id_attr_name, "cpu")
        origin = inverse_permutation(ids, len(edges), f"The attribute {edge_id_attr_name!r}")
        parsed = parsed._replace(src=parsed.src[origin], dst=parsed.dst[origin])
    g = graph(parsed, idtype=idtype, device=default_device() if device is None else device)
    for name in [node_attrs] if isinstance(node_attrs, str) else node_attrs or ():
        g.ndata[name] = _attribute(nodes, name, "Node").to(g.device)
    for name in [edge_attrs] if isinstance(edge_attrs, str) else edge_attrs or ():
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
        return torch.tensor(
            np.array(values) if values and isinstance(values[0], np.ndarray) else values
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise DGLError(
            f"{kind} attribute {name!r} must hold numbers of one shape, "
            f"but starts with {values[0]!r}: {error}"
        ) from None
