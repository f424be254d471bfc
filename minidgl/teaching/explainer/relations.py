"""A call over several relations, which makes a `Combination` for each type of node."""

from collections.abc import Collection, Mapping
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.udf import Fields, MessageFn, NodeBatch, NodeFn
from minidgl.function import Message, Reduce
from minidgl.graph import Graph, typed_state
from minidgl.methods.across_relations import having
from minidgl.ops.definition import Definition
from minidgl.record import Call
from minidgl.teaching.explainer.replay import Observed, snapshot
from minidgl.teaching.explainer.step import Step, spelled, spelled_call
from minidgl.teaching.naming import Nodes
from minidgl.teaching.placement import RELATION, Looks, near, typical
from minidgl.teaching.sandbox import RngState
from minidgl.typing import CanonicalEType


class Combination:
    """A `multi_update_all`, an `update_all` over all relations or a `HeteroGraphConv`, as one
    type of node sees it."""

    def __init__(self, title: str, parts: list[Step], merged: Step | None = None) -> None:
        self.relations = {part.types: part for part in parts}
        """Each relation's own step, with its mailboxes."""
        # Of an `update_all`, `merged` is the reduction of all the messages together.
        self.parts, self.merged = parts, merged
        self._steps = [*parts, merged] if merged else parts
        self.ntype = parts[0].ntype
        """The type of the destinations."""
        self.node = parts[0].node
        """The node that is shown, unless another is asked for."""
        self.call = _joined([step.call for step in self._steps])
        """The routes of them all."""
        self.title, self.how, self.where, self.layer = f"{title} into {self.ntype}", "", "", ""
        self.optional: Collection[CanonicalEType] = ()  # these take no part if they bring nothing
        self.results: dict[CanonicalEType, Fields] = {}
        self.combined: dict[str, Tensor] = {}
        self.updated: dict[str, Tensor] = {}

    def has(self, node: int) -> bool:
        """Whether this step has kept the numbers of `node`."""
        return all(step.has(node) for step in self._steps)

    def why_not(self, node: int) -> str:
        return next(step.why_not(node) for step in self._steps if not step.has(node))

    def each(self, node: int) -> dict[CanonicalEType, dict[str, Tensor]]:
        """Each relation's result at `node`. An `update_all` has one mailbox, and so none."""
        idle = [e for e in self.optional if len(self.relations[e].mailbox(node).eids) == 0]
        return {e: self._row(node, {} if e in idle else x) for e, x in self.results.items()}

    def stored(self, node: int) -> dict[str, Tensor]:
        """The node's new fields; of a layer, its output as `"out"`."""
        fields = self.combined | self.updated
        return self.merged.stored(node) if self.merged else self._row(node, fields)

    def _row(self, node: int, fields: Fields) -> dict[str, Tensor]:
        if not self.has(node):
            raise DGLError(self.why_not(node))
        return {name: x[node] for name, x in fields.items()}


def _joined(calls: list[Call]) -> Call:
    """One record for several calls."""
    whole = Call("", None)
    for call in calls:
        whole.kernels += [kernel for kernel in call.kernels if kernel not in whole.kernels]
        whole.stops += [stop for stop in call.stops if stop not in whole.stops]
        whole.edge_shapes += call.edge_shapes
        whole.schedules += call.schedules[: not whole.schedules]  # relations mostly share one
        whole.tiles += call.tiles
        whole.buckets += call.buckets
        whole.edge_bytes += call.edge_bytes
    return whole


class Across:
    """One such call on `g`, whose steps are the watcher's from `start` on.

    All the relations into a type show, and keep, the same nodes.
    """

    def __init__(self, g: Graph, nodes: Nodes, start: int, layer: Any = None) -> None:
        self.g, self.nodes, self.start, self.layer = g, nodes, start, layer
        self.before = g.local_var()
        self.shown: dict[str, tuple[int, Tensor]] = {}  # what `_choose` found, by type
        self.results: dict[CanonicalEType, Fields] = {}  # each relation's
        self.given: dict[str, Fields] = {}  # what an update function was given, by type
        self.result: dict[str, Fields] = {}  # what the call stored, by type

    def _choose(self, ntype: str) -> tuple[int, Tensor]:
        """The node of this type to show, by default one that the most relations reach; and those
        to keep."""
        whole = typed_state(self.before)
        etypes = [etype for etype in whole.relations if etype[2] == ntype]
        topology = whole.merged(etypes)[0]
        ids = torch.arange(topology.num_dst, device=topology.device)
        reach = torch.stack([whole.relations[e].topology.degrees("v") > 0 for e in etypes]).sum(0)
        best = ids[reach == reach.max()] if len(ids) else ids
        node = self.nodes.among(ntype, typical(best, topology.degrees("v")[best]))
        return node, near(topology, ids, node, two_sided=True)

    def step(self, observed: Observed) -> Step:
        """The step of a call on one of the relations, or on all those into one type."""
        on = observed.definition.on
        ntype = getattr(on.graph, "dsttypes", [None])[0]
        if ntype not in self.g.dsttypes or on.topology.num_dst != self.g.num_dst_nodes(ntype):
            return Step(observed, self.nodes)
        node, kept = self.shown.get(ntype) or self._choose(ntype)
        step = Step(observed, self.nodes, kept)
        step.ntype, step.node = ntype, node
        # After dropout a step keeps every node, and then the later ones must too.
        self.shown[ntype] = node, step.replay.nodes if step.has(node) else kept
        if step.types in self.g.canonical_etypes:  # its layer may have worked on a copy
            step.looks, step.relation = Looks(self.g), RELATION.format(*step.types)
        if step.reducer and observed.result is not None:
            self.result[ntype] = observed.result
            self.results[step.types] = snapshot(observed.result)
        return step

    def _combine(self, name: str, how: object, steps: list[Any]) -> list[Combination]:
        """For each type, the combination of each relation's last reduction."""
        last = {s.types: s for s in steps if isinstance(s, Step) and s.reducer}
        found = []
        for ntype in self.shown:
            if mine := [last[e] for e in self.results if e[2] == ntype and e in last]:
                found.append(one := Combination(f"{name}({spelled(how)})", mine))
                one.how = spelled(how)
                one.results = {e: x for e, x in self.results.items() if e[2] == ntype}
        return found

    def convolution(self, steps: list[Any], output: Mapping[str, Any]) -> list[Any]:
        """The steps of a `HeteroGraphConv`: those that stay on their own, and the combinations."""
        found = self._combine("HeteroGraphConv", self.layer.aggregate, steps)
        for one in found:
            x = output.get(one.ntype)
            if isinstance(x, Tensor) and x.shape[:1] == (self.g.num_dst_nodes(one.ntype),):
                one.combined = snapshot({"out": x})
        return [step for step in steps if not any(step in one.parts for one in found)] + found

    def recording(self, update: Any) -> Any:
        """The update function of a `multi_update_all`, made to tell what it gets and returns."""

        @wraps(update)
        def recorded(nodes: NodeBatch) -> Fields:
            self.given[nodes.ntype] = snapshot(nodes.data)
            self.result[nodes.ntype] = result = update(nodes)
            return result

        return recorded if callable(update) and not isinstance(update, Message | Reduce) else update

    def multi_update_all(self, steps: list[Step], _: object, how: object, *__: object) -> list:
        for one in (found := self._combine("multi_update_all", how, steps)):
            ntype, data = one.ntype, self.g.dstnodes[one.ntype].data
            if how in ("max", "min"):  # crossed by its own kind, the 0 of no messages is no value
                alike = [s for s in one.parts if s.builtin and s.builtin.name == how]
                one.optional = [step.types for step in alike if not step.update]
            fields = [name for result in one.results.values() for name in result]
            one.combined = snapshot({f: self.given.get(ntype, data)[f] for f in fields})
            one.updated = snapshot(self.result[ntype] if ntype in self.given else {})
            self.result[ntype] = {name: data[name] for name in one.combined | one.updated}
        return found

    def update_all(
        self, steps: list[Step], message: MessageFn, reduce: NodeFn, update: NodeFn | None
    ) -> list[Combination]:
        """The engine made one reduction for each type; and before it, each custom message."""
        if isinstance(message, Message):  # it was fused, so only a replay makes its messages
            for etype in having(typed_state(self.before), message):
                definition = Definition("apply_edges", self.before[etype]._whole(), message)
                steps.append(self.step(Observed(definition, None, Call("", None), RngState(), [])))
        found, title = [], spelled_call("update_all", message, reduce, update)
        for merged in [step for step in steps if step.reducer]:
            mine, start = [s for s in steps if not s.reducer and s.ntype == merged.ntype], 0
            for part in mine:
                part.arrived, part.later = merged.arrived, partial(merged.message_gradients, start)
                start += part.num_edges
            found.append(Combination(title, mine, merged))
        return found
