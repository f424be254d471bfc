"""`Graph`: edges, with tensors on them and on their nodes. Start reading here."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.serialization import add_safe_globals

from minidgl.core import engine
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.core.udf import MessageFn, NodeFn, Selection
from minidgl.init import zero_initializer
from minidgl.methods import Batches, Copies, Edits, Matrices, Queries, Selections, Subgraphs, Types
from minidgl.methods.views import Data, by_type
from minidgl.ops.checks import topology_of
from minidgl.structure.parse import topology_from


class Graph(Selections, Queries, Subgraphs, Edits, Batches, Matrices, Copies, Types):
    """A directed graph with tensors on its nodes (`ndata`) and edges (`edata`).

    >>> import torch
    >>> import minidgl.function as fn
    >>> g = Graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(fn.copy_u("h", "m"), fn.sum("m", "total"))
    >>> g.ndata["total"]
    tensor([0., 0., 3.])
    """

    def __init__(
        self,
        data: Any = None,
        *,
        multigraph: Any = None,
        readonly: Any = None,
        sort_csr: Any = None,
    ) -> None:
        """An empty graph to add to, or one from anything that `minidgl.graph` takes.

        The keywords are hints to old versions of DGL, and have no effect.
        """
        if not isinstance(data, State):
            data = State.bare(*topology_from([] if data is None else data, (None,), None, None))
        self._hold(data)

    def _hold(self, state: State) -> None:
        self._shared, self._scope = state, threading.local()
        self._scope.state = None  # other threads lack the attribute, which is slower to find out

    @property
    def state(self) -> State:
        """The topology and frames that this thread sees."""
        scoped = getattr(self._scope, "state", None)
        return self._shared if scoped is None else scoped

    @state.setter
    def state(self, state: State) -> None:
        if getattr(self._scope, "state", None) is None:
            self._shared = state
        else:
            self._scope.state = state

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Undo, on leaving the block, all that it did to this graph's fields and structure.

        Other threads never see those changes. Editing a tensor in place is not undone.
        """
        outer = getattr(self._scope, "state", None)
        self._scope.state = self.state.copy()
        try:
            yield
        finally:
            self._scope.state = outer

    @property
    def topology(self) -> Topology:
        """The edges alone."""
        return self.state.topology

    @property
    def ndata(self) -> Data:
        """The nodes' fields: a dict of `(num_nodes, ...)` tensors."""
        return by_type(self) if self.state.is_bipartite else Data(self, "u")

    @property
    def edata(self) -> Data:
        """The edges' fields: a dict of `(num_edges, ...)` tensors."""
        return Data(self, "e")

    @property
    def srcdata(self) -> Data:
        """The fields of the source nodes. In an ordinary graph this is `ndata`."""
        return Data(self, "u")

    @property
    def dstdata(self) -> Data:
        """The fields of the destination nodes. In an ordinary graph this is `ndata`."""
        return Data(self, "v")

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

    def _whole(self) -> Selection:
        state = self.state
        return Selection(
            state.topology, state.src, state.dst, state.edges, state.idtype, graph=self
        )


DGLGraph = Graph
add_safe_globals([Graph, zero_initializer])  # its state is plain, and is checked on loading


def checked_graph(g: Any) -> Graph:
    """`g`, if it is a `Graph`."""
    if not isinstance(g, Graph):
        topology_of(g)  # raises, and says what `g` is instead
    return g
