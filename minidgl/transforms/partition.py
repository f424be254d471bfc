"""Cut a graph into parts of equal size with few edges between them, by METIS."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import EID, NID, DGLError, check_option
from minidgl.convert import graph
from minidgl.graph import Graph, ordinary
from minidgl.structure import Array, numpy_view, renumber
from minidgl.structure.ids import checked_count
from minidgl.transforms.distances import adjacency

SLACK = 1.03  # how much a part may exceed its share, as in METIS


def metis_partition_assignment(
    g: Graph,
    k: int,
    balance_ntypes: Tensor | Array | None = None,
    balance_edges: bool = False,
    mode: str = "k-way",
    objtype: str = "cut",
) -> Tensor:
    """The part, from 0 to `k - 1`, of each node. Edges count as undirected.

    Parts have about equally many nodes, or in-edges with `balance_edges`. `balance_ntypes` gives
    each node a class, such as a training mask, and each class is spread evenly; with both, by its
    nodes and in-edges together. `objtype` is `cut` for few edges between parts, by recursive
    bisection, or `vol` for few nodes at their borders, by the k-way method.
    `mode` is a hint to DGL. It needs `pip install pymetis`.
    """
    check_option("mode", mode, ("k-way", "recursive"))
    check_option("objtype", objtype, ("cut", "vol"))
    n, k = ordinary(g, "METIS").num_nodes(), checked_count(k, "k")
    if not 0 < k <= n:
        raise DGLError(f"k must be from 1 to the graph's {n} nodes, but is {k}.")
    classes = None if balance_ntypes is None else numpy_view.array(torch.as_tensor(balance_ntypes))
    if classes is not None and classes.shape != (n,):
        raise DGLError(f"balance_ntypes needs a class for each of {n} nodes, not {classes.shape}.")
    try:
        import pymetis
    except ImportError as error:
        raise ImportError("Partitioning needs METIS: pip install pymetis.") from error

    src, dst = numpy_view.ends(g.topology)
    links = adjacency(g, False, src != dst)  # METIS takes no loops
    links = (links + links.T).tocsr()
    weights = np.bincount(dst, minlength=n) if balance_edges and len(dst) else np.ones(n, int)
    if classes is not None and balance_edges:
        weights = weights + max(g.num_edges() // n, 1)
    index = pymetis.zero_copy_dtype()
    found = pymetis.part_graph(
        k,
        pymetis.CSRAdjacency(links.indptr.astype(index), links.indices.astype(index)),
        vweights=weights.astype(index),
        # As the bindings set it up, k-way takes up to four times as long, and cuts no fewer edges.
        recursive=objtype == "cut",
        options=pymetis.Options(objtype=int(objtype == "vol"), niter=2),
    )
    parts = np.array(found.vertex_part, np.int64)
    if classes is not None:  # which METIS's bindings cannot pass on
        for kind in np.unique(classes):
            _spread(links, parts, k, (classes == kind).nonzero()[0], weights)
    return torch.from_numpy(parts).to(g.device)


def _spread(links: Any, parts: Array, k: int, nodes: Array, weights: Array) -> None:
    """Move `nodes` out of the parts that have more than their share, the least attached first."""
    rows = links[nodes]
    owners = np.arange(len(nodes)).repeat(np.diff(rows.indptr))
    inside = parts[rows.indices] == parts[nodes][owners]
    order = nodes[np.bincount(owners, 2.0 * inside - 1, len(nodes)).argsort(kind="stable")]
    loads = np.bincount(parts[nodes], weights[nodes], k)
    loop = numpy_view.loop(_move, len(nodes))
    loop(links.indptr, links.indices, order, numpy_view.long(weights), parts, loads)


def _move(indptr: Any, others: Any, order: Any, weights: Any, parts: Any, loads: Any) -> None:
    share, votes = loads.mean(), np.zeros(len(loads), np.int64)
    for node in order:
        home, weight = parts[node], weights[node]
        if loads[home] <= SLACK * share:
            continue
        best, neighbours = -1, parts[others[indptr[node] : indptr[node + 1]]]
        for part in neighbours:
            votes[part] += 1
            if loads[part] + weight <= share and (best < 0 or votes[part] > votes[best]):
                best = part
        votes[neighbours] = 0
        best = loads.argmin() if best < 0 else best
        if loads[best] + weight < loads[home]:
            parts[node], loads[home], loads[best] = best, loads[home] - weight, loads[best] + weight


def metis_partition(
    g: Graph,
    k: int,
    extra_cached_hops: int = 0,
    reshuffle: bool = False,
    balance_ntypes: Tensor | Array | None = None,
    balance_edges: bool = False,
    mode: str = "k-way",
) -> dict[int, Graph]:
    """The subgraph of each part of `metis_partition_assignment`, by its number, without fields.

    `extra_cached_hops` adds a halo: the nodes up to that many edges before the part, or one after.
    `ndata` holds `NID`, `part_id` and `inner_node`, which is 0 in the halo; `edata` holds `EID` and
    `inner_edge`, which is 1 for an edge into the part. With `reshuffle`, nodes and edges are first
    renumbered part by part, and `orig_id` holds their ids in `g`.
    """
    hops = checked_count(extra_cached_hops, "extra_cached_hops")
    parts = metis_partition_assignment(g, k, balance_ntypes, balance_edges, mode)
    return split(g, numpy_view.array(parts), k, hops, reshuffle)


def split(g: Graph, parts: Array, k: int, hops: int, reshuffle: bool) -> dict[int, Graph]:
    """`metis_partition`, for given `parts`."""
    order, sizes = parts.argsort(kind="stable"), np.bincount(parts, minlength=k)
    if reshuffle:
        new_ids = renumber.numbered(order, len(order))
        src, dst, old_edges = map(numpy_view.long, renumber.edges(g.topology, "v", order))
        edges = new_ids[src], new_ids[dst]
        g = graph(edges, num_nodes=len(order), idtype=g.idtype, device=g.device)
        parts, old_nodes, order = parts[order], order, np.arange(len(order))
    found = {}
    for part, inner in enumerate(np.split(order, sizes.cumsum()[:-1])):
        nodes, src, dst, eids = _with_halo(g, inner, hops)
        if reshuffle:
            by_id = np.lexsort((eids, dst >= len(inner)))
            src, dst, eids = src[by_id], dst[by_id], eids[by_id]
        piece = graph((src, dst), num_nodes=len(nodes), idtype=g.idtype, device=g.device)
        on_nodes = {
            NID: nodes,
            "inner_node": (np.arange(len(nodes)) < len(inner)).astype(np.int32),
            "part_id": parts[nodes],
        }
        on_edges = {EID: eids, "inner_edge": (dst < len(inner)).astype(np.int8)}
        if reshuffle:
            on_nodes["orig_id"], on_edges["orig_id"] = old_nodes[nodes], old_edges[eids]
        for data, fields in (piece.ndata, on_nodes), (piece.edata, on_edges):
            data.update({name: torch.from_numpy(x).to(g.device) for name, x in fields.items()})
        found[part] = piece
    return found


def _with_halo(g: Graph, inner: Array, hops: int) -> tuple[Array, ...]:
    """The nodes, `inner` first; their edges' ends, as places among them; and those edges' ids."""
    topology, nodes, last, edges = g.topology, inner, inner, []
    if not hops:
        dst, src, eids = renumber.induced(topology.reverse(), inner, inner)
        return inner, src, dst, numpy_view.long(eids)
    for step, end in enumerate("v" * hops + "u"):
        own, others, eids = renumber.incident(topology, end, inner if end == "u" else last)
        known = len(nodes)
        nodes, places = renumber.renumbered(np.append(own, others), g.num_nodes(), nodes)
        (own, others), last = np.split(places, 2), nodes[known:]
        found = np.stack([own, others, eids] if end == "u" else [others, own, eids])
        edges.append(found[:, others >= len(inner)] if step else found)  # each edge once
    return nodes, *numpy_view.long(np.hstack(edges))
