"""Degree buckets: nodes with equally many messages can share one dense mailbox."""

from torch import Tensor

from minidgl.structure.search import incident_edges
from minidgl.structure.topology import Topology


def bucket_sizes(topology: Topology) -> tuple[list[int], list[int]]:
    """The distinct in-degrees above 0, rising, and how many nodes have each."""
    return topology.cached("v", _sizes)


def bucket_order(topology: Topology) -> tuple[Tensor, Tensor]:
    """The nodes that have in-edges, bucket by bucket; and their edges, node by node."""
    return topology.cached("v", _order)


def _sizes(topology: Topology, end: str) -> tuple[list[int], list[int]]:
    counts = topology.degrees(end).bincount()
    degrees = counts[1:].nonzero().flatten() + 1
    return degrees.tolist(), counts[degrees].tolist()


def _order(topology: Topology, end: str) -> tuple[Tensor, Tensor]:
    degrees, nodes = topology.degrees(end).sort(stable=True)
    nodes = nodes[degrees > 0]
    return nodes, incident_edges(topology, end, nodes)
