"""`Step`: one call of message passing, as it happened."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.record import Call
from minidgl.teaching.jobs import Job, spelling
from minidgl.teaching.layout import around
from minidgl.teaching.replay import Dice, Replay, replay, snapshot
from minidgl.udf import Fields

MAX_EDGES = 20_000
"""On a graph with more edges than this, only the chosen node's neighbourhood is kept."""


class Traffic(NamedTuple):
    """What travels on some edges. Each tensor has a row per edge."""

    eids: Tensor
    src: Tensor
    dst: Tensor
    values: dict[str, Tensor]


class Step:
    """One `update_all` (or `pull`, `push`, `send_and_recv`), `apply_edges` or public op."""

    def __init__(
        self,
        job: Job,
        result: Fields,
        call: Call,
        node: int | None,
        dice: Dice,
        modules: Sequence[nn.Module],
    ) -> None:
        on, topology = job.on, job.on.topology
        self.call = call
        """The route that the call took."""
        self.title, self.where, self.layer = str(job), "", ""
        self.functions = [f if f is None else spelling(f) for f in job[2:]]
        self.num_edges, self.num_src = topology.num_edges, topology.num_src
        self.two_sided = on.src.name != on.dst.name
        """Whether sources and destinations are numbered apart, as in a block."""
        self.receivers = on.node_ids().long()
        self.out_degrees = topology.degrees("u")
        self.node = self._typical(topology.degrees("v")) if node is None else node
        """The node that is shown, unless another is asked for."""
        self.output: Tensor | None = None
        """What the layer around this call returned, if this was its last call."""
        result_now = snapshot(result)
        self.replay = replay(job, result_now, self._near(job), dice, modules)
        rows = slice(0) if self.replay is None else self.replay.rows
        self.result = {name: x[rows] for name, x in result_now.items()}
        self.arrived: dict[str, Tensor] = {}
        """The gradients of the result, once a backward pass has brought them."""
        self._gradients: dict[tuple[str, str], Tensor] | None = None
        for name, x in result.items():
            if x.grad_fn is not None and self.replay is not None:
                x.register_hook(partial(_arrive, weakref.ref(self), name))

    def _typical(self, degrees: Tensor) -> int:
        """A node whose mailbox is worth a look and quickly read: about four messages."""
        if len(degrees) == 0:
            return 0
        distance = (degrees - 4).abs().masked_fill(degrees == 0, self.num_edges + 5)
        return int(self.receivers[distance.argmin()])

    def _near(self, job: Job) -> Tensor:
        """The destinations to keep: all, or those nearest the chosen one, up to `MAX_EDGES`."""
        topology = job.on.topology
        if topology.num_edges <= MAX_EDGES:
            return torch.arange(topology.num_dst, device=topology.device)
        ids = around(topology.src.long(), self.receivers[topology.dst], self.node, 200)
        rows = torch.searchsorted(self.receivers, ids[torch.isin(ids, self.receivers)])
        rows, others = rows[:1], rows[1:]
        others = others[topology.degrees("v")[others] <= MAX_EDGES // 10]  # hubs would use it all
        others = others[topology.degrees("v")[others].cumsum(0) <= MAX_EDGES]
        return torch.cat([rows, others]).sort().values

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

    def upstream(self) -> dict[str, Tensor]:
        """The gradient of the result: the real one after a backward pass, and until then ones."""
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

    def _all_gradients(self, run: Replay) -> dict[tuple[str, str], Tensor]:
        if self._gradients is None:
            self._gradients = run.gradients(self.upstream())
        return self._gradients

    def arriving(self, node: int) -> Traffic:
        """`upstream` at the far end of each edge out of `node`."""
        run = self._kept(node) if self.replay is None else self.replay
        mask = run.src == node
        rows = torch.searchsorted(run.nodes, run.dst[mask]) if self.functions[1] else mask
        values = {name: x[rows] for name, x in self.upstream().items()}
        return self._on_edges(mask, {})._replace(values=values)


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
