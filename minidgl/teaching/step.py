"""`Step`: one call of message passing, as it happened."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.core.udf import Fields
from minidgl.function import Reduce
from minidgl.graph import Graph
from minidgl.hetero.graph import Relation
from minidgl.structure.typed_state import typed
from minidgl.teaching.layout import around
from minidgl.teaching.looks import Looks, whole_graph
from minidgl.teaching.naming import Choice
from minidgl.teaching.operator_steps import Seen, spelling
from minidgl.teaching.replay import Replay, replay, snapshot
from minidgl.teaching.working import Line

MAX_EDGES = 20_000
"""On a graph with more edges than this, only the chosen node's neighbourhood is kept."""
MAX_NEAR = 20
"""How many nodes of a large graph a page draws."""


class Traffic(NamedTuple):
    """What travels on some edges. Each tensor has a row per edge."""

    eids: Tensor
    src: Tensor
    dst: Tensor
    values: dict[str, Tensor]


class Step:
    """One `update_all` (or `pull`, `push`, `send_and_recv`), `apply_edges` or public op."""

    def __init__(self, seen: Seen, node: Choice | None, kept: Tensor | None = None) -> None:
        job, result, call, dice, modules = seen
        on, topology = job.on, job.on.topology
        self.call = call
        """The route that the call took."""
        self.title, self.where, self.layer = str(job), "", ""
        self.functions = [f if f is None else spelling(f) for f in job[2:]]
        self.num_edges, self.num_src = topology.num_edges, topology.num_src
        self.two_sided = on.src.name != on.dst.name
        """Whether sources and destinations are numbered apart, as in a block."""
        g = on.graph if isinstance(on.graph, Graph) else None
        self.types = g.canonical_etypes[0] if g is not None else ("_N", "_E", "_N")
        """The relation: the sources' type, the edges', and the destinations'."""
        self.relation = "{1}: {0} → {2}".format(*self.types) if isinstance(g, Relation) else ""
        self.looks = None if g is None else Looks(g)
        relations = typed(whole_graph(g).state).relations if g is not None else {}
        # The sources' other relations, which may be no part of this call.
        self.others = {e: x.topology for e, x in relations.items() if e[0] == self.types[0]}
        self.others.pop(self.types, None)
        apart = (g is not None and g.is_block) or (
            self.two_sided and self.types[0] == self.types[2]
        )
        self.sets = (self.types[0], "src" * apart), (self.types[2], "dst" * apart)
        self.receivers = on.node_ids().long()
        self.num_dst = int(self.receivers.max()) + 1 if len(self.receivers) else 0
        self._builtin = job.reduce if isinstance(job.reduce, Reduce) else None
        self.out_degrees = topology.degrees("u")
        wanted = node.among(self.types[2]) if node else None
        self.node = typical(self.receivers, topology.degrees("v")) if wanted is None else wanted
        """The node that is shown, unless another is asked for."""
        self.output: Tensor | None = None
        """What the layer around this call returned, if this was its last call."""
        result_now = snapshot(result)
        if kept is None:
            kept = near(topology, self.receivers, self.node, self.two_sided)
        self.replay = replay(job, result_now, kept, dice, modules)
        # If these messages go on into another step: gradients for some of them, by edge id.
        self.later: Callable[[Tensor], dict[str, Tensor]] | None = None
        rows = slice(0) if self.replay is None else self.replay.rows
        self.result = {name: x[rows] for name, x in result_now.items()}
        self.arrived: dict[str, Tensor] = {}
        """The gradients of the result, once a backward pass has brought them."""
        self._gradients: dict[tuple[str, str], Tensor] | None = None
        for name, x in result.items():
            if x.grad_fn is not None and self.replay is not None:
                x.register_hook(partial(_arrive, weakref.ref(self), name))

    @property
    def ntype(self) -> str:
        return self.types[2]

    @property
    def parts(self) -> list["Step"]:
        return [self]

    # One node's numbers

    def has(self, node: int) -> bool:
        """Whether this step has kept the numbers of `node`."""
        return self.replay is not None and bool((self.replay.nodes == node).any())

    def why_not(self, node: int) -> str:
        """Why `has(node)` is false."""
        if self.replay is None:
            return (
                "The messages cannot be shown: run again, these functions gave another result. "
                "Do they change their inputs in place, or keep a state or a generator of their own?"
            )
        if not (self.receivers == node).any():
            return f"Node {node} is not among the destinations of this call."
        return (
            f"The graph is large, so only the neighbourhood of node {self.node} was kept. "
            f"Call explain again with node={node}."
        )

    def _kept(self, node: int) -> Replay:
        if self.replay is None or not self.has(node):
            raise DGLError(self.why_not(node))
        return self.replay

    def _row(self, node: int, fields: Fields) -> dict[str, Tensor]:
        mine = self._kept(node).nodes == node
        return {name: x.detach()[mine][0] for name, x in fields.items()}

    def _on_edges(self, mask: Tensor, fields: Fields) -> Traffic:
        assert self.replay is not None
        rows, run = mask.nonzero()[:, 0], self.replay
        values = {name: x.detach().index_select(0, rows) for name, x in fields.items()}
        return Traffic(run.eids[rows], run.src[rows], run.dst[rows], values)

    def inputs(self, node: int) -> Traffic:
        """What the message function read on each edge into `node`, as `"src h"`, `"edge w"`..."""
        run = self._kept(node)
        return self._on_edges(run.dst == node, _labelled(run.read))

    def mailbox(self, node: int) -> Traffic:
        """The messages on the edges into `node`, in the order of its mailbox."""
        run = self._kept(node)
        return self._on_edges(run.dst == node, run.messages if self.functions[1] else self.result)

    def written(self, node: int) -> dict[str, Tensor]:
        """What the message function wrote to `edges.data` on the edges into `node`."""
        run = self._kept(node)
        return self._on_edges(run.dst == node, run.written).values

    def working(self, node: int) -> tuple[list[Line], dict[str, str | None]]:
        """A custom reducer's steps at `node`, each with a `label` and a `value`; and for each
        reduced field, the mailbox field or the step that it was reduced from."""
        for nodes, lines, sources in self._kept(node).working:
            if (mine := nodes == node).any():
                return [line._replace(value=line.value[mine][0]) for line in lines], sources
        return [], {self._builtin.out_field: self._builtin.msg_field} if self._builtin else {}

    def own(self, node: int) -> dict[str, Tensor]:
        """The node's own fields that the reduce or update function read."""
        read = self._kept(node).read
        return self._row(node, {name: x for (place, name), x in read.items() if place == "n"})

    def reduced(self, node: int) -> dict[str, Tensor]:
        """What the reduce function made of the mailbox."""
        run = self._kept(node)
        return self._row(node, run.reduced) if self.functions[2] else self.stored(node)

    def stored(self, node: int) -> dict[str, Tensor]:
        """The node's new fields, after the update function if there is one."""
        return self._row(node, self.result if self.functions[1] else {})

    def features(self) -> list[str]:
        # The inputs, named as in `inputs`, with the likeliest to be the features first: those are a
        # source's, need a gradient, and are wide. A degree is only the first of these.
        run = self.replay
        if run is None:
            return []
        ranks = {
            label: (key[0] != "u", key not in run.learned, -x.shape[1:].numel())
            for key, x in run.read.items()
            for label in _labelled({key: x})
            if key[0] in "ue"
        }
        return sorted(ranks, key=ranks.__getitem__)

    def sent(self, node: int) -> Tensor | None:
        # The first of `features` at the source `node`, if an edge that was kept leaves it.
        label = next(iter(self.features()), "")
        if self.replay is None or not label.startswith("src"):
            return None
        rows = _labelled(self.replay.read)[label].detach()[self.replay.src == node]
        return rows[0] if len(rows) else None

    def upstream(self) -> dict[str, Tensor]:
        """The gradient of the result: the real one after a backward pass, and until then ones."""
        if self.later and self.replay:
            return self.later(self.replay.eids)
        floats = {name: x for name, x in self.result.items() if x.is_floating_point()}
        return self.arrived or {name: torch.ones_like(x) for name, x in floats.items()}

    def backward(self, node: int) -> Traffic:
        """The gradients that come back along the edges out of `node`, named as in `inputs`.

        Those of a source's field add up to what `node` gets for it from this call's messages.
        """
        run = self._kept(node) if self.replay is None else self.replay
        found = {key: x for key, x in self._all_gradients(run).items() if key[0] in "ue"}
        return self._on_edges(run.src == node, _labelled(found))

    def direct(self, node: int) -> dict[str, Tensor]:
        """The gradients that `node` gets as a destination: `"dst h"` and `"own h"`."""
        run = self._kept(node)
        found = self._all_gradients(run).items()
        ends = {f"dst {name}": x[run.dst == node].sum(0) for (at, name), x in found if at == "v"}
        return ends | self._row(node, {f"own {name}": x for (at, name), x in found if at == "n"})

    def edge_gradients(self, start: int, eids: Tensor) -> dict[str, Tensor]:
        if self.replay is None:
            return {}
        rows = torch.searchsorted(self.replay.eids, start + eids)
        return {f: x[rows] for (at, f), x in self._all_gradients(self.replay).items() if at == "e"}

    def _all_gradients(self, run: Replay) -> dict[tuple[str, str], Tensor]:
        if self._gradients is None or self.later:
            self._gradients = run.gradients(self.upstream())
        return self._gradients

    def arriving(self, node: int) -> Traffic:
        """`upstream` at the far end of each edge out of `node`."""
        run = self._kept(node) if self.replay is None else self.replay
        mask = run.src == node
        rows = torch.searchsorted(run.nodes, run.dst[mask]) if self.functions[1] else mask
        values = {name: x[rows] for name, x in self.upstream().items()}
        return self._on_edges(mask, {})._replace(values=values)


def near(topology: Topology, receivers: Tensor, node: int, two_sided: bool) -> Tensor:
    """The rows of `receivers` to keep: all, or as many around `node` as `MAX_EDGES` allows.

    A node's gradients come from those that it sends to, so these are kept with it.
    """
    if topology.num_edges <= MAX_EDGES:
        return torch.arange(topology.num_dst, device=topology.device)
    shift = topology.num_src if two_sided else 0
    src, dst = topology.src.long(), receivers[topology.dst] + shift
    drawn = around(src, dst, node + shift, MAX_NEAR)
    degrees, kept = topology.degrees("v"), torch.zeros_like(receivers, dtype=torch.bool)
    for ids, limit in (
        (drawn[:1], topology.num_edges),
        (dst[src == drawn[0]], 50 * MAX_EDGES),
        (drawn, MAX_EDGES),
        (dst[torch.isin(src, drawn)], 2 * MAX_EDGES),
    ):
        rows = (torch.isin(receivers + shift, ids) & ~kept).nonzero()[:, 0]
        rows = rows[degrees[rows].argsort(stable=True)]  # hubs last: they would use it all
        kept[rows[degrees[rows].cumsum(0) <= limit]] = True
    return kept.nonzero()[:, 0]


def typical(nodes: Tensor, degrees: Tensor) -> int:
    """One of `nodes` whose mailbox is worth a look and quickly read: about four messages."""
    if len(nodes) == 0:
        return 0
    distance = (degrees - 4).abs().masked_fill(degrees == 0, int(degrees.max()) + 5)
    return int(nodes[distance.argmin()])


def _labelled(fields: dict[tuple[str, str], Tensor]) -> dict[str, Tensor]:
    words = {"u": "src", "v": "dst", "e": "edge"}
    return {
        f"{word} {name}": x
        for place, word in words.items()
        for (at, name), x in fields.items()
        if at == place
    }


def _arrive(reference: "weakref.ref[Step]", name: str, gradient: Tensor | None) -> None:
    step = reference()
    if step is not None and step.replay is not None and gradient is not None:
        step.arrived[name], step._gradients = gradient.detach()[step.replay.rows], None
