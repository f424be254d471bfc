"""The same nodes and edges, arranged anew: reordered, merged, or cut out of a batch."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.convert import heterograph
from minidgl.graph import Graph, checked_graph
from minidgl.hetero import graph_of
from minidgl.structure import numpy_view, renumber
from minidgl.structure.categories import shared_words, with_words
from minidgl.structure.extract import Edges, edges_at, take
from minidgl.structure.members import members_of
from minidgl.structure.typed_state import graph_fields, typed
from minidgl.transforms.arguments import ordinary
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
        nodes = numpy_view.array(
            metis_partition_assignment(g, _setting(config, "k")).argsort(stable=True)
        )
    elif node_permute_algo == "rcmk" and n:
        nodes = _reverse_cuthill_mckee(g)
    else:
        nodes = np.arange(n)
    if g.batch_size > 1 and node_permute_algo in ("rcmk", "metis"):
        nodes = nodes[members_of(g.state).of(g.topology, "u")[nodes].argsort(kind="stable")]
    if edge_permute_algo == "custom":
        src, dst, eids, _ = edges_at(
            g.topology, _permutation(config, "edges_perm", g.num_edges(), "edges")
        )
    else:
        src, dst, eids = renumber.edges(
            g.topology, "u" if edge_permute_algo == "src" else "v", nodes
        )
    if node_permute_algo is not None:
        places = renumber.numbered(nodes, n)
        src, dst = places.take(src), places.take(dst)
    edges = {g.canonical_etypes[0]: Edges(src, dst, eids)}
    return graph_of(take(typed(g.state), {g.ntypes[0]: nodes}, edges, store_ids, batched=True))


def _reverse_cuthill_mckee(g: Graph) -> np.ndarray:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    # SciPy sorts each node's neighbours by degree, by insertion, which is quadratic for a hub.
    # Given them in that order, it finds the same result in linear time.
    matrix = g.adj_external(scipy_fmt="csr")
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
    graphs = [_no_block(g, "merge") for g in graphs]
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
        frames = [g.edges[relation].data for g in graphs if g is first or g.num_edges(relation)]
        for name in frames[0]:
            out.edges[relation].data[name] = _joined(
                pieces := [x[name] for x in frames], pieces, name
            )
    for ntype, count in counts.items():
        frames = [g.nodes[ntype].data for g in graphs]
        for name in dict.fromkeys(name for frame in frames for name in frame):
            pieces, covered = [], 0
            for x in (fields := [frame[name] for frame in reversed(frames) if name in frame]):
                pieces.append(x[covered:])
                covered = max(covered, len(x))
            pieces.append(x.new_zeros(count - covered, *x.shape[1:]))
            out.nodes[ntype].data[name] = _joined(pieces, fields, name)
    return batched_like(out, graphs)


def _joined(pieces: list[Tensor], fields: list[Tensor], name: str) -> Tensor:
    """`pieces`, which are rows of `fields`, end to end."""
    if len(kinds := {(x.dtype, tuple(x.shape[1:])) for x in pieces}) > 1:
        raise DGLError(f"The graphs' fields {name!r} must be alike, but have rows of {kinds}.")
    return with_words(torch.cat(pieces), shared_words(fields, name))


def slice_batch(g: Graph, gid: int, store_ids: bool = False) -> Graph:
    """Graph number `gid` of a batch, with its fields; with `store_ids`, its ids in the batch too.

    >>> from minidgl import batch
    >>> slice_batch(batch([Graph(([0], [1])), Graph(([2], [0]))]), 1).edges()
    (tensor([2]), tensor([0]))
    """
    size, old = _no_block(g, "slice_batch").batch_size, typed(g.state)
    gid = gid.item() if isinstance(gid, Tensor) and gid.numel() == 1 else gid
    if not isinstance(gid, Integral) or not -size <= gid < size:
        raise DGLError(f"gid must number one of the batch's {size} graphs, but is {gid!r}.")

    def run(sizes: Tensor) -> range:
        counts = numpy_view.array(sizes)
        return range(start := int(counts[:gid].sum()), start + int(counts[gid]))

    nodes, edges = {key: run(old.sizes_of(key)) for key in old.nodes}, {}
    for etype, state in old.relations.items():
        (src, dst), (rows, columns) = (
            numpy_view.ends(state.topology),
            map(nodes.__getitem__, etype[::2]),
        )
        at = run(members_of(state).sizes(state.topology, "e"))
        eids, u = np.arange(at.start, at.stop), src[at.start : at.stop] - rows.start
        if len(u) and u.view(np.uint32).max() >= len(rows):  # an edit has added edges at the end
            eids = ((src >= rows.start) & (src < rows.stop)).nonzero()[0]
            u = src.take(eids) - rows.start
        v = dst.take(eids) - columns.start
        if len(v) and v.view(np.uint32).max() >= len(columns):
            raise DGLError(f"An edge leaves graph {gid}, so these sizes do not divide the batch.")
        edges[etype] = Edges(u, v, eids)
    ids = {key: np.arange(at.start, at.stop) for key, at in nodes.items()}
    part, row = graph_of(take(old, ids, edges, store_ids)), int(gid) % size
    part.gdata.clear()
    part.gdata.update(graph_fields(old).mapped(lambda x: x[row : row + 1], 1))
    return part


def _no_block(g: Graph, action: str) -> Graph:
    if checked_graph(g).is_block:
        raise DGLError(f"{action} does not take blocks. Convert it with minidgl.block_to_graph.")
    return g
