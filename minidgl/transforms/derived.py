"""Graphs, and numbers, that are computed from other graphs or from points."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.graph import Graph, checked_graph
from minidgl.hetero.graph import graph_of
from minidgl.methods.edits import rewired
from minidgl.structure import host, paths, spectrum
from minidgl.structure.frame import Frame
from minidgl.structure.ids import Ids, checked_count
from minidgl.structure.members import Members
from minidgl.structure.nearest import nearest, widest
from minidgl.structure.parts import Edges, compacted, take
from minidgl.structure.state import State
from minidgl.structure.topology import Topology

_ALGORITHMS = ("bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")


def compact_graphs(
    graphs: Any, always_preserve: Ids = None, copy_ndata: bool = True, copy_edata: bool = True
) -> Any:
    """A graph, or a list of graphs on the same nodes, without the nodes that no edge touches.

    All get one numbering: `always_preserve` first, then in order of appearance. With
    `copy_ndata`, `ndata[NID]` holds the old ids.
    """
    if not isinstance(graphs, Iterable):
        return compact_graphs([graphs], always_preserve, copy_ndata, copy_edata)[0]
    graphs = [checked_graph(g) for g in graphs]
    if not graphs:
        return []
    olds = [g._not_a_block("compact_graphs") for g in graphs]
    kinds = [{key: frame.rows for key, frame in old.nodes.items()} for old in olds]
    if kinds.count(kinds[0]) != len(kinds):
        raise DGLError(f"graphs must have the same nodes, but have {kinds}.")
    kept = olds[0].node_ids(
        {} if always_preserve is None else always_preserve, "always_preserve", masks=True
    )
    sets = [
        {etype: Edges(*host.ends(state.topology), None) for etype, state in old.relations.items()}
        for old in olds
    ]
    nodes, sets = compacted(olds[0], sets, kept)
    return [
        g._with(take(old.stripped(copy_ndata, copy_edata), nodes, edges, copy_ndata))
        for g, old, edges in zip(graphs, olds, sets)
    ]


def metapath_reachable_graph(g: Graph, metapath: Sequence[Any]) -> Graph:
    """An edge u → v, once, wherever a path along the relations `metapath` leads from u to v.

    The edges are sorted by their ends, and the nodes keep their fields.

    >>> import minidgl
    >>> g = minidgl.heterograph({("a", "r", "b"): ([0, 1], [0, 0]), ("b", "s", "a"): ([0], [1])})
    >>> metapath_reachable_graph(g, ["r", "s"]).edges()
    (tensor([0, 1]), tensor([1, 1]))
    """
    old = checked_graph(g)._not_a_block("metapath_reachable_graph")
    steps = old.metapath(metapath)
    src, dst = paths.reachable([old.relations[etype].topology for etype in steps])
    first, last = steps[0][0], steps[-1][2]
    nodes = {key: frame for key, frame in old.frames().items() if key in (first, last)}
    topology = host.topology_of(src, dst, nodes[first].rows, nodes[last].rows, old)
    edges = {(first, "_E", last): (topology, Frame("", len(src), old.device))}
    return graph_of(old.remade(nodes, edges))


def khop_graph(g: Graph, k: int, copy_ndata: bool = True) -> Graph:
    """The same nodes, with an edge for every path of exactly `k` edges.

    >>> khop_graph(Graph(([0, 1, 2], [1, 2, 3])), 2).edges()
    (tensor([0, 1]), tensor([2, 3]))
    """
    checked_graph(g)._require_ordinary("khop_graph")
    ends = paths.path_edges(g.topology, checked_count(k, "k"))
    return g._with(g._changed(lambda state: rewired(state, *ends), copy_ndata=copy_ndata))


def laplacian_lambda_max(g: Graph) -> list[float]:
    """The largest eigenvalue of `I - D^-1/2 A D^-1/2` for each graph of a batch.

    >>> [round(x, 6) for x in laplacian_lambda_max(Graph(([0, 1], [1, 0])))]
    [2.0]
    """
    checked_graph(g)._require_ordinary("laplacian_lambda_max")
    members = g.state.members()
    if g.batch_size > 1 and members.crossing(g.topology).any():
        raise DGLError("Some edges leave their graph, so batch_num_nodes does not divide g.")
    return spectrum.lambda_max(g.topology, host.array(members.src)).tolist()


def knn_graph(
    x: Tensor,
    k: int,
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> Graph:
    """An edge into each point from its `k` nearest, nearest first; itself, unless `exclude_self`.

    `x` is `(points, D)`, or `(sets, points, D)` for a batch. `dist` is `euclidean` or `cosine`.
    The search is exact, and picks its own method whatever `algorithm` is named.

    >>> knn_graph(torch.tensor([[0.0], [1.0], [5.0]]), 1, exclude_self=True).edges()
    (tensor([1, 0, 1]), tensor([0, 1, 2]))
    """
    check_option("algorithm", algorithm, _ALGORITHMS)
    check_option("dist", dist, ("euclidean", "cosine"))
    if not isinstance(x, Tensor) or x.dim() not in (2, 3) or 0 in x.shape[:-1]:
        found = (
            f"has shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"is a {type(x).__name__}"
        )
        raise DGLError(f"x must be a tensor, (points, D) or (sets, points, D), but {found}.")
    if checked_count(k, "k") == 0:
        raise DGLError("k is 0, but each point needs at least one neighbour.")
    points = x.detach()
    points = points[None] if x.dim() == 2 else points
    if points.numel() and not all(map(math.isfinite, points.aminmax())):
        raise DGLError("x holds nan or inf, whose distances have no order.")
    if dist == "cosine":
        points = torch.nn.functional.normalize(points.to(widest(x)), dim=2, eps=1e-37)
    sets, n, _ = points.shape
    k = min(int(k), n - exclude_self)
    host.check_size(sets * n * k, "knn_graph")
    src = nearest(points, k, exclude_self)
    if sets > 1:
        src += torch.arange(0, sets * n, n, device=x.device)[:, None, None]
    dst = host.tensor(np.arange(sets * n, dtype=np.int32).repeat(k), x.device, torch.int32)
    topology = Topology(src.flatten(), dst, sets * n, sets * n)
    state = State.bare(topology, torch.int64)
    if x.dim() == 3:
        sizes = torch.full((sets,), n, device=x.device)
        state.batch = Members(sizes, sizes)
    return Graph(state)
