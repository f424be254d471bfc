"""A step's numbers for one node, as captioned tables of text. Terminal and page show the same."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from minidgl.record import Call, Stop
from minidgl.teaching.step import Step, Traffic
from minidgl.teaching.text import MAX_WIDTH, numbers, plural

MAX_ROWS, MAX_MARKED, MAX_NAME = 12, 100, 16
Namer = Callable[[int, str], str]
"""The name of a node, given its id and its side, "src" or "dst"."""


class Panel(NamedTuple):
    """One stage. A row is a label and its cells; `edges` are its edges' ids, row by row."""

    title: str
    caption: str
    head: list[str]
    rows: list[list[str]]
    edges: list[int]
    total: list[list[str]]


def panels(step: Step, node: int, name: Namer) -> list[Panel]:
    """The stages of `step` at `node`, which it must have kept."""
    found = [_message(step, node, name)]
    if step.functions[1]:
        found += [_reduce(step, node, name), _update(step, node, name)]
    return [*found, backward(step, node, name)]


def _heading(label: str, shape: tuple[int, ...], count: int) -> str:
    whole = len(shape) == 0 or (len(shape) == 1 and shape[0] <= count)
    return label if whole else f"{label} ({'×'.join(map(str, shape))})"


def _short(name: str) -> str:
    """A name for a table, where a long one would crowd out the numbers."""
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - 1] + "…"


def _table(
    title: str,
    caption: str,
    edges: Traffic,
    columns: Mapping[str, Tensor],
    name: Namer,
    total: Mapping[str, Sequence[Tensor | None]] = {},
) -> Panel:
    """A row per edge and a column for each of `columns`, with as many numbers as fit a line."""
    eids, src, dst = (ids[:MAX_ROWS].tolist() for ids in edges[:3])
    digits = len(str(max(eids, default=0)))
    ends = [(_short(name(u, "src")), _short(name(v, "dst"))) for u, v in zip(src, dst)]
    if title == "Backward":
        ends = [(v, u) for u, v in ends]
    labels = [f"#{eid:<{digits}}  {u} → {v}" for eid, (u, v) in zip(eids, ends)]
    for count in 4, 3, 2, 1:
        head = ["edge", *(_heading(label, x.shape[1:], count) for label, x in columns.items())]
        rows = [
            [label, *(numbers(x[i], count) for x in columns.values())]
            for i, label in enumerate(labels)
        ]
        sums = [
            [label, *("" if x is None else numbers(x, count) for x in cells)]
            for label, cells in total.items()
        ]
        if sum(max(map(len, column)) + 3 for column in zip(head, *rows, *sums)) <= MAX_WIDTH:
            break
    if len(edges.eids) > MAX_ROWS:
        rows.append([f"and {len(edges.eids) - MAX_ROWS:,} more", *[""] * len(columns)])
    return Panel(title, caption, head if rows else [], rows, edges.eids[:MAX_MARKED].tolist(), sums)


def _prefixed(prefix: str, fields: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix} {field}": x for field, x in fields.items()}


def _lines(fields: Mapping[str, Tensor]) -> list[list[str]]:
    return [[_heading(label, x.shape, 4), numbers(x)] for label, x in fields.items()]


def _message(step: Step, node: int, name: Namer) -> Panel:
    mail = step.mailbox(node)
    count, who = plural(len(mail.eids), "edge"), name(node, "dst")
    caption = f"Node {who} has {count} coming in. {step.functions[0]} makes a value on each."
    if len(mail.eids) == 0:
        caption = f"No edge leads into node {who}."
    elif not step.functions[1]:
        caption += " The results stay on the edges."
    made = _prefixed("message" if step.functions[1] else "new", mail.values)
    return _table("Message", caption, mail, step.inputs(node).values | made, name)


def _reduce(step: Step, node: int, name: Namer) -> Panel:
    mail = step.mailbox(node)
    count = plural(len(mail.eids), "message")
    caption = f"The mailbox holds {count}, in order of edge id. {step.functions[1]} makes one row."
    if len(mail.eids) == 0:
        caption = "The mailbox is empty, so the reducer does not see this node."
    padding = [None] * (len(mail.values) - 1 if len(mail.eids) else 0)
    total = {label: [*padding, x] for label, x in _prefixed("reduced", step.reduced(node)).items()}
    return _table("Reduce", caption, mail, _prefixed("mailbox", mail.values), name, total)


def _update(step: Step, node: int, name: Namer) -> Panel:
    caption = "There is no update function, so the reduced value is the result."
    before = _prefixed("own", step.own(node))
    if step.functions[2]:
        caption = f"{step.functions[2]} turns the reduced value into the result."
        before |= _prefixed("reduced", step.reduced(node))
    after = _prefixed("new", step.stored(node))
    if step.output is not None:
        caption += " The rest of the layer then makes its output."
        before, after = before | after, {"layer output": step.output[node]}
    return Panel("Update", caption, [], _lines(before), [], _lines(after))


def backward(step: Step, node: int, name: Namer) -> Panel:
    """The backward stage, which needs only that `node` is a source."""
    back, degree = step.backward(node), int(step.out_degrees[node : node + 1].sum())
    who = f"{'source' if step.two_sided else 'node'} {name(node, 'src')}"
    direct = step.direct(node) if step.has(node) and not step.two_sided else {}
    shares = " and ".join(f"{numbers(x)} as {label}" for label, x in direct.items())
    if degree == 0 or not back.values:
        caption = "No gradient comes back: the result is not a differentiable function of a field."
        if direct:
            caption = f"No gradient comes back along an edge, but {who} gets {shares}."
        elif degree == 0:
            caption = f"No edge leaves {who}, so no gradient comes back to it."
        return Panel("Backward", caption, [], [], [], [])
    caption = f"Gradients return to {who} along its edges, reversed. " + (
        "These are from your backward pass."
        if step.arrived
        else "No backward pass has come by, so each result's gradient is taken as 1."
    )
    columns = _prefixed("∂ new", step.arriving(node).values) | _prefixed("∂", back.values)
    sums = [x.sum(0) if label.startswith("∂ src") else None for label, x in columns.items()]
    total = {f"sum at {_short(name(node, 'src'))}": sums}
    if all(x is None for x in sums):
        total = {}
    if direct:
        caption += f" Besides these, it gets {shares}."
    if len(back.eids) < degree:
        caption += f" Only {len(back.eids):,} of its {degree:,} edges were kept."
        total = {}
    return _table("Backward", caption, back, columns, name, total)


# The first pattern that matches a stop's reason, or else its line of code, gives the hint.
HINTS = {
    r"finite": "Infinities and NaNs are left to the generic path, which keeps them in the same "
    "places. Look for where they come from.",
    r"degree": "Arithmetic on mailbox.shape[1] fuses, but a branch or a loop on it does not. "
    "Store g.in_degrees() as a field, and use torch.where.",
    r"kept after": "Keeping a part of the mailbox makes it real. For attention weights, use "
    "apply_edges and ops.edge_softmax.",
    r"dropout|rand|bernoulli": "Random numbers are drawn for each edge. If one draw for each "
    "node will do, apply it to the node features before the call.",
    r"batch_?norm": "BatchNorm needs all the rows at once. Normalise the nodes before or after "
    "the call, or use LayerNorm, which works row by row.",
    r"lstm|gru|rnn|sort|topk|median|quantile|cumsum": "This needs each node's messages side by "
    "side, so it has to run in buckets. A sum, mean, max, min or softmax does not.",
    r"bool|item|tolist|numpy|print|repr|__int__|__float__": "Reading the values makes them real. "
    "Use torch.where for a branch, and explain in place of print.",
    r"linear|matmul": "This multiplies on every edge. If its input is a sum or a difference of "
    "the ends, multiply the nodes' features before the call; if a sum follows, multiply after it.",
    r"\bcat\b|stack": "Give the result of cat straight to a Linear, or send its parts as "
    "separate messages.",
    r"": "Work on one side alone can be done on the nodes, before the call. What fuses on the "
    "edges is arithmetic and dot products, then a sum, mean, max, min or softmax over dim 1.",
}


def hint(stop: Stop) -> str:
    """What to try instead."""
    for text in stop.reason, stop.code:
        for pattern, advice in HINTS.items():
            if pattern and re.search(pattern, text, re.IGNORECASE):
                return advice
    return HINTS[""]


def route(call: Call) -> list[list[str]]:
    """How a call ran, as pairs of a label and a text."""
    shapes = ", ".join("×".join(map(str, shape)) for shape in call.edge_shapes)
    least = "at least " * bool(call.route != "fused" and call.edge_bytes)  # torch makes more
    lines = [
        ["route", call.route],
        ["kernels", "; ".join(call.kernels) or "none"],
        [
            "buckets",
            f"{call.buckets:,}, one for each distinct in-degree" if call.buckets else "none",
        ],
        ["on edges", f"{least}{call.edge_bytes:,} bytes" + (f" ({shapes})" if shapes else "")],
    ]
    for stop in call.stops:
        place = f"{Path(stop.file).name}:{stop.line}: {stop.code}"
        lines += [["not fused", stop.reason], ["at", place], ["hint", hint(stop)]]
    return lines
