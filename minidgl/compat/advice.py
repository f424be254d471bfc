"""What to tell someone who asks for a name of DGL's that minidgl lacks.

A name is suggested only if it does the same job. One that merely looks alike would mislead.
"""

from functools import cache

from minidgl.compat.catalogue import MODULES, added_to, dotted, find, our_module

# What DGL itself removed before 1.1.3, and the alias does not bring back.
REMOVED = {
    "NodeFlow": "the blocks of minidgl.dataloading.NeighborSampler",
    "contrib": "minidgl.dataloading for sampling",
    "prod": "a reduce function of your own",
    "src_mul_dst": "fn.u_mul_v",
}
REMOVED_METHODS = {
    "copy_to_parent": "parent.nodes[g.ndata[minidgl.NID]].data.update(fields)",
    "map_to_subgraph_nid": "g.ndata[minidgl.NID], which has the parent's id of each node",
} | dict.fromkeys(["multi_pull", "multi_recv", "multi_send_and_recv"], "g.multi_update_all")

# Names that DGL has, and whose job something else does here.
REPLACED = {
    "DGLBlock": "minidgl.Graph, whose is_block tells a block apart",
    "AmazonCoBuy": "minidgl.data.AmazonCoBuyComputerDataset or AmazonCoBuyPhotoDataset",
    "Coauthor": "minidgl.data.CoauthorCSDataset or minidgl.data.CoauthorPhysicsDataset",
    "CoraFull": "minidgl.data.CoraFullDataset",
    "KHopGraph": "minidgl.khop_graph",
    "LineGraph": "minidgl.line_graph",
    "KarateClub": "minidgl.data.KarateClubDataset",
    "NodeEmbedding": "torch.nn.Embedding",
    "SparseAdagrad": "torch.optim.Adagrad on a torch.nn.Embedding(sparse=True)",
    "SparseAdam": "torch.optim.SparseAdam on a torch.nn.Embedding(sparse=True)",
    "set_dst_lazy_features": "prefetch_labels= of the sampler",
    "set_edge_lazy_features": "prefetch_edge_feats= of the sampler",
    "set_src_lazy_features": "prefetch_node_feats= of the sampler",
}
# Whole subjects that are left out: the reason, and the modules, names and methods that it covers.
LEFT_OUT = {
    "GraphBolt is not supported; minidgl.dataloading samples blocks": "graphbolt",
    "DistDGL is not supported; see minidgl.distributed, or DataLoader(use_ddp=True)": (
        "distributed distgnn dist_dataloader network partition_graph_with_halo"
    ),
    "The MXNet and TensorFlow back ends are not supported, only torch": "mxnet tensorflow",
    "Graphs are not kept in shared memory or in cuGraph; g.to(device) moves one": (
        "from_cugraph hetero_from_shared_memory shared_memory to_cugraph cugraph_base "
        "cugraph_gatconv cugraph_relgraphconv cugraph_sageconv"
    ),
    "DGL's internals are not here": "_ffi _graph graph_index heterograph_index ndarray",
}
_REASON = {word: reason for reason, words in LEFT_OUT.items() for word in words.split()}


@cache  # libraries probe with hasattr, batch after batch
def no_name(path: str, name: str) -> str:
    """The message for a name that is not in the module `path`, given from the top."""
    return f"minidgl has no {dotted(path, name)!r}. {_advice(path, name)}".strip()


def _advice(path: str, name: str) -> str:
    if instead := REMOVED.get(name) or REPLACED.get(name):
        return f"Use {instead}."
    homes = MODULES.get(path, {}).get(name, [])
    if homes and find(path, name) is not None:
        return "It exists only under the alias; see docs/porting.md."
    for word in ".".join([name, path, *homes[:1]]).split("."):
        if word in _REASON:
            return f"{_REASON[word]}."
    if "mpops" in homes:
        return f"Use minidgl.ops.{name}."
    if homes and name.endswith("Dataset"):
        return "Save its graphs with DGL's save_graphs, whose files minidgl.load_graphs reads."
    if homes:
        return "It is among the parts of DGL that are left out; see docs/porting.md."
    for where in ("", "nn", "data", "dataloading", "sampling", "function", "ops"):
        if name in MODULES[where] and name in vars(our_module(where)):
            return f"Use {dotted('minidgl', where, name)}."
    return ""


@cache
def dgl_methods() -> frozenset[str]:
    """The attributes that DGL's graphs have or once had, but for those that the alias adds."""
    names = MODULES["DGLGraph"].keys() - added_to("DGLGraph")
    return frozenset([*names, *REMOVED_METHODS])


def no_method(name: str, owner: str = "Graph") -> str:
    """The message for a missing attribute of a graph, or of a batch of edges or nodes."""
    reason = _REASON.get(name)
    if instead := REMOVED_METHODS.get(name):
        reason = f"Use {instead}"
    return f"minidgl's {owner} has no {name!r}." + (f" {reason}." if reason else "")
