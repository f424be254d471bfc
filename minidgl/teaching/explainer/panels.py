"""A step's numbers for one node, as captioned tables of text. Terminal and page show the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from minidgl.core.udf import Fields
from minidgl.record import Call
from minidgl.teaching.explainer.relations import Combination
from minidgl.teaching.explainer.step import Step, Traffic
from minidgl.teaching.naming import Nodes
from minidgl.teaching.text import MAX_ROWS, MAX_WIDTH, Panel, numbers, plain, plural, short


class Style(NamedTuple):
    """How tables are written."""

    nodes: Nodes
    rows: int = MAX_ROWS  # the most edges that a table lists
    numbers: int = 1  # the fewest numbers of a row that it shows

    def name(self, step: Step, node: int, side: str) -> str:
        """What to call a node on the side "src" or "dst" of `step`."""
        return self.nodes.name(node, step.types[2 * (side == "dst")], side, bool(step.relation))


Totals = Mapping[str, Mapping[str | None, Tensor]]
"""The lines under a table, by label: values by the heading of their column, or None for none."""


def heading(label: str, shape: Sequence[int], count: int = 4) -> str:
    """`label`, with the shape of a row if `count` numbers do not show it all."""
    whole = len(shape) == 0 or (len(shape) == 1 and shape[0] <= count)
    return label if whole else f"{label} ({'×'.join(map(str, shape))})"


def _prefixed(prefix: str, fields: Fields) -> dict[str, Tensor]:
    return {f"{prefix} {name}": x for name, x in fields.items()}


def _listed(fields: Fields) -> list[list[str]]:
    """A row for each field."""
    return [[heading(label, x.shape), numbers(x)] for label, x in fields.items()]


@dataclass
class Stages:
    """The panels of `step` at `node`."""

    step: Step
    node: int
    style: Style
    merged: list[str] | None = None  # if several relations share the mailbox, its rows' labels

    def forward(self) -> list[Panel]:
        """Message, and for a call that reduces, Reduce and Update. The node must have been kept."""
        return [self.message(), *([self.reduce(), self.update()] if self.step.reducer else [])]

    def message(self) -> Panel:
        step, mail = self.step, self.step.mailbox(self.node)
        who, count = self.style.name(step, self.node, "dst"), plural(len(mail.eids), "edge")
        caption = f"Node {who} has {count}{self._of()} coming in. "
        caption += f"{step.message} makes a value on each."
        if len(mail.eids) == 0:
            caption = f"No edge{self._of()} leads into node {who}."
        elif not (step.reducer or step.later):
            caption += " The results stay on the edges."
        made = _prefixed("message" if step.reducer or step.later else "new", mail.values)
        columns = step.inputs(self.node).values | _prefixed("new edge", step.written(self.node))
        return self._table(Panel("Message", caption), mail, columns | made, [*made][-1:], {})

    def reduce(self) -> Panel:
        step, mail = self.step, self.step.mailbox(self.node)
        order = "of all relations, one after another" if self.merged else "in order of edge id"
        caption = f"The mailbox holds {plural(len(mail.eids), 'message')}, {order}. "
        caption += f"{step.reducer} makes one row."
        if len(mail.eids) == 0:
            caption = "The mailbox is empty, so the reducer does not see this node."
        lines, sources = step.working(self.node)
        if len(lines) > 1:
            caption += f" Its steps: {'; '.join(line.label for line in lines)}."
        columns = _prefixed("mailbox", mail.values)
        place = {name: f"mailbox {name}" for name in mail.values}
        columns |= {line.label: line.value for line in lines if line.per_edge}
        place |= {line.label: line.label for line in lines if line.per_edge}
        below = [(x.label, x.value, x.source) for x in lines if not x.per_edge and not x.field]
        below += [(f"reduced {f}", x, sources.get(f)) for f, x in step.reduced(self.node).items()]
        totals = {label: {place.get(source or ""): x} for label, x, source in below}
        drawn = [line.label for line in lines if line.per_edge]
        drawn += [place[source] for source in sources.values() if source in place]
        return self._table(Panel("Reduce", caption), mail, columns, drawn, totals)

    def update(self) -> Panel:
        step, node = self.step, self.node
        caption = "There is no update function, so the reduced value is the result."
        before = _prefixed("own", step.own(node))
        if step.update:
            caption = f"{step.update} turns the reduced value into the result."
            before |= _prefixed("reduced", step.reduced(node))
        after = _prefixed("new", step.stored(node))
        if step.output is not None:
            caption += " The rest of the layer then makes its output."
            before, after = before | after, {"layer output": step.output[node]}
        return Panel("Update", caption, rows=_listed(before), total=_listed(after))

    def backward(self) -> Panel:
        """This needs only that the node is a source."""
        step, node, name = self.step, self.node, self.style.name(self.step, self.node, "src")
        back, degree = step.backward(node), int(step.out_degrees[node : node + 1].sum())
        who = f"{'source' if step.two_sided else 'node'} {name}"
        direct = step.direct(node) if step.has(node) and not step.two_sided else {}
        shares = " and ".join(f"{numbers(x)} as {label}" for label, x in direct.items())
        if degree == 0 or not back.values:
            caption = "No gradient comes back: no field that was read has one."
            if direct:
                caption = f"No gradient comes back along an edge, but {who} gets {shares}."
            elif degree == 0:
                caption = f"No edge{self._of()} leaves {who}, so no gradient comes back to it"
                caption += " that way." if step.relation else "."
                if others := ", ".join(repr(name) for name, ids in step.others if node in ids):
                    caption += f" It does send along {others}, outside this step."
            return Panel("Backward", caption)
        caption = f"Gradients return to {who} along its edges, reversed. "
        assumed = "No backward pass has come by, so each result's gradient is taken as 1."
        caption += "These are from your backward pass." if step.arrived else assumed
        columns = _prefixed("∂ message" if step.later else "∂ new", step.arriving(node))
        columns |= _prefixed("∂", back.values)
        sums: dict = {key: x.sum(0) for key, x in columns.items() if key.startswith("∂ src")}
        totals = {f"sum at {short(name)}": sums} if sums and len(back.eids) == degree else {}
        if direct:
            caption += f" Besides these, it gets {shares}."
        if len(back.eids) < degree:
            kept = f"{len(back.eids):,} of its {degree:,} edges were kept"
            caption += f" The graph is large, so {kept}."
            caption += f" Call explain again with node={node}." * (node != step.node)
        drawn = [f"∂ {label}" for label in step.features()]
        return self._table(Panel("Backward", caption), back, columns, drawn, totals)

    def _of(self) -> str:
        return f" of {self.step.types[1]!r}" if self.step.relation else ""

    def labels(self, edges: Traffic, backwards: bool = False) -> list[str]:
        """For each edge that a table lists, its id and its ends."""
        eids, src, dst = (ids[: self.style.rows].tolist() for ids in edges[:3])
        width, name = len(str(max(eids, default=0))), partial(self.style.name, self.step)
        ends = [(short(name(u, "src")), short(name(v, "dst"))) for u, v in zip(src, dst)]
        ends = [(v, u) for u, v in ends] if backwards else ends
        return [f"#{eid:<{width}}  {u} → {v}" for eid, (u, v) in zip(eids, ends)]

    def _table(
        self, panel: Panel, edges: Traffic, columns: Fields, drawn: list[str], totals: Totals
    ) -> Panel:
        """`panel` with a row per edge, as wide as fits a line. The first of `drawn` is drawn."""
        if len(edges.eids) == 0:
            found = {label: x for label, cells in totals.items() for x in cells.values()}
            return replace(panel, total=_listed(found))
        labels = self.merged or self.labels(edges, backwards=panel.title == "Backward")

        def row(i: int, count: int) -> list[str]:
            return [labels[i], *(numbers(x[i], count) for x in columns.values())]

        def below(label: str, cells: Mapping[str | None, Tensor], count: int) -> list[str]:
            if None in cells and len(columns) != 1:
                return [f"{label}: {numbers(cells[None])}"]
            values = [cells.get(key, cells.get(None)) for key in columns]
            return [label, *("" if x is None else numbers(x, count) for x in values)]

        def rest(start: int, count: int) -> list[str]:
            """What the rows from `start` add to each column that has a total."""
            if len(edges.eids) <= start:
                return []
            summed = [key for key, x in columns.items() if _adds_up(x, key, totals)]
            label = f"and {len(edges.eids) - start:,} more" + ", summed" * bool(summed)
            return below(label, {key: columns[key][start:].sum(0) for key in summed}, count)

        for count in range(4, self.style.numbers - 1, -1):
            head = ["edge", *(heading(key, x.shape[1:], count) for key, x in columns.items())]
            total = [below(*line, count) for line in totals.items()]
            sample = [head, *(row(i, count) for i in range(min(len(labels), MAX_ROWS))), *total]
            sample = [[*map(plain, line)] for line in sample if len(line) > 1]
            if sum(max(map(len, column)) + 3 for column in zip(*sample)) <= MAX_WIDTH:
                break
        rows, eids = [row(i, count) for i in range(len(labels))], edges.eids[: len(labels)].tolist()
        column = next((1 + [*columns].index(key) for key in drawn if key in columns), len(columns))
        more, beyond = rest(MAX_ROWS, count), rest(self.style.rows, count)
        return Panel(panel.title, panel.caption, head, rows, total, eids, column, more, beyond)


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


def backward(parts: Sequence[Step], kind: tuple[str, str], node: int, style: Style) -> list[Panel]:
    """The Backward panels of the `parts` along which `node`, of the set `kind`, sends."""
    senders = [i for i, part in enumerate(parts) if part.src_set == kind]
    senders = [i for i in senders if parts[i].out_degrees[node : node + 1].sum()] or senders[:1]
    return [replace(Stages(parts[i], node, style).backward(), part=i) for i in senders]


def _adds_up(column: Tensor, key: str, totals: Totals) -> bool:
    """Whether a total under the column is its sum or its mean."""
    whole = column.double().sum(0).flatten()
    found = [cells[key].double().flatten() for cells in totals.values() if key in cells]
    pairs = [(x, y) for x in found for y in (whole, whole / len(column)) if x.shape == y.shape]
    return any(x.allclose(y, rtol=1e-2, atol=1e-5) for x, y in pairs)


def route(call: Call) -> list[list[str]]:
    """How a call ran, as pairs of a label and a text."""
    shapes = ", ".join("×".join(map(str, shape)) for shape in call.edge_shapes[:8])
    shapes += ", …" * (len(call.edge_shapes) > 8)
    least = "at least " * bool(call.route != "fused" and call.edge_bytes)  # torch makes more
    buckets = f"{call.buckets:,}, one for each distinct in-degree" if call.buckets else "none"
    lines = [
        ["route", call.route],
        ["kernels", "; ".join(call.kernels) or "none"],
        *[["tiles", f"{call.tiles:,}, each reduced as soon as it was made"]] * bool(call.tiles),
        ["buckets", buckets],
        ["on edges", f"{least}{call.edge_bytes:,} bytes" + (f" ({shapes})" if shapes else "")],
    ]
    for schedule in call.schedules:
        # Only "as run" is left if the two are the same. Indented labels stand under a heading.
        for text, label in {schedule.before: "as written", schedule.after: "as run"}.items():
            steps = [line.partition("  # ") for line in text.splitlines()]
            lines += [[label, ""], *[[f"  {place:<17}", code.strip()] for code, _, place in steps]]
    for stop in call.stops:
        place = f"{Path(stop.file).name}:{stop.line}: {stop.code}"
        lines += [["not fused", stop.reason], ["at", place]]
        lines += [["advice", stop.advice]] * bool(stop.advice)
    return lines
