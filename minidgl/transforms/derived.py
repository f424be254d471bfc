"""Graphs, and numbers, that are computed from other graphs or from points."""

from collections.abc import Iterable, Sequence
from typing import Any

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.graph import Graph, checked_graph
from minidgl.hetero.graph import graph_of
from minidgl.methods.edits import rewired
from minidgl.structure import numpy_view, reachability, spectrum
from minidgl.structure.extract import Edges, compacted, take
from minidgl.structure.ids import checked_count
from minidgl.structure.members import members_of
from minidgl.typing import EType, IdsByType


def compact_graphs(
    graphs: Any,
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
    kept = olds[0].node_ids(
        {} if always_preserve is None else always_preserve, "always_preserve", masks=True
    )
    sets = [
        {
            etype: Edges(*numpy_view.ends(state.topology), None)
            for etype, state in old.relations.items()
        }
        for old in olds
    ]
    nodes, sets = compacted(olds[0], sets, kept)
    return [
        g._with(take(old.stripped(copy_ndata, copy_edata), nodes, edges, copy_ndata))
        for g, old, edges in zip(graphs, olds, sets)
    ]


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
    checked_graph(g)._require_ordinary("khop_graph")
    ends = reachability.path_edges(g.topology, checked_count(k, "k"))
    return g._with(g._changed(lambda state: rewired(state, *ends), copy_ndata=copy_ndata))


def laplacian_lambda_max(g: Graph) -> list[float]:
    """The largest eigenvalue of `I - √D⁻¹ A √D⁻¹` for each graph of a batch.

    >>> [round(x, 6) for x in laplacian_lambda_max(Graph(([0, 1], [1, 0])))]
    [2.0]
    """
    checked_graph(g)._require_ordinary("laplacian_lambda_max")
    members = members_of(g.state)
    if g.batch_size > 1 and members.crossing(*numpy_view.ends(g.topology)).any():
        raise DGLError("Some edges leave their graph, so batch_num_nodes does not divide g.")
    return spectrum.lambda_max(g.topology, numpy_view.array(members.src)).tolist()
