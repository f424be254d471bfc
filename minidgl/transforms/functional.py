"""DGL's functions that are also methods of `Graph`, which is where they are documented."""

from collections.abc import Sequence
from typing import Any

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
