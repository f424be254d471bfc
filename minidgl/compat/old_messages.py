"""DGL 0.4's message passing: registered functions, `send` and `recv`, and grouped edges."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, check_option
from minidgl.graph import Graph

# Until `recv` takes them, messages are edge fields, so that they follow scopes, edits and copies.
SENT, MESSAGE = "_sent", "_sent:"
# The role of each of our parameters that is not named for it. That of `func` depends on its method.
_ROLE = {"message_fn": "message_func", "reduce_fn": "reduce_func", "update_fn": "apply_node_func"}


def register(role: str) -> Callable[[Graph, Any], None]:
    """The method that makes a function a graph's default for the keyword `role`."""

    def method(g: Graph, func: Any) -> None:
        if role == "apply_node_func" and func is not None:
            func = partial(_keeping_reduced, func)
        vars(g)["_registered"] = getattr(g, "_registered", {}) | {role: func}  # clones share it

    return method


def _keeping_reduced(func: Any, nodes: Any) -> dict[str, Tensor]:
    """DGL 0.4 stored what the reducer returned, as well as the result of the update."""
    return {**nodes.data, **func(nodes)}


def _as_one(given: Any) -> Any:
    """DGL 0.4 took a list of built-ins wherever it took a function."""
    if isinstance(given, list) and given and callable(given[0]):
        return lambda batch: {name: x for f in given for name, x in f(batch).items()}
    return given


def with_registered(function: Any, /, graph: Graph, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, with the graph's registered functions for those that are not given."""
    args = tuple(map(_as_one, args))
    kwargs = {name: _as_one(x) for name, x in kwargs.items() if name != "inplace"}
    if registered := getattr(graph, "_registered", None):
        roles = _ROLE | {"func": function.__name__.removesuffix("s") + "_func"}
        for name in list(inspect.signature(function).parameters)[1 + len(args) :]:
            if (role := roles.get(name, name)) in registered and role not in kwargs:
                kwargs.setdefault(name, registered[role])
    return function(graph, *args, **kwargs)


def send(g: Graph, edges: Any = ALL, message_func: Any = None, etype: Any = None) -> None:
    """Compute the messages of `edges` now, for a later `recv`."""
    _require(message_func, "message")
    g = g[etype]

    def post(batch: Any) -> dict[str, Tensor]:
        return {MESSAGE + name: x for name, x in message_func(batch).items()}

    g.apply_edges(post, edges)
    sent = g.edata.get(SENT, torch.zeros(g.num_edges(), dtype=torch.bool, device=g.device))
    g.edata[SENT] = sent.index_fill(0, _edge_ids(g, edges), True)


def recv(
    g: Graph, v: Any = ALL, reduce_func: Any = None, apply_node_func: Any = None, etype: Any = None
) -> None:
    """Reduce the messages that wait for the nodes `v`, and then update those nodes."""
    _require(reduce_func, "reduce")
    g = g[etype]
    if SENT in g.edata:
        sent, incoming = g.edata[SENT], g.in_edges(v, "eid").long().unique()
        names = [name for name in g.edata if name.startswith(MESSAGE)]
        waiting = g.edge_subgraph(incoming[sent[incoming]], relabel_nodes=False, store_ids=False)

        def deliver(batch: Any) -> dict[str, Tensor]:
            return {name.removeprefix(MESSAGE): batch.data[name] for name in names}

        waiting.pull(v, deliver, reduce_func, None)
        g.dstdata.update(waiting.dstdata)
        g.edata[SENT] = sent = sent.index_fill(0, incoming, False)
        for name in [] if sent.any() else [SENT, *names]:
            del g.edata[name]
    if apply_node_func is not None:
        g.apply_nodes(apply_node_func, v, g.dsttypes[0])


def group_apply_edges(
    g: Graph, group_by: str, func: Any, edges: Any = ALL, etype: Any = None, inplace: bool = False
) -> None:
    """`apply_edges` on tensors of `(nodes, degree, ...)`, for the edges of each `src` or `dst`."""
    check_option("group_by", group_by, ("src", "dst"))
    g = g[etype]
    src, dst = g.edges()
    eids = _edge_ids(g, edges)
    owners, order = (src if group_by == "src" else dst)[eids].sort(stable=True)
    eids, degrees = eids[order], owners.bincount()[owners]
    buckets = [eids[degrees == degree].view(-1, degree) for degree in degrees.unique().tolist()]
    results = []
    for ids in buckets:
        u, v = src[ids], dst[ids]
        batch = SimpleNamespace(src=_rows(g.srcdata, u), dst=_rows(g.dstdata, v))
        batch.data, batch.edges = _rows(g.edata, ids), partial(tuple, (u, v, ids))
        batch.batch_size = ids.__len__
        results.append(func(batch))
    if results:
        fields = {name: torch.cat([x[name].flatten(0, 1) for x in results]) for name in results[0]}
        g.edges[torch.cat([ids.flatten() for ids in buckets])].data.update(fields)


def _edge_ids(g: Graph, edges: Any) -> Tensor:
    """The ids of `edges`, in any form that `apply_edges` takes."""
    return g.filter_edges(lambda batch: batch.edges()[2] >= 0, edges).long()


def _rows(fields: Mapping[str, Tensor], ids: Tensor) -> dict[str, Tensor]:
    return {name: x[ids] for name, x in fields.items()}


def _require(func: Any, kind: str) -> None:
    if func is None:
        raise DGLError(f"Give {kind}_func, or call g.register_{kind}_func first.")
