"""All that exists only under the alias. `alias_as_dgl` installs it, and `check` reads it."""

import inspect
from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any

import torch

import minidgl
from minidgl import sparse
from minidgl.compat import helpers, old_graphs, old_messages, pickles
from minidgl.compat.old_messages import with_registered
from minidgl.sparse.matrix import is_scalar

Adapter = Callable[..., Any]  # takes a function of ours and old arguments, and makes the call


def _named(module: object, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _method(name: str) -> Callable[..., Any]:
    """A method that calls the method `name`, which a subclass may have overridden."""
    return lambda g, *args, **kwargs: getattr(g, name)(*args, **kwargs)


def adapted(adapter: Adapter, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, called through `adapter`."""
    return wraps(function)(lambda *args, **kwargs: adapter(function, *args, **kwargs))


def _keywords(**new_names: str | None) -> Adapter:
    """An adapter that renames keywords. It drops those that map to None, which are mere hints."""

    def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        renamed = {new_names.get(name, name): x for name, x in kwargs.items()}
        return function(*args, **{name: x for name, x in renamed.items() if name})

    return call


def _argument(name: str, new_value: Callable[[Any], Any]) -> Adapter:
    """An adapter that translates one argument's value, however it is passed."""

    def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        if name in bound.arguments:
            bound.arguments[name] = new_value(bound.arguments[name])
        return function(*bound.args, **bound.kwargs)

    return call


def _none_is_all(fanouts: Any) -> Any:
    return [-1 if n is None else n for n in fanouts] if isinstance(fanouts, list) else fanouts


_BUILDER = _keywords(card="num_nodes", validate=None, restrict_format=None, formats=None)
_ARITHMETIC = "add", "sub", "mul", "div"
_ROLES = "message_func", "reduce_func", "apply_node_func", "apply_edge_func"
_SAMPLERS = "MultiLayerNeighborSampler MultiLayerFullNeighborSampler"
_PLURALS = "add_edge has_node in_degree out_degree"

# For each set of DGL's modules, or class, the names to add. The top of the package is `.`.
NAMES: dict[str, dict[str, Any]] = {
    # The spellings of DGL 0.4 to 0.9
    "DGLGraph": {
        **{name: _method(f"{name}s") for name in _PLURALS.split()},
        "has_edge_between": _method("has_edges_between"),
        "adj_sparse": _method("adj_tensors"),
        "create_format_": _method("create_formats_"),
        **_named(old_graphs, "edge_id adjacency_matrix_scipy copy_from_parent"),
        **_named(old_graphs, "from_networkx from_scipy_sparse_matrix"),
        "parent_nid": property(old_graphs.parent_nid),
        "parent_eid": property(lambda g: g.edata[minidgl.EID]),
        "readonly": lambda g, readonly_state=True: g,
        "is_readonly": False,
        "send": adapted(with_registered, old_messages.send),
        "recv": adapted(with_registered, old_messages.recv),
        "group_apply_edges": old_messages.group_apply_edges,
        **{f"register_{role}": old_messages.register(role) for role in _ROLES},
    },
    "SparseMatrix": {  # g.adj() was a torch sparse tensor
        "_indices": _method("indices"),
        "_nnz": lambda matrix: matrix.nnz,
        **dict.fromkeys(["values", "_values"], lambda matrix: matrix.val),
    },
    ". convert": {
        "bipartite": adapted(_BUILDER, old_graphs.bipartite),
        "hetero_from_relations": old_graphs.hetero_from_relations,
        "to_homo": minidgl.to_homogeneous,
        "to_hetero": minidgl.to_heterogeneous,
    },
    ". transform transforms": {
        "as_heterograph": lambda g, ntype="_U", etype="_E": g,
        "as_immutable_graph": lambda hg: hg,
        "to_simple_graph": minidgl.to_simple,
    },
    ". batch": {"batch_hetero": old_graphs.BatchedDGLGraph, "unbatch_hetero": minidgl.unbatch},
    ". batched_graph": _named(old_graphs, "BatchedDGLGraph"),
    ". batched_heterograph": {"BatchedDGLHeteroGraph": old_graphs.BatchedDGLGraph},
    ".": {"DGLGraphStale": minidgl.Graph},
    "dataloading.pytorch dataloading dataloading.dataloader": {
        **_named(old_graphs, "NodeDataLoader EdgeDataLoader"),
        "GraphDataLoader": minidgl.dataloading.GraphDataLoader,
    },
    "dataloading.neighbor": _named(minidgl.dataloading, _SAMPLERS),
    "data data.citation_graph": {"CoraDataset": minidgl.data.CoraGraphDataset},
    # Helpers and private names that packages use
    "EdgeBatch": {"_etype": property(attrgetter("canonical_etype"))},
    "NodeBatch": {"_ntype": property(attrgetter("ntype"))},
    "base": _named(helpers, "DGLWarning dgl_warning"),
    "nn.pytorch.hetero": _named(helpers, "get_aggregate_fn"),
    "utils": _named(helpers, "extract_node_subframes set_new_frames")
    | _named(torch, "get_num_threads set_num_threads"),
    "sparse.elementwise_op_sp": {"sp_power": sparse.power}
    | {kind + op: getattr(sparse, op) for kind in ("sp_", "spsp_") for op in _ARITHMETIC},
    "sparse.utils": {"is_scalar": is_scalar},
    # What packages register with absent parts of DGL, as they are imported
    "distributed.rpc": dict.fromkeys(["register_service", "register_sig_handler"], helpers.ignore),
    "storages.base": {"register_storage_wrapper": helpers.ignore},
    "global_config": {"use_libxsmm": helpers.ignore},
    "_ffi.function": {"register_func": helpers.register, "_init_api": helpers.ignore},
    "_ffi.ndarray": {"register_extension": helpers.register},
    "_ffi.object": {"register_object": helpers.register, "_new_object": pickles.new_object},
    # What pickles name
    "heterograph": _named(pickles, "DGLBlock"),
    "heterograph_index": {"HeteroGraphIndex": pickles.Record, "HeteroPickleStates": pickles.Edges},
    "frame": {"Column": pickles.Record, "Scheme": pickles.Scheme},
    "subgraph": {"DGLSubGraph": pickles.Old},
}

_LOADER = _keywords(g="graph", nids="indices", eids="indices", block_sampler="graph_sampler")

# Sets of our functions, each with the adapter that takes the arguments of DGL 0.4 to 0.9.
ARGUMENTS: list[tuple[str, Any]] = [
    ("Graph.update_all Graph.pull Graph.push Graph.send_and_recv", with_registered),
    ("Graph.prop_nodes Graph.prop_edges prop_nodes prop_edges", with_registered),
    ("prop_nodes_topo prop_nodes_bfs prop_edges_dfs", with_registered),
    ("Graph.apply_nodes Graph.apply_edges", with_registered),
    ("Graph.subgraph Graph.edge_subgraph edge_subgraph", old_graphs.subgraph),
    ("Graph.edge_ids", _keywords(force_multi="return_uv")),
    ("graph", old_graphs.graph),
    ("graph", _BUILDER),
    ("Graph.__init__", _keywords(graph_data="data")),
    ("batch", _keywords(graph_list="graphs", node_attrs="ndata", edge_attrs="edata")),
    ("nn.RelGraphConv.__init__", _argument("num_bases", lambda n: None if n == -1 else n)),
    ("nn.RelGraphConv.__init__", _keywords(low_mem=None)),
    ("nn.GraphConv.__init__", _argument("norm", lambda x: {True: "both", False: "none"}.get(x, x))),
    ("dataloading.NeighborSampler.__init__", _argument("fanouts", _none_is_all)),
    ("dataloading.NeighborSampler.__init__", _keywords(return_eids=None)),
    ("compat.old_graphs.NodeDataLoader.__init__", _LOADER),
    ("compat.old_graphs.EdgeDataLoader.__init__", _LOADER),
]
