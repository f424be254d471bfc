"""A basic graph: edges, with tensors on them and on their nodes. Start reading here."""

import threading
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

from torch import Tensor

from minidgl.core import engine, hooks
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.core.udf import MessageFn, NodeFn, Selection


class Graph:
    """A directed graph that passes messages. `minidgl.Graph` extends it with the rest of DGL."""

    def __init__(self, src: Tensor, dst: Tensor, num_nodes: int) -> None:
        self._hold(State.bare(Topology(src, dst, num_nodes, num_nodes), src.dtype))

    def _hold(self, state: State) -> None:
        self._shared, self._scope = state, threading.local()
        self._scope.state = None  # other threads lack the attribute

    @property
    def state(self) -> State:
        """The topology and frames that this thread sees."""
        scoped = getattr(self._scope, "state", ...)
        if scoped is ...:  # autograd's threads see the scope of the one that called backward()
            scoped = hooks.shared_scope(self._scope, "state")
        return self._shared if scoped is None else scoped

    @state.setter
    def state(self, state: State) -> None:
        own = getattr(self._scope, "state", None)
        if own is None or own is ...:
            self._shared = state
        else:
            self._scope.state = state

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Undo, on leaving the block, all that it did to this graph's fields and structure.

        Other threads never see those changes. Editing a tensor in place is not undone.
        """
        outer = getattr(self._scope, "state", ...)
        self._scope.state, shared = self.state.copy(), hooks.share_scope(self._scope)
        try:
            yield
        finally:
            self._scope.state = outer
            hooks.unshare_scope(shared)

    @property
    def topology(self) -> Topology:
        """The edges alone."""
        return self.state.topology

    @property
    def ndata(self) -> MutableMapping[str, Tensor]:
        return self.state.src

    srcdata = dstdata = ndata  # they differ only in a graph with two sets of nodes

    @property
    def edata(self) -> MutableMapping[str, Tensor]:
        return self.state.edges

    def in_degrees(self) -> Tensor:
        return self.topology.degrees("v").clone()

    def out_degrees(self) -> Tensor:
        return self.topology.degrees("u").clone()

    def update_all(
        self, message_fn: MessageFn, reduce_fn: NodeFn, update_fn: NodeFn | None = None
    ) -> None:
        """Send a message along every edge, and store what each node makes of those it gets."""
        fields = engine.update_all(self._whole(), message_fn, reduce_fn, update_fn)
        self.state.dst.write(fields)

    def _whole(self) -> Selection:
        """All the edges, and the frames from which a call reads every field."""
        s = self.state
        return Selection(s.topology, s.src, s.dst, s.edges, s.idtype, graph=self)
