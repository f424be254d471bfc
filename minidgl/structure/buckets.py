"""Degree buckets: nodes with equally many messages can share one dense mailbox."""

from typing import NamedTuple

from torch import Tensor

from minidgl.structure.search import incident_edges
from minidgl.structure.topology import Topology


class Buckets(NamedTuple):
    """The nodes that have edges, by rising degree. Bucket `i` holds the next `sizes[i]` of them."""

    degrees: list[int]
    sizes: list[int]
    nodes: Tensor
    eids: Tensor  # the edges of `nodes`, node by node


def buckets(topology: Topology) -> Buckets:
    """The destinations, grouped by in-degree."""
    return topology.cached("v", _buckets)


def _buckets(topology: Topology, end: str) -> Buckets:
    degrees, nodes = topology.degrees(end).sort(stable=True)
    degrees, nodes = degrees[degrees > 0], nodes[degrees > 0]
    distinct, sizes = degrees.unique_consecutive(return_counts=True)
    return Buckets(distinct.tolist(), sizes.tolist(), nodes, incident_edges(topology, end, nodes))
