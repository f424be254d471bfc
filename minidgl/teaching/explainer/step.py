"""`Step`: one call of message passing, as it happened."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.udf import Fields
from minidgl.function import Message, Reduce
from minidgl.graph import Graph, typed_state
from minidgl.hetero.graph import Relation
from minidgl.record import name_of
from minidgl.teaching.explainer.reducer_steps import Line
from minidgl.teaching.explainer.replay import Observed, Replay, replay, snapshot
from minidgl.teaching.naming import Nodes
from minidgl.teaching.placement import RELATION, Looks, near, typical

UNREPEATABLE = (
    "The messages cannot be shown: run again, these functions gave another result. "
    "Do they change their inputs in place, or keep a state or a generator of their own?"
)


class Traffic(NamedTuple):
    """What travels on some edges. Each tensor has a row per edge."""

    eids: Tensor
    src: Tensor
    dst: Tensor
    values: dict[str, Tensor]


class Step:
    """One `update_all` (or `pull`, `push`, `send_and_recv`), `apply_edges` or public op."""

    def __init__(self, observed: Observed, nodes: Nodes, kept: Tensor | None = None) -> None:
        name, on, *functions = observed.definition
        self.call = observed.call
        """The route that the call took."""
        self.title = name if name.startswith("ops.") else spelled_call(name, *functions)
        self.where = self.layer = ""
        self.message, self.reducer, self.update = map(spelled, functions)
        self.builtin = functions[1] if isinstance(functions[1], Reduce) else None
        self.num_edges, self.num_src = on.topology.num_edges, on.topology.num_src
        self.two_sided = on.src.name != on.dst.name  # numbered apart, as in a block
        g = on.graph if isinstance(on.graph, Graph) else None
        self.types = g.canonical_etypes[0] if g is not None else ("_N", "_E", "_N")
        """The relation: the sources' type, the edges', and the destinations'."""
        src, _, self.ntype = self.types
        self.relation = RELATION.format(*self.types) if isinstance(g, Relation) else ""
        self.looks = None if g is None else Looks(g)
        # The sources of each relation from this type, most of which may be no part of this call.
        relations = typed_state(g._parent).relations if isinstance(g, Relation) else {}
        self.others = [(e[1], x.topology.src) for e, x in relations.items() if e[0] == src]
        # A set of nodes that share a numbering is a type, and in a block also a side.
        apart = (g is not None and g.is_block) or (self.two_sided and src == self.ntype)
        self.src_set, self.dst_set = (src, "src" * apart), (self.ntype, "dst" * apart)
        self.receivers, self.out_degrees = on.node_ids().long(), on.topology.degrees("u")
        self.node = nodes.among(self.ntype, typical(self.receivers, on.topology.degrees("v")))
        """The node that is shown, unless another is asked for."""
        self.output: Tensor | None = None
        """What the layer around this call returned, if this was its last call."""
        if kept is None:
            kept = near(on.topology, self.receivers, self.node, self.two_sided)
        # A copy, since a replay of functions that work in place could change the result.
        result = observed.result and snapshot(observed.result)
        self._replay = run = replay(observed._replace(result=result), kept)
        self.result: Fields = {}
        self.arrived: dict[str, Tensor] = {}
        """The gradients of the result, once a backward pass has brought them."""
        # If these messages go on into another step: gradients for some of them, by edge id.
        self.later: Callable[[Tensor], dict[str, Tensor]] | None = None
        self._gradients: dict[str, Tensor] | None = None
        if run is not None:
            self.result = {f: x[run.rows] for f, x in result.items()} if result else run.out
            for field, x in (observed.result or {}).items():
                if x.grad_fn is not None:
                    x.register_hook(partial(_arrive, weakref.ref(self), field))

    @property
    def parts(self) -> list["Step"]:
        return [self]

    @property
    def replay(self) -> Replay:
        if self._replay is None:
            raise DGLError(UNREPEATABLE)
        return self._replay

    # One node's numbers

    def has(self, node: int) -> bool:
        """Whether this step has kept the numbers of `node`."""
        return self._replay is not None and node in self.replay.nodes

    def why_not(self, node: int) -> str:
        """Why `has(node)` is false."""
        if self._replay is None:
            return UNREPEATABLE
        if node not in self.receivers:
            return f"Node {node} is not among the destinations of this call."
        return (
            f"The graph is large, so only the neighbourhood of node {self.node} was kept. "
            f"Call explain again with node={node}."
        )

    def _kept(self, node: int) -> Replay:
        if not self.has(node):
            raise DGLError(self.why_not(node))
        return self.replay

    def _row(self, node: int, fields: Fields) -> dict[str, Tensor]:
        mine = self._kept(node).nodes == node
        return {name: x.detach()[mine][0] for name, x in fields.items()}

    def _on_edges(self, mask: Tensor, fields: Fields) -> Traffic:
        rows, run = mask.nonzero()[:, 0], self.replay
        values = {name: x.detach().index_select(0, rows) for name, x in fields.items()}
        return Traffic(run.eids[rows], run.src[rows], run.dst[rows], values)

    def _into(self, node: int, fields: Fields) -> Traffic:
        return self._on_edges(self._kept(node).dst == node, fields)

    def inputs(self, node: int) -> Traffic:
        """What the message function read on each edge into `node`, as `"src h"`, `"edge w"`..."""
        return self._into(node, _only(self.replay.read, "src", "dst", "edge"))

    def mailbox(self, node: int) -> Traffic:
        """The messages on the edges into `node`, in the order of its mailbox."""
        return self._into(node, self.replay.messages if self.reducer else self.result)

    def written(self, node: int) -> dict[str, Tensor]:
        """What the message function wrote to `edges.data` on the edges into `node`."""
        return self._into(node, self.replay.written).values

    def working(self, node: int) -> tuple[list[Line], dict[str, str | None]]:
        """A custom reducer's steps at `node`, each with a `label` and a `value`; and for each
        reduced field, the mailbox field or the step that it was reduced from."""
        for nodes, (lines, sources) in self._kept(node).reducer_steps.items():
            if node in nodes:
                return [x._replace(value=x.value[nodes == node][0]) for x in lines], sources
        return [], {self.builtin.out_field: self.builtin.msg_field} if self.builtin else {}

    def own(self, node: int) -> dict[str, Tensor]:
        """The node's own fields that the reduce or update function read."""
        return _unlabelled(self._row(node, _only(self.replay.read, "own")))

    def reduced(self, node: int) -> dict[str, Tensor]:
        """What the reduce function made of the mailbox."""
        return self._row(node, self.replay.reduced) if self.update else self.stored(node)

    def stored(self, node: int) -> dict[str, Tensor]:
        """The node's new fields, after the update function if there is one."""
        return self._row(node, self.result if self.reducer else {})

    def features(self) -> list[str]:
        # The labels of `inputs`, with the likeliest to be the features first: those are a
        # source's, need a gradient, and are wide. A degree is only the first of these.
        read, learned = _only(self.replay.read, "src", "edge"), self.replay.requires_grad
        return sorted(read, key=lambda k: (k[:3] != "src", not learned[k], -read[k][:1].numel()))

    # Gradients

    def upstream(self) -> dict[str, Tensor]:
        """The gradient of the result: the real one after a backward pass, and until then ones."""
        if self.later:
            return self.later(self.replay.eids)
        floats = {name: x for name, x in self.result.items() if x.is_floating_point()}
        return self.arrived or {name: torch.ones_like(x) for name, x in floats.items()}

    def _gradients_of(self, *places: str) -> dict[str, Tensor]:
        if self._gradients is None or self.later:
            self._gradients = self.replay.gradients(self.upstream())
        return _only(self._gradients, *places)

    def backward(self, node: int) -> Traffic:
        """The gradients that come back along the edges out of `node`, named as in `inputs`.

        Those of a source's field add up to what `node` gets for it from this call's messages.
        """
        return self._on_edges(self.replay.src == node, self._gradients_of("src", "edge"))

    def direct(self, node: int) -> dict[str, Tensor]:
        """The gradients that `node` gets as a destination: `"dst h"` and `"own h"`."""
        ends = self._into(node, self._gradients_of("dst")).values
        return {k: x.sum(0) for k, x in ends.items()} | self._row(node, self._gradients_of("own"))

    def arriving(self, node: int) -> dict[str, Tensor]:
        """`upstream` at the far end of each edge out of `node`."""
        run, mask = self.replay, self.replay.src == node
        rows = torch.searchsorted(run.nodes, run.dst[mask]) if self.reducer else mask
        return {name: x[rows] for name, x in self.upstream().items()}

    def message_gradients(self, start: int, eids: Tensor) -> dict[str, Tensor]:
        # For `later`, of a step whose edge 0 is this one's edge `start`.
        rows = torch.searchsorted(self.replay.eids, start + eids)
        return {f: x[rows] for f, x in _unlabelled(self._gradients_of("message")).items()}


def spelled(function: object) -> str:
    """A built-in, or a name such as "sum", as it was written; a custom function by its name."""
    if isinstance(function, Message | Reduce | str):
        return repr(function)
    return "" if function is None else f"{name_of(function)}()"


def spelled_call(name: str, *functions: object) -> str:
    """Such as `update_all(copy_u('h', 'm'), attend)`."""
    return f"{name}({', '.join(spelled(f).removesuffix('()') for f in functions if f is not None)})"


def _only(labelled: Fields, *places: str) -> dict[str, Tensor]:
    """The entries whose label starts with one of `places`, in the order of those."""
    return {k: x for place in places for k, x in labelled.items() if k.startswith(place)}


def _unlabelled(labelled: Fields) -> dict[str, Tensor]:
    return {label.partition(" ")[2]: x for label, x in labelled.items()}


def _arrive(reference: "weakref.ref[Step]", name: str, gradient: Tensor | None) -> None:
    if (step := reference()) and gradient is not None:
        step.arrived[name], step._gradients = gradient.detach()[step.replay.rows], None
