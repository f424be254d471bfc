"""Each node's heaviest edges."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minidgl.base import DGLError, check_option
from minidgl.graph import Graph, checked_graph
from minidgl.runtime.compiling import compiled
from minidgl.structure import host
from minidgl.structure.host import Array
from minidgl.structure.ids import Ids, checked_count


def select_topk(
    g: Graph,
    k: Any,
    weight: str,
    nodes: Ids = None,
    edge_dir: str = "in",
    ascending: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    output_device: Any = None,
) -> Graph:
    """All nodes of `g`, with the `k` edges into (or out of) each of `nodes` of largest `weight`.

    `weight` names an edge field; `ascending` takes the smallest, and ties go to the lower id.
    `k` is -1 for all edges. With several types, `k` may be a dict by relation, and `nodes` is one
    by node type. `edata[EID]` holds the edges' ids in `g`.

    >>> import minidgl, torch
    >>> g = minidgl.graph(([1, 2, 3], [0, 0, 0]))
    >>> g.edata["w"] = torch.tensor([0.5, 0.1, 0.9])
    >>> select_topk(g, 2, "w").edges()[0]
    tensor([3, 1])
    """
    check_option("edge_dir", edge_dir, ("in", "out"))
    relations, bare = checked_graph(g).canonical_etypes, g.clone()
    if isinstance(k, Mapping):
        named = {name for relation in relations for name in (relation, relation[1])}
        counts = {r: k.get(r, k.get(r[1])) for r in relations}
        if None in counts.values() or set(k) - named:
            raise DGLError(f"k needs a number for each of {relations}, but has {list(k)}.")
    else:
        counts = dict.fromkeys(relations, k)
    ntypes = g.dsttypes if edge_dir == "in" else g.srctypes
    if nodes is not None and not isinstance(nodes, Mapping):
        if len(ntypes) > 1:
            raise DGLError(f"nodes must be a dict by type, since the graph has {g.ntypes}.")
        nodes = {ntypes[0]: nodes}
    if unknown := set(nodes or ()) - set(g.ntypes):
        raise DGLError(f"nodes names the types {sorted(unknown)}, but the graph has {g.ntypes}.")
    chosen = {}
    for relation, count in counts.items():
        seeds = slice(None) if nodes is None else nodes.get(relation[2 * (edge_dir == "in")], [])
        chosen[relation] = _best(g[relation], count, weight, seeds, edge_dir, ascending)
        if not copy_edata:
            bare.edges[relation].data.clear()
    for ntype in () if copy_ndata else g.ntypes:
        bare.nodes[ntype].data.clear()
    return bare.edge_subgraph(chosen, relabel_nodes=False, output_device=output_device)


def _best(g: Graph, k: Any, weight: str, nodes: Ids, edge_dir: str, ascending: bool) -> Array:
    """The ids of the chosen edges of one relation, node by node, best first."""
    topology, end, values = g.topology, "v" if edge_dir == "in" else "u", g.edata[weight].detach()
    if values.numel() != len(values):
        raise DGLError(
            f"{weight!r} must hold a number for each edge, but is {tuple(values.shape)}."
        )
    k = topology.num_edges if k == -1 else checked_count(k, "k")
    nodes = host.checked(nodes, "nodes", topology.count(end), "nodes")
    indptr, _, eids = host.compressed(topology, end)
    degrees = host.long(indptr[nodes + 1] - indptr[nodes])
    eids = eids.take(host.ranges(indptr[nodes], degrees))
    keys = values.flatten().index_select(0, host.tensor(eids, g.device))
    if keys.is_floating_point():
        keys = keys.float() if keys.itemsize < 4 else keys
        ranks = host.array(keys) if ascending else -host.array(keys)
        if np.isnan(ranks).any():
            raise DGLError(
                f"{weight!r} is nan on edge {eids[np.isnan(ranks)][0]}, and has no rank."
            )
    else:  # times in nanoseconds would not survive as floats
        ranks = host.array(keys.long() if ascending else ~keys.long())
    if loop := compiled(_lowest, 10 * len(eids)):
        return eids.take(loop(ranks, degrees, k))
    order = np.lexsort((ranks, np.arange(len(nodes)).repeat(degrees)))
    return eids[order[host.ranges(degrees.cumsum() - degrees, degrees.clip(max=k))]]


def _lowest(ranks: Any, lengths: Any, k: int) -> Any:
    """The places of the `k` lowest in each run of `ranks`, lowest first."""
    found, start, filled = np.empty(np.minimum(lengths, k).sum() + 1, np.int64), 0, 0
    for length in lengths:
        wanted = min(length, k)
        if wanted > 64:
            order = np.argsort(ranks[start : start + length], kind="mergesort")
            found[filled : filled + wanted] = start + order[:wanted]
        else:  # by insertion, with a spare place at the end for the one that drops out
            for i in range(length):
                at, rank = filled + min(i, wanted), ranks[start + i]
                while at > filled and rank < ranks[found[at - 1]]:
                    found[at] = found[at - 1]
                    at -= 1
                found[at] = start + i
        start, filled = start + length, filled + wanted
    return found[:filled]
