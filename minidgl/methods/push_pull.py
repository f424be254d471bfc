"""Message passing on some of the edges or nodes: select, call the engine, and store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, is_all
from minidgl.core import engine
from minidgl.core.messages import messages
from minidgl.core.udf import EdgeBatch, Fields, MessageFn, NodeBatch, NodeFn, Selection
from minidgl.methods.across_relations import having
from minidgl.methods.views import OfType
from minidgl.runtime import private
from minidgl.structure import Array, numpy_view
from minidgl.structure.extract import edges_at
from minidgl.structure.frame_edits import write_rows
from minidgl.structure.renumber import distinct, incident, numbered
from minidgl.structure.typed_state import typed
from minidgl.typing import EType, Ids, NType

if TYPE_CHECKING:
    from minidgl.graph import Graph

NodeTest = Callable[[NodeBatch], Tensor]  # a bool for each node
EdgeTest = Callable[[EdgeBatch], Tensor]
Functions = tuple[Any, Any, Any]  # message, reduce and update; the engine checks them


def named_functions(message: Any, reduce: Any, update: Any, dgl_names: dict) -> Functions:
    """The three functions, whether they came under our names or under DGL's."""
    found = {"message_func": message, "reduce_func": reduce, "apply_node_func": update}
    for name, function in dgl_names.items():
        if name not in found:
            raise TypeError(
                f"Unexpected keyword {name!r}; use message_fn, reduce_fn and update_fn."
            )
        if found[name] is not None:
            raise DGLError(f"{name} was given twice, under two names. Give it once.")
        found[name] = function
    return found["message_func"], found["reduce_func"], found["apply_node_func"]


class Selections:
    """The methods of `Graph` that pass messages, other than `update_all`."""

    @private.uncompiled
    def pull(
        self: Graph,
        v: Ids,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: EType | None = None,
        **dgl_names: MessageFn | NodeFn | None,
    ) -> None:
        """`update_all` for the nodes `v` alone, along their in-edges. Other rows are kept.

        The functions, `etype` and DGL's keywords are as in `update_all`.

        >>> import minidgl, minidgl.function as fn
        >>> g = minidgl.graph(([0, 1], [1, 2]))
        >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
        >>> g.pull([2], fn.copy_u("h", "m"), fn.sum("m", "h"))
        >>> g.ndata["h"]
        tensor([1., 2., 2.])
        """
        g = self._relation(etype)
        functions = named_functions(message_fn, reduce_fn, update_fn, dgl_names)
        nodes = distinct(g._ids(v, "v", "v"))
        g._update_some(incident(g.topology, "v", nodes)[2], nodes, functions)

    @private.uncompiled
    def push(
        self: Graph,
        u: Ids,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: EType | None = None,
        **dgl_names: MessageFn | NodeFn | None,
    ) -> None:
        """`update_all` along the out-edges of the nodes `u`, for the nodes that they reach.

        The functions, `etype` and DGL's keywords are as in `update_all`.

        >>> import minidgl, minidgl.function as fn
        >>> g = minidgl.graph(([0, 1], [1, 2]))
        >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
        >>> g.push([0], fn.copy_u("h", "m"), fn.sum("m", "h"))
        >>> g.ndata["h"]
        tensor([1., 1., 4.])
        """
        g = self._relation(etype)
        eids = incident(g.topology, "u", distinct(g._ids(u, "u", "u")))[2]
        g.send_and_recv(eids, *named_functions(message_fn, reduce_fn, update_fn, dgl_names))

    @private.uncompiled
    def send_and_recv(
        self: Graph,
        edges: Ids,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: EType | None = None,
        **dgl_names: MessageFn | NodeFn | None,
    ) -> None:
        """`update_all` along `edges`, ids or a tuple `(u, v)`, for the nodes that they reach.

        The functions, `etype` and DGL's keywords are as in `update_all`.

        >>> import minidgl, minidgl.function as fn
        >>> g = minidgl.graph(([0, 1], [2, 2]))
        >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
        >>> g.send_and_recv([1], fn.copy_u("h", "m"), fn.sum("m", "h"))
        >>> g.ndata["h"]
        tensor([1., 2., 2.])
        """
        g = self._relation(etype)
        functions = named_functions(message_fn, reduce_fn, update_fn, dgl_names)
        eids = g._edge_selection(edges)
        g._update_some(eids, distinct(edges_at(g.topology, eids).dst), functions)

    def apply_edges(
        self: Graph, func: MessageFn, edges: Ids = ALL, etype: EType | None = None
    ) -> None:
        """Compute a value on each edge, and store it in `edata`.

        Args:
            func: A built-in such as `fn.u_add_v("h", "h", "e")`, or a function of `edges` that
                reads `edges.src`, `edges.dst` and `edges.data`, and returns a dict of
                `(num_edges, ...)` tensors.
            edges: Only these edges: ids, or a tuple `(u, v)`. The others keep their values.
            etype: In a graph of several relations, the one to work on: a name or a triple.
                Without it each has its turn, and a built-in skips those that lack its fields.

        >>> import minidgl
        >>> g = minidgl.graph(([0, 1], [1, 2]))
        >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
        >>> g.apply_edges(lambda edges: {"rise": edges.dst["h"] - edges.src["h"]})
        >>> g.edata["rise"]
        tensor([1., 2.])
        """
        if not is_all(edges) and private.in_dynamo():
            return torch.compiler.disable(Selections.apply_edges)(self, func, edges, etype)
        if etype is None and is_all(edges) and self._has_relations():
            with self._all_or_nothing():
                for each in having(typed(self.state), func):
                    self.apply_edges(func, etype=each)
            return None
        g = self._relation(etype)
        on = g._some_edges(edges)
        fields = engine.apply_edges(on, func)
        write_rows(g.state.edges, fields, on.eids)

    def apply_nodes(self: Graph, func: NodeFn, v: Ids = ALL, ntype: NType | None = None) -> None:
        """Compute a value on each node, and store it in `ndata`.

        Args:
            func: A function of `nodes` that reads `nodes.data`, and returns a dict of
                `(num_nodes, ...)` tensors.
            v: Only these nodes. The others keep their values.
            ntype: In a graph of several node types, the one to work on.

        >>> import minidgl
        >>> g = minidgl.graph(([0, 1], [1, 2]))
        >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
        >>> g.apply_nodes(lambda nodes: {"h": -nodes.data["h"]}, v=[0, 2])
        >>> g.ndata["h"]
        tensor([-1.,  2., -4.])
        """
        if not is_all(v) and private.in_dynamo():
            return torch.compiler.disable(Selections.apply_nodes)(self, func, v, ntype)
        fields, ids = self._on_nodes(func, v, ntype)
        write_rows(self.state.frame(self.state.node_place(ntype)), fields, ids)

    @private.uncompiled
    def prop_nodes(
        self: Graph,
        nodes_generator: Iterable[Ids],
        message_func: MessageFn,
        reduce_func: NodeFn,
        apply_node_func: NodeFn | None = None,
        etype: EType | None = None,
    ) -> None:
        """`pull` for each set of nodes in turn, so that each sees what those before it stored."""
        with self._all_or_nothing():
            for nodes in nodes_generator:
                self.pull(nodes, message_func, reduce_func, apply_node_func, etype)

    @private.uncompiled
    def prop_edges(
        self: Graph,
        edges_generator: Iterable[Ids],
        message_func: MessageFn,
        reduce_func: NodeFn,
        apply_node_func: NodeFn | None = None,
        etype: EType | None = None,
    ) -> None:
        """`send_and_recv` for each set of edges in turn."""
        with self._all_or_nothing():
            for edges in edges_generator:
                self.send_and_recv(edges, message_func, reduce_func, apply_node_func, etype)

    @private.uncompiled
    def filter_nodes(
        self: Graph, predicate: NodeTest, nodes: Ids = ALL, ntype: NType | None = None
    ) -> Tensor:
        """Those of `nodes` for which `predicate`, a function of a batch of nodes, is true."""
        result, ids = self._on_nodes(lambda batch: {"mask": predicate(batch)}, nodes, ntype)
        return self._where(result["mask"], ids)

    @private.uncompiled
    def filter_edges(
        self: Graph, predicate: EdgeTest, edges: Ids = ALL, etype: EType | None = None
    ) -> Tensor:
        """Those of `edges` for which `predicate`, a function of a batch of edges, is true."""
        on = self._relation(etype)._some_edges(edges)
        result = messages(on._replace(edges=on.edges.copy()), lambda e: {"mask": predicate(e)})
        return self._where(result["mask"], on.eids)

    def _where(self: Graph, mask: Tensor, ids: Tensor | None) -> Tensor:
        if mask.numel() != mask.shape[0]:
            raise DGLError(f"predicate must return one bool a row, not shape {tuple(mask.shape)}.")
        found = numpy_view.array(mask.bool()).ravel().nonzero()[0]
        return self._tensor(found if ids is None else numpy_view.array(ids).take(found))

    @contextmanager
    def _all_or_nothing(self: Graph) -> Iterator[None]:
        before = self.state.copy()
        try:
            yield
        except BaseException:
            self.state = before
            raise

    def _some_edges(self: Graph, edges: Ids) -> Selection:
        on = self._whole()
        if is_all(edges):
            return on
        found, old = self._edge_selection(edges), on.topology
        topology = numpy_view.topology_of(*edges_at(old, found)[:2], old.num_src, old.num_dst, old)
        eids = numpy_view.tensor(found, old.device)
        return on._replace(topology=topology, edges=on.edges.select(eids), eids=eids)

    def _on_nodes(self: Graph, func: NodeFn, v: Ids, ntype: NType | None) -> tuple[Fields, Any]:
        """The fields that `func` returns, and their rows: None for all."""
        place = self.state.node_place(ntype)
        data, graph = self.state.frame(place), self if ntype is None else OfType(self, ntype)
        if is_all(v):  # as in DGL, a change in place must not reach the caller's tensors
            copies = data.mapped(Tensor.clone, data.rows)
            return engine.apply_nodes(copies, func, lambda: self.nodes(ntype), graph), None
        ids = numpy_view.tensor(numpy_view.checked(v, "v", data.rows, "nodes"), self.device)
        own = partial(ids.to, self.idtype, copy=True)
        return engine.apply_nodes(data.select(ids), func, own, graph), ids

    def _update_some(self: Graph, eids: Array, nodes: Array, functions: Functions) -> None:
        """`update_all` on a smaller graph: the edges `eids`, into the sorted `nodes`."""
        if len(nodes) == 0:
            return
        state, eids = self.state, np.sort(eids)
        src, dst, *_ = edges_at(state.topology, eids)
        dst = numbered(nodes, state.dst.rows).take(dst)
        topology = numpy_view.topology_of(src, dst, state.src.rows, len(nodes), state.topology)
        rows, edges = numpy_view.tensor(nodes, self.device), numpy_view.tensor(eids, self.device)
        frames = state.src, state.dst.select(rows), state.edges.select(edges)
        on = Selection(topology, *frames, state.idtype, edges, rows, self)
        fields = engine.update_all(on, *functions)
        write_rows(self.state.dst, fields, rows)
