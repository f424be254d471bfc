"""A step's numbers for one node, as captioned tables of text. Terminal and page show the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from minidgl.record import Call
from minidgl.teaching.step import Step, Traffic
from minidgl.teaching.text import MAX_WIDTH, hanging, numbers, plain, plural, short

MAX_ROWS = 12
Namer = Callable[[int, str], str]
"""The name of a node, given its id and its side, "src" or "dst"."""


@dataclass
class Panel:
    """One stage. A row is a label and its cells, or one cell that spans the table."""

    title: str
    caption: str
    head: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    total: list[list[str]] = field(default_factory=list)
    edges: list[int] = field(default_factory=list)
    """The ids of the rows' edges."""
    drawn: int = 0
    """The column that a picture writes on those edges."""
    more: list[str] = field(default_factory=list)
    """A row that stands for all but the first `MAX_ROWS` edges, if there are more."""
    beyond: list[str] = field(default_factory=list)
    """One that stands for the edges past `rows`."""
    part: int | None = None
    """Over several relations, which of them it is about."""

    def __str__(self) -> str:
        return "\n".join([hanging(plain(f"{self.title}: "), self.caption), *self.lines()])

    def lines(self) -> list[str]:
        """The table, as text."""
        table = [[*map(plain, row)] for row in (self.head, *self.rows, self.beyond, *self.total)]
        table = [row for row in table if row]
        columns = zip(*(row for row in table if len(row) > 1))
        widths = [max(map(len, column)) for column in columns] or [0]
        lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        if self.rows and self.total:
            lines.insert(-len(self.total), "  " + "-" * (sum(widths) + 3 * len(widths) - 3))
        return lines


class Limit(NamedTuple):
    """The most edges that a table lists, and the fewest numbers of a row that it shows."""

    rows: int
    numbers: int = 1


class Total(NamedTuple):
    """A line under a table: values by the heading of their column, or by None for no column."""

    label: str
    cells: Mapping[str | None, Tensor]


def heading(label: str, shape: Sequence[int], count: int = 4) -> str:
    """`label`, with the shape of a row if `count` numbers do not show it all."""
    whole = len(shape) == 0 or (len(shape) == 1 and shape[0] <= count)
    return label if whole else f"{label} ({'×'.join(map(str, shape))})"


def _prefixed(prefix: str, fields: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix} {name}": x for name, x in fields.items()}


def listed(fields: Mapping[str, Tensor]) -> list[list[str]]:
    """A row for each field."""
    return [[heading(label, x.shape), numbers(x)] for label, x in fields.items()]


@dataclass
class Stages:
    """The panels of `step` at `node`."""

    step: Step
    node: int
    name: Namer
    limit: Limit
    edge: Callable[[int], str] = "#{}".format

    def forward(self) -> list[Panel]:
        """Message, and for a call that reduces, Reduce and Update. The node must have been kept."""
        if not self.step.functions[1]:
            return [self.message()]
        return [self.message(), self.reduce(), self.update()]

    def message(self) -> Panel:
        step, mail, who = self.step, self.step.mailbox(self.node), self.name(self.node, "dst")
        count = plural(len(mail.eids), "edge")
        caption = f"Node {who} has {count} coming in. {step.functions[0]} makes a value on each."
        if len(mail.eids) == 0:
            caption = f"No {self._edge_of()} leads into node {who}."
        elif not (step.functions[1] or step.later):
            caption += " The results stay on the edges."
        made = _prefixed("message" if step.functions[1] or step.later else "new", mail.values)
        columns = step.inputs(self.node).values | _prefixed("new edge", step.written(self.node))
        return self._table("Message", caption, mail, columns | made, [*made][-1:])

    def reduce(self) -> Panel:
        step, mail = self.step, self.step.mailbox(self.node)
        count, reducer = plural(len(mail.eids), "message"), step.functions[1]
        caption = f"The mailbox holds {count}, in order of edge id. {reducer} makes one row."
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
        totals = [Total(label, {place.get(source or ""): x}) for label, x, source in below]
        drawn = [line.label for line in lines if line.per_edge]
        drawn += [place[source] for source in sources.values() if source in place]
        return self._table("Reduce", caption, mail, columns, drawn, totals)

    def update(self) -> Panel:
        step, node = self.step, self.node
        caption = "There is no update function, so the reduced value is the result."
        before = _prefixed("own", step.own(node))
        if step.functions[2]:
            caption = f"{step.functions[2]} turns the reduced value into the result."
            before |= _prefixed("reduced", step.reduced(node))
        after = _prefixed("new", step.stored(node))
        if step.output is not None:
            caption += " The rest of the layer then makes its output."
            before, after = before | after, {"layer output": step.output[node]}
        return Panel("Update", caption, rows=listed(before), total=listed(after))

    def backward(self) -> Panel:
        """This needs only that the node is a source."""
        step, node, name = self.step, self.node, self.name(self.node, "src")
        back, degree = step.backward(node), int(step.out_degrees[node : node + 1].sum())
        who = f"{'source' if step.two_sided else 'node'} {name}"
        direct = step.direct(node) if step.has(node) and not step.two_sided else {}
        shares = " and ".join(f"{numbers(x)} as {label}" for label, x in direct.items())
        if degree == 0 or not back.values:
            caption = "No gradient comes back: no field that was read has one."
            if direct:
                caption = f"No gradient comes back along an edge, but {who} gets {shares}."
            elif degree == 0:
                caption = f"No {self._edge_of()} leaves {who}, so no gradient comes back to it"
                caption += " that way." if step.relation else "."
                others = [repr(e[1]) for e, x in step.others.items() if x.degrees("u")[node]]
                if others:
                    caption += f" It does send along {', '.join(others)}, outside this step."
            return Panel("Backward", caption)
        caption = f"Gradients return to {who} along its edges, reversed. " + (
            "These are from your backward pass."
            if step.arrived
            else "No backward pass has come by, so each result's gradient is taken as 1."
        )
        columns = _prefixed("∂ message" if step.later else "∂ new", step.arriving(node).values)
        columns |= _prefixed("∂", back.values)
        sums: dict = {key: x.sum(0) for key, x in columns.items() if key.startswith("∂ src")}
        totals = [Total(f"sum at {short(name)}", sums)] if sums else []
        if direct:
            caption += f" Besides these, it gets {shares}."
        if len(back.eids) < degree:
            caption += (
                f" The graph is large, so {len(back.eids):,} of its {degree:,} edges were kept."
            )
            caption += f" Call explain again with node={node}." * (node != step.node)
            totals = []
        drawn = [f"∂ {label}" for label in step.features()]
        return self._table("Backward", caption, back, columns, drawn, totals)

    def _edge_of(self) -> str:
        return f"edge of {self.step.types[1]!r}" if self.step.relation else "edge"

    def _table(
        self,
        title: str,
        caption: str,
        edges: Traffic,
        columns: Mapping[str, Tensor],
        drawn: Sequence[str],
        totals: Sequence[Total] = (),
    ) -> Panel:
        """A row per edge, with as many numbers as fit a line. The first of `drawn` is drawn."""
        if len(edges.eids) == 0:
            found = {t.label: x for t in totals for x in t.cells.values()}
            return Panel(title, caption, total=listed(found))
        eids, src, dst = (ids[: self.limit.rows].tolist() for ids in edges[:3])
        width = max(len(self.edge(eid)) for eid in eids)
        ends = [(short(self.name(u, "src")), short(self.name(v, "dst"))) for u, v in zip(src, dst)]
        ends = [(v, u) for u, v in ends] if title == "Backward" else ends
        labels = [f"{self.edge(eid):<{width}}  {u} → {v}" for eid, (u, v) in zip(eids, ends)]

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

        for count in range(4, self.limit.numbers - 1, -1):
            head = ["edge", *(heading(key, x.shape[1:], count) for key, x in columns.items())]
            total = [below(*line, count) for line in totals]
            sample = [head, *(row(i, count) for i in range(min(len(labels), MAX_ROWS))), *total]
            sample = [[*map(plain, line)] for line in sample if len(line) > 1]
            if sum(max(map(len, column)) + 3 for column in zip(*sample)) <= MAX_WIDTH:
                break
        rows = [row(i, count) for i in range(len(labels))]
        column = next((1 + [*columns].index(key) for key in drawn if key in columns), len(columns))
        more, beyond = rest(MAX_ROWS, count), rest(self.limit.rows, count)
        return Panel(title, caption, head, rows, total, eids, column, more, beyond)


def backward(
    parts: Sequence[Step],
    kind: tuple[str, str],
    node: int,
    namer: Callable[[Step], Namer],
    limit: Limit,
) -> list[Panel]:
    """The Backward panels of the `parts` along which `node`, of the set `kind`, sends."""
    senders = [i for i, part in enumerate(parts) if part.sets[0] == kind]
    senders = [i for i in senders if parts[i].out_degrees[node : node + 1].sum()] or senders[:1]
    return [
        replace(Stages(parts[i], node, namer(parts[i]), limit).backward(), part=i) for i in senders
    ]


def _adds_up(column: Tensor, key: str, totals: Sequence[Total]) -> bool:
    """Whether a total under the column is its sum or its mean."""
    whole = column.double().sum(0).flatten()
    found = [t.cells[key].double().flatten() for t in totals if key in t.cells]
    return any(
        x.shape == whole.shape and x.allclose(whole / count, rtol=1e-2, atol=1e-5)
        for x in found
        for count in (1, len(column))
    )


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
    for stop in call.stops:
        place = f"{Path(stop.file).name}:{stop.line}: {stop.code}"
        lines += [["not fused", stop.reason], ["at", place]]
        lines += [["advice", stop.advice]] * bool(stop.advice)
    return lines
