"""`Combination`: a call over several relations, as one type of node sees it."""

from collections.abc import Collection
from dataclasses import replace

from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.udf import Fields
from minidgl.record import Call
from minidgl.teaching.explainer.panels import Stages, Style, heading
from minidgl.teaching.explainer.step import Step
from minidgl.teaching.text import Panel, numbers, plural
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


def origin(step: Step | Combination) -> str:
    """Where a step was called from."""
    return ", ".join(filter(None, [step.layer and f"in {step.layer}", step.where]))


def forward(step: Step | Combination, node: int, style: Style) -> list[Panel]:
    """The panels of the relations that bring `node` a message, and then of their meeting."""
    parts = [Stages(part, node, style) for part in step.parts]
    if isinstance(step, Step):
        return [replace(panel, part=0) for panel in parts[0].forward()]
    found, busy = [], [i for i, part in enumerate(step.parts) if len(part.mailbox(node).eids)]
    for i in busy or [0]:  # Update is left out unless the relation has a function for it
        found += [replace(p, part=i) for p in parts[i].forward()[: 2 + bool(step.parts[i].update)]]
    if step.merged is None:
        return [*found, _combine(step, node, style)]
    width = max(len(etype[1]) for etype in step.relations)
    labels = [
        f"{stages.step.types[1]:<{width}} {label}"
        for stages in parts
        for label in stages.labels(stages.step.mailbox(node))
    ]
    together = Stages(step.merged, node, style, labels[: style.rows])
    return [*found, together.reduce(), together.update()]


def _combine(step: Combination, node: int, style: Style) -> Panel:
    each, names = step.each(node), [etype[1] for etype in step.results]
    counts = {etype: len(part.mailbox(node).eids) for etype, part in step.relations.items()}
    fields = {name: x.shape[1:] for found in step.results.values() for name, x in found.items()}
    caption = f"{step.how} makes one row of the results of {plural(len(each), 'relation')}."
    if any(each[etype] and not count for etype, count in counts.items()):
        caption += " A relation that brings no message has a result too."
    if step.updated:
        caption += " The update function then runs on that."
    # Between a relation's reducer and its row here, its layer or update function may do more.
    reduced = {e: _cell(part.reduced(node)) for e, part in step.relations.items() if each[e]}
    if more := any(text != _cell(each[etype]) for etype, text in reduced.items()):
        caption += " Each relation's own layer or update function, with its weights and any "
        caption += "division by the degree, has turned the reduced value into the result."

    def row(label: str, count: object, before: str, found: Fields) -> list[str]:
        cells = [numbers(found[name]) if name in found else "" for name in fields]
        return [label, str(count), *[before] * more, *cells]

    rows = []
    for etype, found in each.items():
        label = etype[1] if names.count(etype[1]) == 1 else f"{etype[1]} ({etype[0]})"
        rows.append(row(label, counts.get(etype, ""), reduced.get(etype, ""), found))
    if len(rows) > style.rows:
        rows.sort(key=lambda row: row[1] == "0")
        rows[style.rows :] = [[f"and {len(rows) - style.rows:,} more"]]
    head = ["relation", "messages", *["reduced"] * more, *map(heading, fields, fields.values())]
    total = [row("combined", "", "", step._row(node, step.combined))]
    total += [[f"new {name}: {numbers(x[node])}"] for name, x in step.updated.items()]
    return Panel("Combine", caption, head, rows, total)


def _cell(fields: Fields) -> str:
    return ", ".join(map(numbers, fields.values()))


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
