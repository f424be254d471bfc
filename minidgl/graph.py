"""`Graph`: the core's basic graph, with the rest of DGL's methods."""

from contextlib import AbstractContextManager

from torch.serialization import add_safe_globals

from minidgl.core import engine
from minidgl.core.graph import Graph as BasicGraph
from minidgl.core.state import State
from minidgl.core.udf import MessageFn, NodeFn
from minidgl.init import zero_initializer
from minidgl.methods.batch_sizes import Batches
from minidgl.methods.copies import Copies
from minidgl.methods.edits import Edits
from minidgl.methods.matrices import Matrices
from minidgl.methods.push_pull import Selections, named_functions
from minidgl.methods.queries import Queries
from minidgl.methods.subgraphs import Subgraphs
from minidgl.methods.types import Types
from minidgl.methods.views import Data, fields_at
from minidgl.ops.operands import topology_of
from minidgl.structure.parse import topology_from
from minidgl.structure.typed_state import Typed, typed
from minidgl.typing import EdgeData, EType


class Graph(Selections, Queries, Subgraphs, Edits, Batches, Matrices, Copies, Types, BasicGraph):
    """A directed graph with tensors on its nodes (`ndata`) and edges (`edata`).

    >>> import torch
    >>> import minidgl.function as fn
    >>> g = Graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(fn.copy_u("h", "m"), fn.sum("m", "total"))
    >>> g.ndata["total"]
    tensor([0., 0., 3.])
    """

    state: State  # a `Typed`, in a `HeteroGraph`; the property is `BasicGraph`'s

    def __init__(
        self,
        data: EdgeData | State | None = None,
        *,
        multigraph: bool | None = None,
        readonly: bool | None = None,
        sort_csr: bool | None = None,
    ) -> None:
        """An empty graph to add to, or one from anything that `minidgl.graph` takes.

        The keywords are hints to old versions of DGL, and have no effect.
        """
        if not isinstance(data, State):
            data = State.bare(*topology_from([] if data is None else data, (None,), None, None))
        self._hold(data)

    def local_scope(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Undo, on leaving the block, all that it did to this graph's fields and structure.

        Other threads never see those changes. Editing a tensor in place is not undone.

        >>> g = Graph(([0, 1], [2, 2]))
        >>> with g.local_scope():
        ...     g.ndata["degree"] = g.in_degrees()
        >>> "degree" in g.ndata
        False
        """
        return super().local_scope()

    @property
    def ndata(self) -> Data:
        """The nodes' fields: a dict of `(num_nodes, ...)` tensors.

        Where there are several types, each field is a dict by type. So it is in `edata`, `srcdata`
        and `dstdata`.
        """
        return fields_at(self, None)

    @property
    def edata(self) -> Data:
        """The edges' fields: a dict of `(num_edges, ...)` tensors."""
        return fields_at(self, "e")

    @property
    def srcdata(self) -> Data:
        """The fields of the source nodes. In an ordinary graph this is `ndata`."""
        return fields_at(self, "u")

    @property
    def dstdata(self) -> Data:
        """The fields of the destination nodes. In an ordinary graph this is `ndata`."""
        return fields_at(self, "v")

    def update_all(
        self,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: EType | None = None,
        **dgl_names: MessageFn | NodeFn | None,
    ) -> None:
        """Send a message along every edge, and store what each node makes of those it gets.

        Args:
            message_fn: A built-in such as `fn.copy_u("h", "m")`, or a function of `edges` that
                reads `edges.src`, `edges.dst` and `edges.data`, and returns a dict of
                `(num_edges, ...)` messages.
            reduce_fn: A built-in such as `fn.sum("m", "h")`, or a function of `nodes` that turns
                `nodes.mailbox["m"]`, `(nodes, degree, ...)`, into a dict of `(nodes, ...)` fields.
                It is written for nodes of one in-degree. A node without messages gets 0.
            update_fn: A function of `nodes`, whose `nodes.data` holds the reduced fields beside the
                node's own. If it is given, only its result is stored.
            etype: In a graph of several relations, the one to send along: a name or a triple.
                Without it, a node's in-edges of every relation fill one mailbox, in the order of
                `canonical_etypes`, and a built-in message skips relations that lack its fields.
            dgl_names: DGL's keywords `message_func`, `reduce_func` and `apply_node_func`.

        >>> import torch
        >>> g = Graph(([0, 1], [2, 2]))
        >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
        >>> g.update_all(lambda e: {"m": e.src["h"]}, lambda n: {"sum": n.mailbox["m"].sum(dim=1)})
        >>> g.ndata["sum"]
        tensor([0., 0., 3.])
        """
        functions = named_functions(message_fn, reduce_fn, update_fn, dgl_names)
        if etype is None and self._has_relations():
            return self._update_all(*functions)
        g = self._relation(etype)
        fields = engine.update_all(g._whole(), *functions)
        g.state.dst.write(fields)


DGLGraph = Graph
add_safe_globals([Graph, zero_initializer])  # its state is plain, and is checked on loading


def checked_graph(g: Graph) -> Graph:
    """`g`, if it is a `Graph`."""
    if not isinstance(g, Graph):
        topology_of(g)  # raises, and says what `g` is instead
    return g


def ordinary(g: Graph, action: str) -> Graph:
    """`g`, if it has one set of nodes and one relation."""
    checked_graph(g)._require_ordinary(action)
    return g


def typed_state(g: Graph) -> Typed:
    """The frames by node type and the states by relation of `g`, which must be a graph."""
    return typed(checked_graph(g).state)
