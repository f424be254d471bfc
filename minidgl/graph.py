"""`Graph`, and its message passing. The engine computes; these methods select and store."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import Tensor
from torch.serialization import add_safe_globals

from minidgl import engine, generic
from minidgl.errors import DGLError
from minidgl.graphs.edits import Edits
from minidgl.ops.checks import topology_of
from minidgl.structure import host
from minidgl.structure.host import Array
from minidgl.structure.ids import ALL, Ids, is_all
from minidgl.structure.subgraphs import distinct, incident, numbered
from minidgl.udf import EdgeBatch, Fields, MessageFn, NodeBatch, NodeFn, Selection


class Graph(Edits):
    """A directed graph with tensors on its nodes (`ndata`) and edges (`edata`).

    >>> import torch
    >>> import minidgl.function as fn
    >>> g = Graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(fn.copy_u("h", "m"), fn.sum("m", "total"))
    >>> g.ndata["total"]
    tensor([0., 0., 3.])
    """

    def update_all(
        self,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: Any = None,
        **dgl_names: Any,
    ) -> None:
        """Send a message along every edge, and store what each node makes of those it gets.

        `message_fn(edges)` returns a dict of `(num_edges, ...)` messages. `reduce_fn(nodes)`
        turns each node's mailbox into fields; a node without messages gets 0. If there is an
        `update_fn(nodes)`, it sees those fields beside the node's own, and only its result is
        stored. DGL's keywords `message_func`, `reduce_func` and `apply_node_func` work too.
        """
        functions = self._functions(message_fn, reduce_fn, update_fn, etype, dgl_names)
        fields = engine.update_all(self._whole(), *functions)
        self.state.dst.write(fields)

    def pull(
        self,
        v: Ids,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: Any = None,
        **dgl_names: Any,
    ) -> None:
        """`update_all` for the nodes `v` alone, along their in-edges."""
        functions = self._functions(message_fn, reduce_fn, update_fn, etype, dgl_names)
        nodes = distinct(self._ids(v, "v", "v"))
        self._update_some(incident(self.topology, "v", nodes)[2], nodes, functions)

    def push(
        self,
        u: Ids,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: Any = None,
        **dgl_names: Any,
    ) -> None:
        """`update_all` along the out-edges of the nodes `u`, for the nodes that they reach."""
        eids = incident(self.topology, "u", distinct(self._ids(u, "u", "u")))[2]
        self.send_and_recv(eids, message_fn, reduce_fn, update_fn, etype, **dgl_names)

    def send_and_recv(
        self,
        edges: Ids,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: Any = None,
        **dgl_names: Any,
    ) -> None:
        """`update_all` along `edges`, ids or a tuple `(u, v)`, for the nodes that they reach."""
        functions = self._functions(message_fn, reduce_fn, update_fn, etype, dgl_names)
        eids = self._edge_selection(edges)
        self._update_some(eids, distinct(self._ends(eids)[1]), functions)

    def apply_edges(self, func: MessageFn, edges: Ids = ALL, etype: Any = None) -> None:
        """Store the messages of `func` in `edata`, for all edges or for `edges`."""
        on = self._some_edges(edges, etype)
        fields = engine.apply_edges(on, func)
        self.state.edges.write(fields, on.eids)

    def apply_nodes(self, func: NodeFn, v: Ids = ALL, ntype: str | None = None) -> None:
        """Store the result of `func(nodes)` in `ndata`, for all nodes or for `v`."""
        fields, ids = self._on_nodes(func, v, ntype)
        self.state.frame(self.state.node_place(ntype)).write(fields, ids)

    def prop_nodes(
        self,
        nodes_generator: Iterable[Ids],
        message_func: MessageFn,
        reduce_func: NodeFn,
        apply_node_func: NodeFn | None = None,
        etype: Any = None,
    ) -> None:
        """`pull` for each set of nodes in turn, so that each sees what those before it stored."""
        with self._all_or_nothing():
            for nodes in nodes_generator:
                self.pull(nodes, message_func, reduce_func, apply_node_func, etype)

    def prop_edges(
        self,
        edges_generator: Iterable[Ids],
        message_func: MessageFn,
        reduce_func: NodeFn,
        apply_node_func: NodeFn | None = None,
        etype: Any = None,
    ) -> None:
        """`send_and_recv` for each set of edges in turn."""
        with self._all_or_nothing():
            for edges in edges_generator:
                self.send_and_recv(edges, message_func, reduce_func, apply_node_func, etype)

    def filter_nodes(
        self, predicate: Callable[[NodeBatch], Tensor], nodes: Ids = ALL, ntype: str | None = None
    ) -> Tensor:
        """Those of `nodes` for which `predicate`, a function of a batch of nodes, is true."""
        result, ids = self._on_nodes(lambda batch: {"mask": predicate(batch)}, nodes, ntype)
        return self._where(result["mask"], ids)

    def filter_edges(
        self, predicate: Callable[[EdgeBatch], Tensor], edges: Ids = ALL, etype: Any = None
    ) -> Tensor:
        """Those of `edges` for which `predicate`, a function of a batch of edges, is true."""
        on = self._some_edges(edges, etype)
        result = generic.messages(on, lambda batch: {"mask": predicate(batch)})
        return self._where(result["mask"], on.eids)

    def _where(self, mask: Tensor, ids: Tensor | None) -> Tensor:
        if mask.numel() != len(mask):
            raise DGLError(f"predicate must return one bool a row, not shape {tuple(mask.shape)}.")
        found = host.array(mask.bool()).ravel().nonzero()[0]
        return self._tensor(found if ids is None else host.array(ids).take(found))

    def sample_neighbors(self, *args: Any, **kwargs: Any) -> "Graph":
        """`minidgl.sampling.sample_neighbors` on this graph."""
        from minidgl.sampling import sample_neighbors

        return sample_neighbors(self, *args, **kwargs)

    def __getitem__(self, etype: Any) -> "Graph":
        """The graph of the relation `etype`. There is only one, so that is this graph."""
        self.state.check_etype(etype)
        return self

    __iter__ = None  # or Python would iterate with `__getitem__`

    def _whole(self) -> Selection:
        state = self.state
        return Selection(state.topology, state.src, state.dst, state.edges, state.idtype)

    def _some_edges(self, edges: Ids, etype: Any) -> Selection:
        self.state.check_etype(etype)
        on = self._whole()
        if is_all(edges):
            return on
        found, old = self._edge_selection(edges), on.topology
        topology = host.topology_of(*self._ends(found), old.num_src, old.num_dst, old)
        eids = host.tensor(found, old.device)
        return on._replace(topology=topology, edges=on.edges.select(eids), eids=eids)

    def _on_nodes(self, func: NodeFn, v: Ids, ntype: str | None) -> tuple[Fields, Tensor | None]:
        place = self.state.node_place(ntype)
        data = self.state.frame(place)
        if is_all(v):
            return engine.apply_nodes(data, func, lambda: self.nodes(ntype)), None
        found = self._ids(v, place, "v")
        ids = host.tensor(found, self.device)
        return engine.apply_nodes(data.select(ids), func, lambda: self._tensor(found.copy())), ids

    def _update_some(self, eids: Array, nodes: Array, functions: tuple[Any, Any, Any]) -> None:
        """`update_all` on a smaller graph: the edges `eids`, into the sorted `nodes`."""
        if len(nodes) == 0:
            return
        state, eids = self.state, np.sort(eids)
        src, dst = self._ends(eids)
        dst = numbered(nodes, state.dst.rows).take(dst)
        topology = host.topology_of(src, dst, state.src.rows, len(nodes), state.topology)
        rows, edges = host.tensor(nodes, self.device), host.tensor(eids, self.device)
        frames = state.src, state.dst.select(rows), state.edges.select(edges)
        on = Selection(topology, *frames, state.idtype, edges, rows)
        fields = engine.update_all(on, *functions)
        self.state.dst.write(fields, rows)

    def _functions(
        self, message: Any, reduce: Any, update: Any, etype: Any, dgl_names: dict
    ) -> tuple[Any, Any, Any]:
        """The three functions, under whichever names they came."""
        self.state.check_etype(etype)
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


DGLGraph = Graph
add_safe_globals([Graph])  # its state is plain, and is checked on loading


def checked_graph(g: Any) -> Graph:
    """`g`, if it is a `Graph`."""
    if not isinstance(g, Graph):
        topology_of(g)  # raises, and says what `g` is instead
    return g
