"""`Graph`, and its message passing. The engine computes; these methods select and store."""

from typing import Any

import torch
from torch import Tensor

from minidgl import engine
from minidgl.errors import DGLError
from minidgl.graphs.edits import Edits
from minidgl.ops.checks import topology_of
from minidgl.structure.ids import ALL, Ids, is_all
from minidgl.structure.search import incident_edges
from minidgl.structure.topology import Topology
from minidgl.udf import MessageFn, NodeFn, Selection


class Graph(Edits):
    """A directed graph with tensors on its nodes (`ndata`) and edges (`edata`).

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
        nodes = self._node_selection(v, "v").unique()
        self._update_some(incident_edges(self.topology, "v", nodes), nodes, functions)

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
        eids = incident_edges(self.topology, "u", self._node_selection(u, "u").unique())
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
        self._update_some(eids, self.topology.dst[eids].unique().long(), functions)

    def apply_edges(self, func: MessageFn, edges: Ids = ALL, etype: Any = None) -> None:
        """Store the messages of `func` in `edata`, for all edges or for `edges`."""
        self.state.check_etype(etype)
        on = self._whole()
        if not is_all(edges):
            eids = self._edge_selection(edges)
            on = on._replace(
                topology=on.topology.select(eids), edges=on.edges.select(eids), eids=eids
            )
        fields = engine.apply_edges(on, func)
        self.state.edges.write(fields, on.eids)

    def apply_nodes(self, func: NodeFn, v: Ids = ALL, ntype: str | None = None) -> None:
        """Store the result of `func(nodes)` in `ndata`, for all nodes or for `v`."""
        place = self.state.node_place(ntype)
        data, ids = (
            self.state.frame(place),
            None if is_all(v) else self._node_selection(v, place, "v"),
        )
        fields = engine.apply_nodes(
            data if ids is None else data.select(ids),
            func,
            lambda: self.nodes(ntype) if ids is None else ids.to(self.idtype, copy=True),
        )
        self.state.frame(place).write(fields, ids)

    def _whole(self) -> Selection:
        state = self.state
        return Selection(state.topology, state.src, state.dst, state.edges, state.idtype)

    def _update_some(self, eids: Tensor, nodes: Tensor, functions: tuple[Any, Any, Any]) -> None:
        """`update_all` on a smaller graph: the edges `eids`, into the sorted `nodes`."""
        if len(nodes) == 0:
            return
        on, eids = self._whole(), eids.sort().values
        src, dst = on.topology.src[eids], torch.searchsorted(nodes, on.topology.dst[eids])
        topology = Topology(src, dst, on.topology.num_src, len(nodes))
        on = Selection(
            topology, on.src, on.dst.select(nodes), on.edges.select(eids), on.idtype, eids, nodes
        )
        fields = engine.update_all(on, *functions)
        self.state.dst.write(fields, nodes)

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


def checked_graph(g: Any) -> Graph:
    """`g`, if it is a `Graph`."""
    if not isinstance(g, Graph):
        topology_of(g)  # raises, and says what `g` is instead
    return g
