"""Edge weights that turn a sum into a mean."""

from torch import Tensor

from minidgl.graph import Graph, checked_graph
from minidgl.typing import EType


def norm_by_dst(g: Graph, etype: EType | None = None) -> Tensor:
    """For each edge of the relation, 1 over its destination's in-degree: `(num_edges,)`.

    >>> norm_by_dst(Graph(([0, 1, 2], [2, 2, 0])))
    tensor([0.5000, 0.5000, 1.0000])
    """
    relation = checked_graph(g)[g.to_canonical_etype(etype)]
    return relation.in_degrees().float().reciprocal().index_select(0, relation.topology.dst)
