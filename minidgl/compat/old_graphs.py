"""How DGL 0.4 to 0.9 built, queried and sampled graphs. spellings.py says where each name goes."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from minidgl import convert, dataloading
from minidgl.base import ALL, EID, NID
from minidgl.compat.pickles import refuse_old
from minidgl.graph import Graph, typed_state
from minidgl.transforms.batching import batch

Maker = Callable[..., Graph]

# Weak on both sides, or a loop of subgraphs would keep every graph alive.
_PARENTS: weakref.WeakKeyDictionary[Graph, weakref.ref[Graph]] = weakref.WeakKeyDictionary()


class _IsBatch(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Graph) and typed_state(value).sizes is not None


class BatchedDGLGraph(metaclass=_IsBatch):
    """`batch`, as a class for `isinstance`."""

    def __new__(cls, graph_list: Any = None, node_attrs: Any = ALL, edge_attrs: Any = ALL) -> Any:
        if graph_list is None:  # only a pickle leaves it out
            refuse_old()
        return batch(graph_list, node_attrs, edge_attrs)


def bipartite(
    data: Any, utype: str = "_U", etype: str = "_E", vtype: str = "_V", num_nodes: Any = None
) -> Graph:
    """`heterograph` with one relation. `num_nodes` counts both sides."""
    counts = dict(zip((utype, vtype), num_nodes or getattr(data, "shape", ())))
    edges = (data.tocoo().row, data.tocoo().col) if hasattr(data, "tocoo") else data
    return convert.heterograph({(utype, etype, vtype): edges}, counts)


def graph(plain: Maker, data: Any, ntype: str = "_N", etype: str = "_E", **kwargs: Any) -> Graph:
    """Our `graph`, with names for its node type and edge type."""
    g = plain(data, **kwargs)
    if (ntype, etype) == ("_N", "_E"):
        return g
    return convert.heterograph({(ntype, etype, ntype): g.edges()}, {ntype: g.num_nodes()})


def hetero_from_relations(
    rel_graphs: Sequence[Graph], num_nodes_per_type: Mapping[str, int] | None = None
) -> Graph:
    """One graph from graphs of one relation each, with their fields."""
    sizes = sorted((g.num_nodes(ntype), ntype) for g in rel_graphs for ntype in g.ntypes)
    counts = num_nodes_per_type or {ntype: count for count, ntype in sizes}  # the largest
    whole = convert.heterograph({g.canonical_etypes[0]: g.edges() for g in rel_graphs}, counts)
    for g in rel_graphs:
        whole.edges[g.canonical_etypes[0]].data.update(g.edata)
        for ntype in g.ntypes:
            whole.nodes[ntype].data.update(g.nodes[ntype].data)
    return whole


def from_networkx(g: Graph, nx_graph: Any, node_attrs: Any = None, edge_attrs: Any = None) -> None:
    """Replace all that `g` holds. In a directed graph, the attribute `id` numbers the edges."""
    numbered = nx_graph.is_directed() and all("id" in x for *_, x in nx_graph.edges(data=True))
    key = "id" if numbered else None
    g.state = convert.from_networkx(nx_graph, node_attrs, edge_attrs, key).state


def from_scipy_sparse_matrix(g: Graph, spmat: Any, multigraph: Any = None) -> None:
    """Replace all that `g` holds."""
    g.state = convert.from_scipy(spmat).state


def adjacency_matrix_scipy(
    g: Graph, transpose: bool = False, fmt: str = "csr", return_edge_ids: bool = False
) -> Any:
    """A SciPy matrix of ones, or of edge ids. Its rows are sources, as from DGL 0.5 on."""
    matrix = g.adj_external(transpose, scipy_fmt=fmt)
    if return_edge_ids:
        order = g.adj_tensors("csc" if transpose else "csr")[2]
        matrix.data = (order if fmt == "csr" else g.edges("eid")).numpy(force=True)
    return matrix


def edge_id(
    g: Graph, u: int, v: int, force_multi: Any = None, return_array: bool = False, **kwargs: Any
) -> Any:
    """The id of the edge from `u` to `v`, or a tensor with those of all such edges."""
    if force_multi or return_array:
        return g.edge_ids(u, v, return_uv=True, **kwargs)[2]
    return g.edge_ids(u, v, **kwargs)


def subgraph(plain: Maker, /, graph: Graph, *args: Any, **kwargs: Any) -> Graph:
    """One of our subgraphs, which takes `preserve_nodes` and can find its parent."""
    if "preserve_nodes" in kwargs:
        kwargs["relabel_nodes"] = not kwargs.pop("preserve_nodes")
    part = plain(graph, *args, **kwargs)
    _PARENTS[part] = weakref.ref(graph)
    return part


def copy_from_parent(g: Graph) -> None:
    """Take the parent's present fields. Without a parent, `g` keeps those that it was made with."""
    if g in _PARENTS and (parent := _PARENTS[g]()) is not None:
        nodes, edges = parent.nodes[parent_nid(g)].data, parent.edges[g.edata[EID]].data
        g.ndata.update({name: nodes[name] for name in nodes if name != NID})
        g.edata.update({name: edges[name] for name in edges if name != EID})


def parent_nid(g: Graph) -> Tensor:
    """The parent's id of each node. A subgraph that kept all nodes does not store them."""
    return g.ndata[NID] if NID in g.ndata else g.nodes()


class NodeDataLoader(dataloading.DataLoader):
    """`DataLoader`."""


class EdgeDataLoader(dataloading.DataLoader):
    """`DataLoader` with `as_edge_prediction_sampler`. `g_sampling` supplies the neighbours."""

    def __init__(
        self, graph: Graph, indices: Any, graph_sampler: Any, *args: Any, **kwargs: Any
    ) -> None:
        names = "exclude", "reverse_eids", "reverse_etypes", "negative_sampler"
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        if (g_sampling := kwargs.pop("g_sampling", None)) is not None:
            # The ids of the edges to exclude would be another graph's.
            graph_sampler, options["exclude"] = _OnGraph(g_sampling, graph_sampler), None
        if isinstance(graph_sampler, dataloading.BlockSampler):
            graph_sampler = dataloading.as_edge_prediction_sampler(graph_sampler, **options)
        super().__init__(graph, indices, graph_sampler, *args, **kwargs)


class _OnGraph(dataloading.BlockSampler):
    def __init__(self, graph: Graph, sampler: dataloading.BlockSampler) -> None:
        self.graph, self.sampler = graph, sampler

    def sample_blocks(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None) -> Any:
        return self.sampler.sample(self.graph, seed_nodes)
