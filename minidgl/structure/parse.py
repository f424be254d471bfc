"""Read the edges out of whatever a graph can be made from."""

import sys
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.structure.ids import as_ids, checked_idtype, extent, node_count, paired
from minidgl.structure.traced_topology import Traced


class Parsed(NamedTuple):
    """Edges, the numbers of nodes if the input states them, and its type of id."""

    src: Tensor
    dst: Tensor
    num_src: int | None = None
    num_dst: int | None = None
    idtype: torch.dtype = torch.int64


def topology_from(
    data: Any, counts: tuple[Any, ...], idtype: torch.dtype | None, device: Any
) -> tuple[Topology, torch.dtype]:
    """Check `data` and make its topology. `counts` holds one node count, or two if bipartite."""
    (src, dst, *stated, found), needed = parsed(data)
    if len(counts) == 1:
        needed, stated = [max(needed)], [stated[0] or stated[1]]
    sizes = [
        node_count(n if given is None and known else given, n, src.shape[0])
        for given, n, known in zip(counts, needed, stated)
    ]
    return topology_on(device, src, dst, sizes[0], sizes[-1]), checked_idtype(idtype or found)


def topology_on(device: Any, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> Topology:
    """The topology of checked ids, on `device`; or where they are, if that is None."""
    kind = Traced if private.exporting() else Topology
    return kind(src.to(device), dst.to(device), num_src, num_dst)


def parsed(data: Any) -> tuple[Parsed, list[int]]:
    """The checked edges of `data`, and how many sources and destinations they need."""
    src, dst, num_src, num_dst, _ = edges = _parse(data)
    if private.exporting():  # there are no values to check
        return edges, [0, 0]
    paired(src, dst, repeat=False)
    if src.device != dst.device:
        raise DGLError(f"The sources are on {src.device}, but the destinations on {dst.device}.")
    return edges, [max(extent(src, "src"), num_src or 0), max(extent(dst, "dst"), num_dst or 0)]


def _parse(data: Any) -> Parsed:
    if isinstance(data, Parsed):
        return data
    if isinstance(data, tuple) and len(data) == 2:
        first, second = data
        if isinstance(first, str):
            check_option("the format", first, ("coo", "csr", "csc"))
            return _parse(tuple(second)) if first == "coo" else _compressed(first, second)
        return _ends(first, second)
    if isinstance(data, list):
        try:
            src, dst = zip(*data, strict=True) if data else ((), ())
        except (TypeError, ValueError):
            raise DGLError(
                "A list of edges must hold (source, destination) pairs. To give all sources "
                "and then all destinations, use a tuple: (src, dst)."
            ) from None
        return _ends(src, dst)
    # Importing networkx is slow, and whoever holds one of its graphs has done that.
    if "networkx" in sys.modules and isinstance(data, sys.modules["networkx"].Graph):
        return networkx_edges(data)[0]
    if hasattr(data, "tocoo") and data.ndim == 2:
        matrix = data.tocoo()
        return Parsed(as_ids(matrix.row, "src"), as_ids(matrix.col, "dst"), *matrix.shape)
    raise DGLError(
        f"Cannot make a graph from a {type(data).__name__}. Give a tuple of two, (src, dst), a "
        "list of pairs, a networkx graph or a SciPy sparse matrix; for a (2, E) tensor, "
        "tuple(edge_index)."
    )


def _ends(src: Any, dst: Any) -> Parsed:
    """Tensors and arrays stay where they are. Lists go to the default device, as in torch."""
    device = None if hasattr(src, "shape") or hasattr(dst, "shape") else default_device()
    return Parsed(as_ids(src, "src", device), as_ids(dst, "dst", device), idtype=_idtype(src))


def default_device() -> torch.device:
    """Where torch puts a new tensor, unless that is `meta`, which could hold no ids."""
    new = torch.empty(0)
    return torch.device("cpu") if new.is_meta else new.device


def _idtype(ids: Any) -> torch.dtype:
    return torch.int32 if isinstance(ids, Tensor) and ids.dtype is torch.int32 else torch.int64


def _compressed(form: str, arrays: Any) -> Parsed:
    if len(arrays) != 3:
        raise DGLError(f"{form!r} needs (indptr, indices, edge_ids), where edge_ids may be empty.")
    indptr, indices, eids = map(as_ids, arrays, ("indptr", "indices", "edge_ids"))
    rows = entry_rows(indptr, len(indices))
    if len(eids):
        order = inverse_permutation(eids, len(indices), "edge_ids").to(rows.device)
        rows, indices = rows[order], indices[order]
    if form == "csr":
        return Parsed(rows, indices, len(indptr) - 1, None, _idtype(arrays[0]))
    return Parsed(indices, rows, None, len(indptr) - 1, _idtype(arrays[0]))


def inverse_permutation(ids: Tensor, count: int, name: str) -> Tensor:
    """Where each of 0 to `count - 1` stands in `ids`."""
    found, order = ids.sort()
    if not torch.equal(found.long(), torch.arange(count, device=ids.device)):
        raise DGLError(f"{name} must hold each of 0 to {count - 1} once, but is {ids}.")
    return order


def networkx_edges(graph: Any) -> tuple[Parsed, list[Any], Tensor]:
    """The edges, the label of each node, and each edge's position in `graph.edges`."""
    try:
        labels = sorted(graph)
    except TypeError:
        labels = list(graph)
    number = {label: i for i, label in enumerate(labels)}
    pairs = np.array([(number[u], number[v]) for u, v in graph.edges()], np.int64).reshape(-1, 2)
    origin = np.arange(len(pairs))
    if not graph.is_directed():
        # Both directions, a loop once, grouped by source as networkx lists them.
        kept = np.stack([np.ones(len(pairs), bool), pairs[:, 0] != pairs[:, 1]], 1).ravel()
        pairs, origin = np.hstack([pairs, pairs[:, ::-1]]).reshape(-1, 2), origin.repeat(2)
        position = np.argsort([number[label] for label in graph])
        order = kept.nonzero()[0][position[pairs[kept, 0]].argsort(kind="stable")]
        pairs, origin = pairs[order], origin[order]
    src, dst = torch.from_numpy(pairs).unbind(1)
    return Parsed(src, dst, len(labels), len(labels)), labels, torch.from_numpy(origin)


def entry_rows(indptr: Tensor, count: int) -> Tensor:
    """The row of each of the `count` entries of a CSR matrix."""
    if not len(indptr) or indptr[0] != 0 or indptr[-1] != count or (indptr.diff() < 0).any():
        raise DGLError(f"indptr must rise from 0 to the {count} indices, but is {indptr}.")
    return torch.repeat_interleave(indptr.diff(), output_size=count)
