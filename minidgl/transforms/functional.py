"""Functions from a graph to a new one. Most are methods of `Graph`, and are documented there."""

import torch
from torch import Tensor

from minidgl.core.udf import Fields
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.methods.as_function import as_function
from minidgl.runtime.imports import export_definitions
from minidgl.typing import EType, Ids, NType

add_reverse_edges = as_function(Graph.add_reverse_edges, __name__)
add_self_loop = as_function(Graph.add_self_loop, __name__)
line_graph = as_function(Graph.line_graph, __name__)
remove_self_loop = as_function(Graph.remove_self_loop, __name__)
reverse = as_function(Graph.reverse, __name__)
to_bidirected = as_function(Graph.to_bidirected, __name__)
to_simple = as_function(Graph.to_simple, __name__)
edge_subgraph = as_function(Graph.edge_subgraph, __name__, "graph")
edge_type_subgraph = as_function(Graph.edge_type_subgraph, __name__, "graph")
in_subgraph = as_function(Graph.in_subgraph, __name__, "graph")
khop_in_subgraph = as_function(Graph.khop_in_subgraph, __name__, "graph")
khop_out_subgraph = as_function(Graph.khop_out_subgraph, __name__, "graph")
node_subgraph = as_function(Graph.subgraph, __name__, "graph", "node_subgraph")
node_type_subgraph = as_function(Graph.node_type_subgraph, __name__, "graph")
out_subgraph = as_function(Graph.out_subgraph, __name__, "graph")


def add_nodes(g: Graph, num: int, data: Fields | None = None, ntype: NType | None = None) -> Graph:
    """A new graph with `num` more nodes: `Graph.add_nodes` on a clone."""
    g = checked_graph(g).clone()
    g.add_nodes(num, data, ntype)
    return g


def add_edges(
    g: Graph, u: Ids, v: Ids, data: Fields | None = None, etype: EType | None = None
) -> Graph:
    """A new graph with the edges `u[i]` → `v[i]` added: `Graph.add_edges` on a clone."""
    g = checked_graph(g).clone()
    g.add_edges(u, v, data, etype)
    return g


def remove_nodes(g: Graph, nids: Ids, ntype: NType | None = None, store_ids: bool = False) -> Graph:
    """A new graph without the nodes `nids`: `Graph.remove_nodes` on a clone."""
    g = checked_graph(g).clone()
    g.remove_nodes(nids, ntype, store_ids)
    return g


def remove_edges(g: Graph, eids: Ids, etype: EType | None = None, store_ids: bool = False) -> Graph:
    """A new graph without the edges `eids`: `Graph.remove_edges` on a clone."""
    g = checked_graph(g).clone()
    g.remove_edges(eids, etype, store_ids)
    return g


def to_bfloat16(g: Graph) -> Graph:
    """A new graph whose floating-point fields are bfloat16."""
    return _cast(g, torch.bfloat16)


def to_half(g: Graph) -> Graph:
    """A new graph whose floating-point fields are float16."""
    return _cast(g, torch.float16)


def to_float(g: Graph) -> Graph:
    """A new graph whose floating-point fields are float32."""
    return _cast(g, torch.float32)


def to_double(g: Graph) -> Graph:
    """A new graph whose floating-point fields are float64."""
    return _cast(g, torch.float64)


def _cast(g: Graph, dtype: torch.dtype) -> Graph:
    def convert(x: Tensor) -> Tensor:
        return x.to(dtype) if x.is_floating_point() else x

    return checked_graph(g)._with(typed_state(g).mapped(convert))


export_definitions(globals())
