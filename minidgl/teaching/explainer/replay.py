"""Fused kernels store no message, so a call is run again, on the generic route, to see them.

The second run starts from the random state of the first, leaves no trace in modules or
generators, and counts only if it arrives at the first one's result.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from minidgl.core import buckets, engine, hooks, messages
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch, Fields, MessageFn, NodeBatch, NodeFn, Selection
from minidgl.function import Reduce
from minidgl.ops.definition import Definition
from minidgl.record import Call
from minidgl.teaching.explainer.reducer_steps import Line, ReducerTracer
from minidgl.teaching.sandbox import RngState, sandbox


class Observed(NamedTuple):
    """A call that has been made."""

    definition: Definition
    result: Fields | None  # None if there is none to compare a replay with
    call: Call
    rng: RngState  # as it was before the call
    modules: list[nn.Module]  # those that were running, innermost first


def snapshot(fields: Fields) -> dict[str, Tensor]:
    """Copies that later in-place changes cannot reach."""
    return {name: x.detach().clone() for name, x in fields.items()}


class Replay:
    """A call, for the sorted destinations `nodes` and all their in-edges, with every value kept."""

    def __init__(self, definition: Definition, nodes: Tensor) -> None:
        on, edges = _into(definition.on, nodes)
        self.src, self.dst, self.eids = (ids.long() for ids in on.edge_ids())
        self.nodes = on.node_ids().long()
        self.rows = edges if definition.reduce is None else nodes
        """Which rows of the call's result this run makes."""
        self.read: dict[str, Tensor] = {}
        """The inputs: "src h", "dst h" and "edge w" have a row per edge, and "own h" per node."""
        self.requires_grad: dict[str, bool] = {}
        """Whether each of them needed a gradient in the call itself."""
        self.written: dict[str, Tensor] = {}
        """What the message function wrote to `edges.data`."""
        self.reducer_steps: dict[Tensor, tuple[list[Line], dict[str, str | None]]] = {}
        """For the nodes of each bucket of a custom reducer, `ReducerTracer.lines`."""
        message, reduce, update = definition.message, definition.reduce, definition.update
        self.sent = messages.messages(on, partial(self._message, message))
        self.messages = snapshot(self.sent)
        self.out: Fields = self.sent
        on = on._replace(dst=self._recording("own", on.dst))
        if reduce is not None:
            reduce = reduce if isinstance(reduce, Reduce) else partial(self._reduce, reduce)
            self.out = buckets.reduce_messages(on, self.sent, reduce, hooks.Call())
        self.reduced = snapshot(self.out)
        if update is not None:
            on.dst.write(self.out)
            self.out = engine.apply_nodes(on.dst, update, on.node_ids, on.graph)

    def _message(self, message: MessageFn, edges: EdgeBatch) -> Fields:
        edges.src, edges.dst = self._recording("src", edges.src), self._recording("dst", edges.dst)
        edges.data = data = self._recording("edge", edges.data)
        sent = message(edges)
        for field, x in data.columns.items():  # those that nothing has touched are no tensors yet
            if isinstance(x, Tensor) and not _close(self.read.get(f"edge {field}"), x):
                self.written[field] = x.detach().clone()
        return sent

    def _reduce(self, reduce: NodeFn, batch: NodeBatch) -> Fields:
        with ReducerTracer(batch) as tracer:
            result = reduce(batch)
        self.reducer_steps[batch.nodes()] = tracer.lines(result)
        return result

    def _recording(self, place: str, source: Frame) -> Frame:
        """A frame that keeps each field that is read, as a leaf of the autograd graph."""

        def read(field: str, label: str) -> Tensor:
            if label not in self.read:
                x = source[field]
                self.requires_grad[label] = x.requires_grad
                tracked = torch.is_grad_enabled() and x.is_floating_point()
                self.read[label] = x.detach().clone().requires_grad_(tracked)
            return self.read[label].clone()

        frame = source.copy()
        frame.columns = {field: partial(read, field, f"{place} {field}") for field in source}
        return frame

    def gives(self, result: Fields) -> bool:
        """Whether this run agrees with the call's `result`, but for rounding."""
        pairs = ((self.out[name], x[self.rows]) for name, x in result.items())
        return self.out.keys() == result.keys() and all(_close(a, b) for a, b in pairs)

    def gradients(self, upstream: Fields) -> dict[str, Tensor]:
        """The gradient of each input in `read`, and of each message, as "message m"."""
        inputs = self.read | {f"message {name}": x for name, x in self.sent.items()}
        inputs = {label: x for label, x in inputs.items() if x.requires_grad}
        names = [name for name in upstream if name in self.out and self.out[name].requires_grad]
        if not inputs or not names:
            return {}
        outputs, given = [self.out[name] for name in names], [upstream[name] for name in names]
        found = torch.autograd.grad(outputs, [*inputs.values()], given, True, allow_unused=True)
        return {label: x for label, x in zip(inputs, found) if x is not None}


def replay(observed: Observed, near: Tensor) -> Replay | None:
    """A run that gives the observed result: for the destinations `near`, or failing that for all.

    Dropout and BatchNorm depend on the whole batch, so only the latter repeats them.
    """
    everyone = torch.arange(observed.definition.on.topology.num_dst, device=near.device)
    # Saved copies let the backward pass be worked out even after an optimiser's step.
    copies = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x)
    for nodes in [near] if len(near) == len(everyone) else [near, everyone]:
        # Code that calls .numpy() runs only without gradients.
        for grad_mode in torch.enable_grad(), torch.no_grad():
            with suppress(Exception), sandbox(*observed.modules), grad_mode, copies:
                observed.rng.restore()
                found = Replay(observed.definition, nodes)
                if observed.result is None or found.gives(observed.result):
                    return found
                break
    return None


def _into(on: Selection, nodes: Tensor) -> tuple[Selection, Tensor]:
    """The part of `on` that leads into `nodes`, and the rows of its edges."""
    whole = on.topology
    rows = torch.isin(whole.dst, nodes).nonzero()[:, 0]
    dst = torch.searchsorted(nodes, whole.dst[rows])
    topology = Topology(whole.src[rows], dst, whole.num_src, len(nodes))
    eids = rows if on.eids is None else on.eids[rows]
    ids = on.dst_ids if len(nodes) == whole.num_dst else on.node_ids(nodes)
    frames = on.src, on.dst.select(nodes), on.edges.select(rows)
    return Selection(topology, *frames, on.idtype, eids, ids, on.graph), rows


@torch.no_grad()
def _close(a: Tensor | None, b: Tensor) -> bool:
    if a is None or a.shape != b.shape:
        return False
    if not b.is_floating_point() or b.numel() == 0:
        return bool((a == b).all())
    tolerance = torch.finfo(b.dtype).eps ** 0.5
    scale = float(b.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(a.to(b.dtype), b, tolerance, tolerance * scale, equal_nan=True)
