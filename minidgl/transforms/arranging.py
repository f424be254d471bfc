"""The same nodes and edges, arranged anew: reordered, merged, or cut out of a batch."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.convert import heterograph
from minidgl.graph import Graph, checked_graph, ordinary, typed_state
from minidgl.hetero import graph_of
from minidgl.structure import numpy_view, renumber
from minidgl.structure.concat import joined
from minidgl.structure.extract import Edges, edges_at, edges_of, take
from minidgl.structure.frame_edits import extended
from minidgl.structure.members import owners, segments
from minidgl.structure.typed_state import Place, graph_fields
from minidgl.transforms.batching import batched_like
from minidgl.transforms.partition import metis_partition_assignment


def reorder_graph(
    g: Graph,
    node_permute_algo: str | None = None,
    edge_permute_algo: str = "src",
    store_ids: bool = True,
    permute_config: Mapping[str, Any] | None = None,
) -> Graph:
    """`g` with its nodes and edges, and their fields, in a new order. `NID` and `EID` are the old.

    Nodes stay, or follow `rcmk` (reverse Cuthill-McKee, which brings neighbours close), `metis`
    (`permute_config["k"]` parts) or `custom` (the old ids in `permute_config["nodes_perm"]`).
    Edges are sorted by `src` or `dst`, or follow `custom` (`permute_config["edges_perm"]`).
    A batch stays one, unless a custom order mixes its graphs.

    >>> reorder_graph(Graph(([2, 0, 1], [0, 1, 2]))).edges()
    (tensor([0, 1, 2]), tensor([1, 2, 0]))
    """
    check_option("node_permute_algo", node_permute_algo, (None, "rcmk", "metis", "custom"))
    check_option("edge_permute_algo", edge_permute_algo, ("src", "dst", "custom"))
    n, config = ordinary(g, "reorder_graph").num_nodes(), permute_config or {}
    if node_permute_algo == "custom":
        nodes = _permutation(config, "nodes_perm", n, "nodes")
    elif node_permute_algo == "metis":
        parts = metis_partition_assignment(g, _setting(config, "k"))
        nodes = numpy_view.array(parts.argsort(stable=True))
    elif node_permute_algo == "rcmk" and n:
        nodes = _reverse_cuthill_mckee(g)
    else:
        nodes = np.arange(n)
    if g.batch_size > 1 and node_permute_algo in ("rcmk", "metis"):
        nodes = nodes[owners(typed_state(g), g.ntypes[0])[nodes].argsort(kind="stable")]
    if edge_permute_algo == "custom":
        eids = _permutation(config, "edges_perm", g.num_edges(), "edges")
        src, dst = edges_at(g.topology, eids)[:2]
    else:
        end = "u" if edge_permute_algo == "src" else "v"
        src, dst, eids = renumber.edges(g.topology, end, nodes)
    if node_permute_algo is not None:
        places = renumber.numbered(nodes, n)
        src, dst = places.take(src), places.take(dst)
    edges = {g.canonical_etypes[0]: Edges(src, dst, eids)}
    return graph_of(take(typed_state(g), {g.ntypes[0]: nodes}, edges, store_ids, batched=True))


def _reverse_cuthill_mckee(g: Graph) -> np.ndarray:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    # SciPy sorts each node's neighbours by degree, by insertion, which is quadratic for a hub.
    # Given them in that order, it finds the same result in linear time.
    matrix: Any = g.adj_external(scipy_fmt="csr")
    matrix = matrix + matrix.T
    counts = np.diff(matrix.indptr)
    degrees = counts + (matrix.diagonal() != 0)
    keys = np.arange(len(counts), dtype=np.int64).repeat(counts) << 32 | degrees[matrix.indices]
    matrix.indices = matrix.indices[keys.argsort(kind="stable")]
    return numpy_view.long(reverse_cuthill_mckee(matrix, symmetric_mode=True))


def _setting(config: Mapping[str, Any], name: str) -> Any:
    if name not in config:
        raise DGLError(
            f"This order needs permute_config={{{name!r}: ...}}, but got {list(config)}."
        )
    return config[name]


def _permutation(config: Mapping[str, Any], name: str, count: int, what: str) -> np.ndarray:
    ids = numpy_view.checked(_setting(config, name), name, count, what)
    if len(ids) != count or not np.bincount(ids, minlength=count).all():
        raise DGLError(
            f"{name} must name each of the {count} {what} once, but holds {len(ids)} ids, "
            f"{len(np.unique(ids))} of them distinct."
        )
    return ids


def merge(graphs: Sequence[Graph]) -> Graph:
    """One graph with the edges of all, on shared nodes: node `i` of each is the same node.

    It has the first graph's edge fields, and all node fields. Where several graphs give a node a
    value, the last one counts; where none does, it is 0.

    >>> merge([Graph(([0], [1])), Graph(([1], [2]))]).edges()
    (tensor([0, 1]), tensor([1, 2]))
    """
    for g in (graphs := list(graphs)):
        checked_graph(g)._not_a_block("merge")
    if not graphs:
        raise DGLError("graphs is empty, but merge needs at least one graph.")
    first, relations = graphs[0], graphs[0].canonical_etypes
    for i, g in enumerate(graphs):
        if set(g.canonical_etypes) != set(relations) or set(g.ntypes) != set(first.ntypes):
            raise DGLError(
                f"Merged graphs need the same types, but graph 0 has {first.ntypes} and "
                f"{relations}, and graph {i} has {g.ntypes} and {g.canonical_etypes}."
            )
    graphs = [g.to(first.device) for g in graphs]
    counts = {ntype: max(g.num_nodes(ntype) for g in graphs) for ntype in first.ntypes}
    edges = {r: tuple(map(torch.cat, zip(*[g.edges(etype=r) for g in graphs]))) for r in relations}
    out = heterograph(edges, counts, first.idtype, first.device)
    for relation in relations:
        frames = [typed_state(g).frame(relation) for g in graphs]
        out.edges[relation].data.update(joined(frames, list(frames[0])))
    for ntype, count in counts.items():
        frames = [typed_state(g).frame(ntype) for g in reversed(graphs)]
        for name in dict.fromkeys(name for frame in reversed(frames) for name in frame):
            pieces, covered = [], 0  # each graph gives the rows that those after it lack
            for frame in [frame for frame in frames if name in frame]:
                rows = torch.arange(min(covered, frame.rows), frame.rows, device=out.device)
                pieces.append(frame.select(rows))
                covered += len(rows)
            out.nodes[ntype].data.update(extended(joined(pieces, name), count - covered))
    return batched_like(out, graphs)


def slice_batch(g: Graph, gid: int, store_ids: bool = False) -> Graph:
    """Graph number `gid` of a batch, with its fields; with `store_ids`, its ids in the batch too.

    >>> from minidgl import batch
    >>> slice_batch(batch([Graph(([0], [1])), Graph(([2], [0]))]), 1).edges()
    (tensor([2]), tensor([0]))
    """
    old, size = checked_graph(g)._not_a_block("slice_batch"), g.batch_size
    gid = gid.item() if isinstance(gid, Tensor) and gid.numel() == 1 else gid
    if not isinstance(gid, Integral) or not -size <= gid < size:
        raise DGLError(f"gid must number one of the batch's {size} graphs, but is {gid!r}.")
    row, edges = int(gid) % size, {}

    def rows(place: Place) -> np.ndarray:
        indptr, _, ids = numpy_view.compressed(segments(old, place), "v")
        if len(indptr) != size + 1:
            raise DGLError(f"The nodes are in {size} graphs, but the edges in {len(indptr) - 1}.")
        return ids[indptr[row] : indptr[row + 1]].copy()

    nodes = {key: rows(key) for key in old.nodes}
    for etype, (src, dst, eids, _) in edges_of(old, {e: rows(e) for e in old.relations}).items():
        u, v = old.ends(etype)
        if (owners(old, u)[src] != row).any() or (owners(old, v)[dst] != row).any():
            raise DGLError(f"An edge leaves graph {gid}, so these sizes do not divide the batch.")
        edges[etype] = Edges(src - nodes[u][:1], dst - nodes[v][:1], eids)
    part = graph_of(take(old, nodes, edges, store_ids))
    part.gdata.clear()
    part.gdata.update(graph_fields(old).mapped(lambda x: x[row : row + 1], 1))
    return part
