"""What to tell someone who asks for a name of DGL's that minidgl lacks."""

import difflib
from collections.abc import Iterable
from functools import cache

from minidgl.graph import Graph

# Spellings that DGL itself removed, or that have a close equivalent here.
REPLACED = {
    "BatchedDGLGraph": "minidgl.batch(graphs), which returns a Graph",
    "DGLBlock": "minidgl.Graph, whose is_block tells a block apart",
    "EdgeDataLoader": "DataLoader with as_edge_prediction_sampler",
    "NodeDataLoader": "minidgl.dataloading.DataLoader",
    "NodeFlow": "the blocks of minidgl.dataloading.NeighborSampler",
    "as_heterograph": "the graph as it is",
    "bipartite": "minidgl.heterograph with one relation",
    "bipartite_from_scipy": "minidgl.heterograph with the row and col of matrix.tocoo()",
    "contrib": "minidgl.dataloading for sampling",
    "khop_adj": "minidgl.khop_graph(g, k).adj().to_dense()",
    "prop_nodes_bfs": "minidgl.prop_nodes with minidgl.bfs_nodes_generator",
    "segmented_knn_graph": "minidgl.batch of a minidgl.knn_graph for each segment",
    "slice_batch": "minidgl.unbatch(g)[i]",
    "src_mul_dst": "fn.u_mul_v",
    "to_simple_graph": "minidgl.to_simple",
    **dict.fromkeys(
        ["ClusterGCNSampler", "SAINTSampler", "ShaDowKHopSampler"],
        "a subclass of minidgl.dataloading.Sampler that returns a subgraph",
    ),
    "set_src_lazy_features": "prefetch_node_feats= of the sampler",
    "KNNGraph": "minidgl.knn_graph",
    "KarateClub": "minidgl.data.KarateClubDataset",
    "LegacyTUDataset": "minidgl.data.TUDataset",
    "NodeEmbedding": "torch.nn.Embedding",
}
REPLACED_METHODS = {
    "send": "g.send_and_recv(edges, message, reduce)",
    "recv": "g.send_and_recv(edges, message, reduce)",
    "register_message_func": "the first argument of g.update_all",
    "register_reduce_func": "the second argument of g.update_all",
    "register_apply_node_func": "the third argument of g.update_all",
    "register_apply_edge_func": "the first argument of g.apply_edges",
    "group_apply_edges": "minidgl.ops.edge_softmax, or g.update_all and then g.apply_edges",
    "add_edge": "g.add_edges(u, v)",
    "edge_id": "g.edge_ids(u, v)",
    "has_node": "g.has_nodes(v)",
    "has_edge_between": "g.has_edges_between(u, v)",
    "in_degree": "g.in_degrees(v)",
    "out_degree": "g.out_degrees(u)",
    "adjacency_matrix_scipy": "g.adj_external(scipy_fmt='csr')",
    "from_networkx": "minidgl.from_networkx(nx_graph)",
    "from_scipy_sparse_matrix": "minidgl.from_scipy(matrix)",
    "parent_nid": "g.ndata[minidgl.NID]",
    "parent_eid": "g.edata[minidgl.EID]",
    "copy_from_parent": "the subgraph as it is: it has its parent's fields",
    "readonly": "the graph as it is",
}

# Whole subjects that are left out: the reason, the names in modules, and the methods of a graph.
LEFT_OUT = [
    (
        "Graphs with several relations are not supported; keep the type as a field of one graph",
        "AddMetaPaths ETYPE HGTConv HeteroEmbedding HeteroGraphConv HeteroLinear MetaPath2Vec "
        "NTYPE RelGraphConv TypedLinear apply_each edge_type_subgraph hetero "
        "metapath_reachable_graph node_type_subgraph to_heterogeneous to_homogeneous",
        "edge_type_subgraph get_etype_id get_ntype_id get_ntype_id_from_dst get_ntype_id_from_src "
        "metagraph multi_update_all node_type_subgraph sample_etype_neighbors",
    ),
    ("dgl.sparse is not supported; g.adj() is a torch sparse tensor", "sparse", ""),
    ("There is no incidence matrix; build one from g.edges()", "", "inc incidence_matrix"),
    ("GraphBolt is not supported; minidgl.dataloading samples blocks", "graphbolt", ""),
    (
        "DistDGL and partitioning are not supported; DataLoader(use_ddp=True) suits torch's DDP",
        "DistDataLoader DistEdgeDataLoader DistNodeDataLoader distributed metis_partition "
        "metis_partition_assignment partition partition_graph_with_halo",
        "",
    ),
    ("The MXNet and TensorFlow back ends are not supported, only torch", "mxnet tensorflow", ""),
    (
        "Graphs are not kept in pinned or shared memory, or in cuGraph; g.to(device) moves one",
        "from_cugraph hetero_from_shared_memory to_cugraph",
        "is_pinned pin_memory_ record_stream shared_memory to_cugraph unpin_memory_",
    ),
    (
        "DGL's internals, which its pickles refer to, are not here; to bring a graph over, write "
        "it with DGL's save_graphs",
        "graph_index heterograph_index ndarray object",
        "",
    ),
]
_OTHER_METHODS = (
    "get_edge_storage get_node_storage global_uniform_negative_sampling "
    "reorder_graph sample_labors "
    "sample_neighbors_biased sample_neighbors_fused select_topk"
)
DGL_METHODS = {
    *REPLACED_METHODS,
    *_OTHER_METHODS.split(),
    *(name for _, _, methods in LEFT_OUT for name in methods.split()),
}
"""The attributes that DGL's graphs have or once had, and ours lack."""


def advice(name: str, candidates: Iterable[str], method: bool = False) -> str:
    """Why `name` is missing, or what to use: else the closest of `candidates`, dotted paths."""
    if replacement := (REPLACED_METHODS if method else REPLACED).get(name):
        return f"Use {replacement}."
    for reason, names, methods in LEFT_OUT:
        if name in (methods if method else names).split():
            return f"{reason}."
    paths = {path.rpartition(".")[2].lower(): path for path in reversed(list(candidates))}
    close = difflib.get_close_matches(name.lower(), paths, n=1, cutoff=0.5)
    return f"The nearest is {paths[close[0]]}." if close else "Nothing here has a similar name."


@cache  # libraries probe with hasattr, batch after batch
def no_method(name: str) -> str:
    """The message for a missing attribute of a graph."""
    candidates = (f"g.{known}" for known in dir(Graph) if not known.startswith("_"))
    return f"minidgl's Graph has no {name!r}. {advice(name, candidates, method=True)}"
