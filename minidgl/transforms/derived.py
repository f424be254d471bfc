"""Graphs, and numbers, that are computed from other graphs."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

from torch import Tensor

from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.core.frame import Frame
from minidgl.graph import Graph, checked_graph, ordinary, typed_state
from minidgl.hetero.graph import graph_of
from minidgl.methods.edits import rewired
from minidgl.runtime.imports import export_definitions
from minidgl.sparse import SparseMatrix
from minidgl.structure import numpy_view, reachability, spectrum
from minidgl.structure.extract import Edges, compacted, take
from minidgl.structure.ids import checked_count
from minidgl.structure.members import crossing
from minidgl.structure.typed_state import DST
from minidgl.transforms.batching import batched_like
from minidgl.typing import EType, IdsByType


def compact_graphs(
    graphs: Graph | Iterable[Graph],
    always_preserve: IdsByType | None = None,
    copy_ndata: bool = True,
    copy_edata: bool = True,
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
    given = {} if always_preserve is None else always_preserve
    kept = olds[0].node_ids(given, "always_preserve", masks=True)
    sets = [
        {e: Edges(*numpy_view.ends(state.topology), None) for e, state in old.relations.items()}
        for old in olds
    ]
    nodes, sets = compacted(olds[0], sets, kept)
    bare = [old.stripped(copy_ndata, copy_edata) for old in olds]
    return [g._with(take(old, nodes, e, copy_ndata)) for g, old, e in zip(graphs, bare, sets)]


def block_to_graph(block: Graph) -> Graph:
    """A block as a graph with the same fields, whose node types end in `_src` and `_dst`."""
    if not checked_graph(block).is_block:
        raise DGLError("block_to_graph needs a block, as to_block and the samplers make.")
    old = typed_state(block)
    names = {k: f"{k[len(DST) :]}_dst" if k.startswith(DST) else f"{k}_src" for k in old.nodes}
    nodes = {names[key]: frame for key, frame in old.frames().items()}
    edges = {(f"{u}_src", e, f"{v}_dst"): wires for (u, e, v), wires in old.wiring().items()}
    sizes = old.sizes and {names[key]: x for key, x in old.sizes.items()}
    return graph_of(old.remade(nodes, edges, is_block=False, sizes=sizes))


def metapath_reachable_graph(g: Graph, metapath: Sequence[EType]) -> Graph:
    """An edge u → v, once, wherever a path along the relations `metapath` leads from u to v.

    The edges are sorted by their ends, and the nodes keep their fields.

    >>> import minidgl
    >>> g = minidgl.heterograph({("a", "r", "b"): ([0, 1], [0, 0]), ("b", "s", "a"): ([0], [1])})
    >>> metapath_reachable_graph(g, ["r", "s"]).edges()
    (tensor([0, 1]), tensor([1, 1]))
    """
    old = checked_graph(g)._not_a_block("metapath_reachable_graph")
    steps = old.metapath(metapath)
    src, dst = reachability.reachable([old.relations[etype].topology for etype in steps])
    first, last = steps[0][0], steps[-1][2]
    nodes = {key: frame for key, frame in old.frames().items() if key in (first, last)}
    topology = numpy_view.topology_of(src, dst, nodes[first].rows, nodes[last].rows, old)
    edges = {(first, "_E", last): (topology, Frame("", len(src), old.device))}
    return graph_of(old.remade(nodes, edges))


def khop_graph(g: Graph, k: int, copy_ndata: bool = True) -> Graph:
    """The same nodes, with an edge for every path of exactly `k` edges.

    >>> khop_graph(Graph(([0, 1, 2], [1, 2, 3])), 2).edges()
    (tensor([0, 1]), tensor([2, 3]))
    """
    ordinary(g, "khop_graph")
    ends = reachability.path_edges(g.topology, checked_count(k, "k"))
    return g._changed(lambda state: rewired(state, *ends), copy_ndata=copy_ndata)


def laplacian_lambda_max(g: Graph) -> list[float]:
    """The largest eigenvalue of `I - √D⁻¹ A √D⁻¹` for each graph of a batch.

    >>> [round(x, 6) for x in laplacian_lambda_max(Graph(([0, 1], [1, 0])))]
    [2.0]
    """
    ordinary(g, "laplacian_lambda_max")
    if crossing(typed_state(g), g.state.types, *numpy_view.ends(g.topology)):
        raise DGLError("Some edges leave their graph, so batch_num_nodes does not divide g.")
    return spectrum.lambda_max(g.topology, numpy_view.array(g.batch_num_nodes())).tolist()


def norm_by_dst(g: Graph, etype: EType | None = None) -> Tensor:
    """For each edge of the relation, 1 over its destination's in-degree: `(num_edges,)`.

    >>> norm_by_dst(Graph(([0, 1, 2], [2, 2, 0])))
    tensor([0.5000, 0.5000, 1.0000])
    """
    relation = checked_graph(g)[g.to_canonical_etype(etype)]
    return relation.in_degrees().float().reciprocal().index_select(0, relation.topology.dst)


def adj_sum_graph(graphs: Sequence[Graph], weight_name: str) -> Graph:
    """The graph whose weighted adjacency matrix is the sum of those of `graphs`.

    Each has one relation, the same nodes, and `(num_edges,)` weights in `edata[weight_name]`. The
    result has the types of the first, and its edges are sorted by their ends.

    >>> import minidgl, torch
    >>> a, b = minidgl.graph(([0, 1], [1, 0])), minidgl.graph(([0], [1]))
    >>> a.edata["w"], b.edata["w"] = torch.tensor([1.0, 2.0]), torch.tensor([4.0])
    >>> adj_sum_graph([a, b], "w").edata["w"]
    tensor([5., 2.])
    """
    matrices = [_matrix(g, weight_name) for g in graphs]
    shapes = [matrix.shape for matrix in matrices]
    if len(set(shapes)) != 1:
        raise DGLError(f"graphs must be one or more with the same nodes, but have {shapes}.")
    total = _between(graphs[0], graphs[0].etypes[0], graphs[0], reduce(add, matrices), weight_name)
    return batched_like(total, graphs)


def adj_product_graph(A: Graph, B: Graph, weight_name: str, etype: str = "_E") -> Graph:
    """The graph whose weighted adjacency matrix is A's times B's.

    It has an edge from a source of `A` to a destination of `B` wherever a path joins them, even if
    its weight comes to 0. The weights are as for `adj_sum_graph`, and so is the order of the edges.
    """
    a, b = _matrix(A, weight_name), _matrix(B, weight_name)
    if A.topology.num_dst != B.topology.num_src:
        raise DGLError(
            f"A has {A.topology.num_dst} destination nodes and B has {B.topology.num_src} source "
            "nodes, but they must be the same nodes."
        )
    return batched_like(_between(A, etype, B, (a @ b).coalesce(), weight_name), [A, B])


def _matrix(g: Graph, name: str) -> SparseMatrix:
    edges = checked_graph(g).topology.num_edges
    if (weights := g.edata[name]).shape != (edges,):
        raise DGLError(f"edata[{name!r}] must have shape ({edges},), not {tuple(weights.shape)}.")
    return g.adj(eweight_name=name).coalesce()


def _between(first: Graph, etype: str, last: Graph, matrix: SparseMatrix, name: str) -> Graph:
    """A graph from the sources of `first` to the destinations of `last`, with these weights."""
    u, v = first.canonical_etypes[0][0], last.canonical_etypes[0][2]
    rows, columns = matrix.shape
    if u == v and rows != columns:
        raise DGLError(f"Both ends have the type {u!r}, but they have {rows} and {columns} nodes.")
    edges = {(u, etype, v): matrix.coo()}
    g = heterograph(edges, {u: rows, v: columns}, first.idtype, first.device)
    g.edata[name] = matrix.val
    return g


export_definitions(globals())
