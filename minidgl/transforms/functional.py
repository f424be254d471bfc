"""Functions from a graph to a new one. Most are methods of `Graph`, and are documented there."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from minidgl.graph import Graph, checked_graph
from minidgl.structure.ids import Ids


def add_self_loop(
    g: Graph,
    edge_feat_names: Sequence[str] | None = None,
    fill_data: float | str = 1.0,
    etype: Any = None,
) -> Graph:
    """A new graph with a loop added to every node: `Graph.add_self_loop`."""
    return checked_graph(g).add_self_loop(edge_feat_names, fill_data, etype)


def remove_self_loop(g: Graph, etype: Any = None) -> Graph:
    """A new graph without loops: `Graph.remove_self_loop`."""
    return checked_graph(g).remove_self_loop(etype)


def reverse(
    g: Graph,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    *,
    share_ndata: Any = None,
    share_edata: Any = None,
) -> Graph:
    """A new graph whose edges point the other way: `Graph.reverse`."""
    return checked_graph(g).reverse(
        copy_ndata, copy_edata, share_ndata=share_ndata, share_edata=share_edata
    )


def add_reverse_edges(
    g: Graph,
    readonly: Any = None,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    ignore_bipartite: bool = False,
    exclude_self: bool = True,
) -> Graph:
    """A new graph with the reverse of each edge added: `Graph.add_reverse_edges`."""
    return checked_graph(g).add_reverse_edges(
        readonly, copy_ndata, copy_edata, ignore_bipartite, exclude_self
    )


def to_bidirected(g: Graph, copy_ndata: bool = False, readonly: Any = None) -> Graph:
    """A new graph with each edge once in each direction: `Graph.to_bidirected`."""
    return checked_graph(g).to_bidirected(copy_ndata, readonly)


def to_networkx(g: Graph, node_attrs: Any = None, edge_attrs: Any = None) -> Any:
    """`g` as a `networkx.MultiDiGraph`: `Graph.to_networkx`."""
    return checked_graph(g).to_networkx(node_attrs, edge_attrs)


def node_subgraph(
    graph: Graph,
    nodes: Ids,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Graph:
    """The `nodes` and the edges among them: `Graph.subgraph`."""
    return checked_graph(graph).subgraph(
        nodes, relabel_nodes=relabel_nodes, store_ids=store_ids, output_device=output_device
    )


def edge_subgraph(
    graph: Graph,
    edges: Ids,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Graph:
    """The `edges` and the nodes that they touch: `Graph.edge_subgraph`."""
    return checked_graph(graph).edge_subgraph(
        edges, relabel_nodes=relabel_nodes, store_ids=store_ids, output_device=output_device
    )


def in_subgraph(
    graph: Graph,
    nodes: Ids,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Any = None,
) -> Graph:
    """The edges into `nodes`: `Graph.in_subgraph`."""
    return checked_graph(graph).in_subgraph(
        nodes, relabel_nodes=relabel_nodes, store_ids=store_ids, output_device=output_device
    )


def out_subgraph(
    graph: Graph,
    nodes: Ids,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Any = None,
) -> Graph:
    """The edges out of `nodes`: `Graph.out_subgraph`."""
    return checked_graph(graph).out_subgraph(
        nodes, relabel_nodes=relabel_nodes, store_ids=store_ids, output_device=output_device
    )


def khop_in_subgraph(
    graph: Graph,
    nodes: Ids,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Any:
    """All that is within `k` edges before `nodes`: `Graph.khop_in_subgraph`."""
    return checked_graph(graph).khop_in_subgraph(
        nodes, k, relabel_nodes=relabel_nodes, store_ids=store_ids, output_device=output_device
    )


def khop_out_subgraph(
    graph: Graph,
    nodes: Ids,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Any:
    """All that is within `k` edges after `nodes`: `Graph.khop_out_subgraph`."""
    return checked_graph(graph).khop_out_subgraph(
        nodes, k, relabel_nodes=relabel_nodes, store_ids=store_ids, output_device=output_device
    )


def add_nodes(
    g: Graph, num: int, data: Mapping[str, Tensor] | None = None, ntype: str | None = None
) -> Graph:
    """A new graph with `num` more nodes: `Graph.add_nodes` on a clone."""
    g = checked_graph(g).clone()
    g.add_nodes(num, data, ntype)
    return g


def add_edges(
    g: Graph, u: Ids, v: Ids, data: Mapping[str, Tensor] | None = None, etype: Any = None
) -> Graph:
    """A new graph with the edges `u[i]` → `v[i]` added: `Graph.add_edges` on a clone."""
    g = checked_graph(g).clone()
    g.add_edges(u, v, data, etype)
    return g


def remove_nodes(g: Graph, nids: Ids, ntype: str | None = None, store_ids: bool = False) -> Graph:
    """A new graph without the nodes `nids`: `Graph.remove_nodes` on a clone."""
    g = checked_graph(g).clone()
    g.remove_nodes(nids, ntype, store_ids)
    return g


def remove_edges(g: Graph, eids: Ids, etype: Any = None, store_ids: bool = False) -> Graph:
    """A new graph without the edges `eids`: `Graph.remove_edges` on a clone."""
    g = checked_graph(g).clone()
    g.remove_edges(eids, etype, store_ids)
    return g


def to_simple(
    g: Graph,
    return_counts: str | None = "count",
    writeback_mapping: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    aggregator: str = "arbitrary",
) -> Any:
    """A new graph with parallel edges merged: `Graph.to_simple`."""
    return checked_graph(g).to_simple(
        return_counts, writeback_mapping, copy_ndata, copy_edata, aggregator
    )


def line_graph(g: Graph, backtracking: bool = True, shared: bool = False) -> Graph:
    """A graph whose nodes are the edges of `g`: `Graph.line_graph`."""
    return checked_graph(g).line_graph(backtracking, shared)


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

    state = checked_graph(g).state.copy()
    src = state.src.mapped(convert, state.src.rows)
    state.dst = state.dst.mapped(convert, state.dst.rows) if state.is_bipartite else src
    state.src, state.edges = src, state.edges.mapped(convert, state.edges.rows)
    return g._with(state)
