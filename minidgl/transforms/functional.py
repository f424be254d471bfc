"""DGL's functions that are also methods of `Graph`, which is where they are documented."""

from collections.abc import Sequence
from typing import Any

from minidgl.graph import Graph
from minidgl.ops.checks import topology_of


def _graph(g: Graph) -> Graph:
    topology_of(g)  # raises for anything else
    return g


def add_self_loop(
    g: Graph,
    edge_feat_names: Sequence[str] | None = None,
    fill_data: float | str = 1.0,
    etype: Any = None,
) -> Graph:
    """A new graph with a loop added to every node: `Graph.add_self_loop`."""
    return _graph(g).add_self_loop(edge_feat_names, fill_data, etype)


def remove_self_loop(g: Graph, etype: Any = None) -> Graph:
    """A new graph without loops: `Graph.remove_self_loop`."""
    return _graph(g).remove_self_loop(etype)


def reverse(
    g: Graph,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    *,
    share_ndata: Any = None,
    share_edata: Any = None,
) -> Graph:
    """A new graph whose edges point the other way: `Graph.reverse`."""
    return _graph(g).reverse(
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
    return _graph(g).add_reverse_edges(
        readonly, copy_ndata, copy_edata, ignore_bipartite, exclude_self
    )


def to_bidirected(g: Graph, copy_ndata: bool = False, readonly: Any = None) -> Graph:
    """A new graph with each edge once in each direction: `Graph.to_bidirected`."""
    return _graph(g).to_bidirected(copy_ndata, readonly)


def to_networkx(g: Graph, node_attrs: Any = None, edge_attrs: Any = None) -> Any:
    """`g` as a `networkx.MultiDiGraph`: `Graph.to_networkx`."""
    return _graph(g).to_networkx(node_attrs, edge_attrs)
