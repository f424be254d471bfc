"""Makes a `Combination` for each type of node out of a call over several relations."""

from collections.abc import Mapping, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from minidgl.core.messages import messages
from minidgl.core.udf import Fields, MessageFn, NodeBatch, NodeFn
from minidgl.function import Message, Reduce
from minidgl.graph import Graph
from minidgl.methods.across_relations import having
from minidgl.record import Call, name_of
from minidgl.structure.typed_state import DST, typed
from minidgl.teaching.combination import Combination, Etype, joined
from minidgl.teaching.naming import Choice
from minidgl.teaching.operator_steps import Job, Seen
from minidgl.teaching.replay import snapshot
from minidgl.teaching.step import Step, near, typical


class Across:
    """One such call on `g`. All the relations into a type show, and keep, the same nodes."""

    def __init__(self, g: Graph, node: Choice | None) -> None:
        self.g, self.whole, self.node = g, typed(g.state.copy()), node
        self.places: dict[str, tuple[Choice, Tensor]] = {}
        self.outputs: dict[Etype, dict[str, Tensor]] = {}
        self.before: dict[str, dict[str, Tensor]] = {}
        self.result: dict[str, dict[str, Tensor]] = {}
        """The fields that the call stored, by type."""

    def place(self, ntype: str) -> tuple[Choice, Tensor]:
        """The node of this type to show, and those to keep."""
        if ntype not in self.places:
            etypes = [etype for etype in self.whole.relations if etype[2] == ntype]
            topology = self.whole.merged(etypes)[0]
            nodes = torch.arange(topology.num_dst, device=topology.device)
            node = self.node.among(ntype, len(nodes)) if self.node else None
            if node is None:  # one of those that the most relations reach
                reach = sum(self.whole.relations[e].topology.degrees("v") > 0 for e in etypes)
                best = nodes[reach == torch.as_tensor(reach).max()] if len(nodes) else nodes
                node = typical(best, topology.degrees("v")[best])
            self.places[ntype] = Choice(node), near(topology, nodes, node, two_sided=True)
        return self.places[ntype]

    def step(self, seen: Seen) -> Step:
        """The step of a call on one of the relations."""
        g, on = seen.job.on.graph, seen.job.on
        if isinstance(g, Graph) and g.canonical_etypes[0] in self.whole.relations:
            node, kept = self.place(g.dsttypes[0])
            whole = on.topology.num_dst == self.g.num_dst_nodes(g.dsttypes[0])
            return Step(seen, node, kept if whole else None)
        return Step(seen, self.node)

    def _combination(self, title: str, steps: Sequence[Step], *calls: Call) -> Combination:
        ntype, call = steps[0].types[2], joined([*(step.call for step in steps), *calls])
        title += f" into {ntype}"
        return Combination(title, ntype, self.place(ntype)[0].id, {s.types: s for s in steps}, call)

    # multi_update_all

    def noting(self, update: Any) -> Any:
        """`update`, made to tell what it was given and what it returned."""
        if not callable(update) or isinstance(update, Message | Reduce):
            return update

        @wraps(update)
        def noted(nodes: NodeBatch) -> Fields:
            self.before[nodes.ntype] = snapshot(nodes.data)
            self.result[nodes.ntype] = result = update(nodes)
            return result

        return noted

    def multi_update_all(self, calls: list[Seen], how: Any) -> list[Combination]:
        found, steps = [], {self.step(seen): seen for seen in calls}
        for ntype in dict.fromkeys(step.types[2] for step in steps):
            mine = [step for step in steps if step.types[2] == ntype]
            one = self._combination(f"multi_update_all({_spelled(how)})", mine)
            one.how, data = _spelled(how), self.g.dstnodes[ntype].data
            one.results = {step.types: snapshot(steps[step].result) for step in mine}
            if how in ("max", "min"):  # crossed by its own kind, the 0 of no messages is no value
                jobs = {step.types: steps[step].job for step in mine}
                same = [
                    e
                    for e, j in jobs.items()
                    if isinstance(j.reduce, Reduce) and j.reduce.name == how
                ]
                one.optional = [e for e in same if jobs[e].update is None]
            fields = {name: None for result in one.results.values() for name in result}
            one.combined = snapshot({f: self.before.get(ntype, data)[f] for f in fields})
            one.updated = snapshot(self.result.get(ntype, {}))
            self.result[ntype] = {name: data[name] for name in fields | one.updated}
            found.append(one)
        return found

    # update_all

    def update_all(
        self, calls: list[Seen], message: MessageFn, reduce: NodeFn, update: NodeFn | None
    ) -> list[Combination]:
        """The engine saw one reduction for each type; and before it, each custom message."""
        found, sent = [], list[Seen]()
        for seen in calls:
            if seen.job.reduce is None:
                sent.append(seen)
                continue
            job, ntype = seen.job, seen.job.on.graph.dsttypes[0]
            etypes = [etype for etype in having(self.whole, message) if etype[2] == ntype]
            if isinstance(message, Message):  # it was fused, so its messages are made here
                sent = [self._sent(etype, message, seen) for etype in etypes]
                edges = job.on.edges.empty(job.on.edges.rows)
                edges[message.out_field] = torch.cat([x.result[message.out_field] for x in sent])
                job = job._replace(on=job.on._replace(edges=edges), message=lambda e: dict(e.data))
            parts = [self.step(x._replace(result=snapshot(x.result))) for x in sent]
            node, kept = self.place(ntype)
            if any(p.replay and len(p.replay.nodes) > len(kept) for p in parts):
                kept = torch.arange(job.on.topology.num_dst, device=kept.device)
            merged, start = Step(seen._replace(job=job), node, kept), 0
            for part in parts:
                part.arrived = merged.arrived
                part.later = partial(merged.edge_gradients, start)
                start += part.num_edges
            title = str(Job("update_all", job.on, message, reduce, update))
            one = self._combination(title, parts, seen.call)
            one.merged, self.result[ntype], sent = merged, dict(seen.result), []
            keys = self.whole.merged(etypes)[1]
            one.sources = [(key.removeprefix(DST), self.whole.nodes[key].rows) for key in keys]
            found.append(one)
        return found

    def _sent(self, etype: Etype, message: Message, seen: Seen) -> Seen:
        state, on = self.whole.relations[etype], self.g[etype]._whole()
        on = on._replace(src=state.src, dst=state.dst, edges=state.edges)  # as before the call
        with torch.no_grad():
            result = dict(messages(on, message))
        return seen._replace(
            job=Job("apply_edges", on, message), result=result, call=Call("", None)
        )

    # HeteroGraphConv

    def note_output(self, args: tuple, output: Tensor) -> None:
        """One relation's layer has returned. Of nested modules, the outermost comes last."""
        if args and isinstance(args[0], Graph):
            self.outputs[args[0].canonical_etypes[0]] = snapshot({"out": output})

    def layer(
        self, steps: list[Any], how: Any, output: Mapping[str, Tensor]
    ) -> tuple[list[Any], list[Combination]]:
        """The steps that stay on their own, and the combinations of each relation's last one."""
        found = []
        last = {s.types: s for s in steps if isinstance(s, Step) and s.functions[1]}
        for ntype, x in output.items():
            if mine := [last[e] for e in self.outputs if e[2] == ntype and e in last]:
                one = self._combination(f"HeteroGraphConv({_spelled(how)})", mine)
                one.results = {e: out for e, out in self.outputs.items() if e[2] == ntype}
                one.how = _spelled(how)
                if isinstance(x, Tensor) and x.shape[:1] == (self.g.num_dst_nodes(ntype),):
                    one.combined = snapshot({"out": x})
                found.append(one)
        taken = {step for one in found for step in one.parts}
        return [step for step in steps if step not in taken], found


def _spelled(how: Any) -> str:
    return repr(how) if isinstance(how, str) else f"{name_of(how)}()"
