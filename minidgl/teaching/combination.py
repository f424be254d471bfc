"""`Combination`: what one type of node gets from several relations, and how that is combined."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from torch import Tensor

from minidgl.base import DGLError
from minidgl.record import Call
from minidgl.teaching.panels import Limit, Namer, Panel, Stages, heading
from minidgl.teaching.step import Step
from minidgl.teaching.text import numbers, plural

Etype = tuple[str, str, str]


@dataclass(eq=False, repr=False)
class Combination:
    """A `multi_update_all`, an `update_all` over all relations or a `HeteroGraphConv`, as one
    type of node sees it."""

    title: str
    ntype: str
    """The type of the destinations."""
    node: int
    """The node that is shown, unless another is asked for."""
    relations: dict[Etype, Step]
    """Each relation's own step, with its mailboxes."""
    call: Call
    """The routes of them all."""
    how: str = ""
    optional: Collection[Etype] = ()  # those that take no part where they bring no message
    results: dict[Etype, dict[str, Tensor]] = field(default_factory=dict)
    combined: dict[str, Tensor] = field(default_factory=dict)
    updated: dict[str, Tensor] = field(default_factory=dict)
    merged: Step | None = None  # of an `update_all`: the reduction of all the messages together
    sources: Sequence[tuple[str, int]] = ()  # its sources: types and their sizes, end to end
    where: str = ""
    layer: str = ""

    @property
    def parts(self) -> list[Step]:
        return [*self.relations.values()]

    def _missing(self, node: int) -> Step | None:
        steps = self.parts + ([self.merged] if self.merged else [])
        return next((step for step in steps if not step.has(node)), None)

    def has(self, node: int) -> bool:
        """Whether this step has kept the numbers of `node`."""
        return self._missing(node) is None

    def why_not(self, node: int) -> str:
        missing = self._missing(node)
        return missing.why_not(node) if missing else ""

    def each(self, node: int) -> dict[Etype, dict[str, Tensor]]:
        """Each relation's result at `node`. An `update_all` has one mailbox, and so none."""
        self._check(node)
        idle = [e for e in self.optional if len(self.relations[e].mailbox(node).eids) == 0]
        return {e: {} if e in idle else _row(x, node) for e, x in self.results.items()}

    def stored(self, node: int) -> dict[str, Tensor]:
        """The node's new fields; of a layer, its output as `"out"`."""
        self._check(node)
        return self.merged.stored(node) if self.merged else _row(self.combined | self.updated, node)

    def _check(self, node: int) -> None:
        if not self.has(node):
            raise DGLError(self.why_not(node))

    def _forward(self, node: int, namer: Callable[[Step], Namer], limit: Limit) -> list[Panel]:
        """The panels of the relations that bring `node` a message, and then of their meeting."""
        counts = {etype: len(step.mailbox(node).eids) for etype, step in self.relations.items()}
        found = []
        for i, step in enumerate(self.parts):
            if counts[step.types] or (i == 0 and not any(counts.values())):
                panels = Stages(step, node, namer(step), limit).forward()
                for panel in panels[: 3 if step.functions[2] else 2]:
                    panel.part = i
                    found.append(panel)
        if self.merged:
            return found + self._together(self.merged, node, namer, limit)
        return [*found, self._combine(node, counts, limit)]

    def _together(
        self, merged: Step, node: int, namer: Callable[[Step], Namer], limit: Limit
    ) -> list[Panel]:
        def locate(row: int, sizes: Sequence[int]) -> tuple[int, int]:
            index = sum(end <= row for end in accumulate(sizes))
            return index, row - sum(sizes[:index])

        def name(row: int, side: str) -> str:
            if side == "dst":
                return namer(self.parts[0])(row, side)
            index, row = locate(row, [size for _, size in self.sources])
            step = next(step for step in self.parts if step.types[0] == self.sources[index][0])
            return namer(step)(row, side)

        def edge(row: int) -> str:
            index, row = locate(row, [step.num_edges for step in self.parts])
            return f"{self.parts[index].types[1]} #{row}"

        stages = Stages(merged, node, name, limit, edge)
        reduce = stages.reduce()
        reduce.caption = reduce.caption.replace("in order of edge id", "relation by relation")
        reduce.caption = f"All relations share one mailbox. {reduce.caption}"
        return [reduce, stages.update()]

    def _combine(self, node: int, counts: dict[Etype, int], limit: Limit) -> Panel:
        each, names = self.each(node), [etype[1] for etype in self.results]
        fields = {name: x.shape[1:] for found in self.results.values() for name, x in found.items()}
        caption = f"{self.how} makes one row of the results of {plural(len(each), 'relation')}."
        if any(each.get(etype) and not count for etype, count in counts.items()):
            caption += " A relation that brings no message has a result too."
        if self.updated:
            caption += " The update function then runs on that."
        # Between a relation's reducer and its row here, its layer or update function may do more.
        steps = {etype: step for etype, step in self.relations.items() if each.get(etype)}
        reduced = {e: ", ".join(map(numbers, x.reduced(node).values())) for e, x in steps.items()}
        if all(text == ", ".join(map(numbers, each[e].values())) for e, text in reduced.items()):
            reduced = {}
        else:
            caption += " Each relation's own layer or update function, with its weights and any "
            caption += "division by the degree, has turned the reduced value into the result."
        rows = [
            [
                etype[1] if names.count(etype[1]) == 1 else f"{etype[1]} ({etype[0]})",
                str(counts.get(etype, "")),
                *[reduced.get(etype, "")] * bool(reduced),
                *(numbers(found[name]) if name in found else "" for name in fields),
            ]
            for etype, found in each.items()
        ]
        if len(rows) > limit.rows:
            rows.sort(key=lambda row: row[1] == "0")
            rows[limit.rows :] = [[f"and {len(rows) - limit.rows:,} more"]]
        combined, updated = _row(self.combined, node), _row(self.updated, node)
        head = ["relation", "messages", *["reduced"] * bool(reduced)]
        total = [["combined", *[""] * len(head[1:])]]
        total[0] += [numbers(combined[f]) if f in combined else "" for f in fields]
        total += [[f"new {name}: {numbers(x)}"] for name, x in updated.items()]
        head += [heading(name, shape) for name, shape in fields.items()]
        return Panel("Combine", caption, head, rows, total)


def _row(fields: dict[str, Tensor], node: int) -> dict[str, Tensor]:
    return {name: x[node] for name, x in fields.items()}


def joined(calls: Sequence[Call]) -> Call:
    """One record for several calls."""
    whole = Call("", None)
    for call in calls:
        whole.kernels += [kernel for kernel in call.kernels if kernel not in whole.kernels]
        whole.stops += [stop for stop in call.stops if stop not in whole.stops]
        whole.edge_shapes += call.edge_shapes
        whole.tiles += call.tiles
        whole.buckets += call.buckets
        whole.edge_bytes += call.edge_bytes
    return whole
