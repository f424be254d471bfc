"""What web/explain.js draws for one step: nodes with their places and panels, and edges."""

from functools import lru_cache
from itertools import accumulate
from typing import Any

import torch

from minidgl.teaching.explainer.panels import Style, backward, forward, origin, route
from minidgl.teaching.explainer.relations import Combination
from minidgl.teaching.explainer.step import Step
from minidgl.teaching.placement import MAX_NEAR, around, positions
from minidgl.teaching.text import Panel, numbers, plural

MAX_WHOLE, MAX_DRAWN_EDGES = 40, 400
MAX_OPENED, MAX_OTHER = 5000, 500
"""The edges that a table holds for the node at which the page opens, and for any other."""


def scene(step: Step | Combination, style: Style) -> dict[str, Any]:
    """The edges of `step` around its chosen destination."""
    node = style.nodes.among(step.ntype, step.node)
    found = {"title": step.title, "origin": origin(step), "route": route(step.call)}
    if not step.has(node):
        return found | {"nodes": [], "edges": [], "note": step.why_not(node)}
    parts, first, home = step.parts, step.parts[0], step.parts[0].dst_set
    # Each set of nodes is numbered after the one before, sources first.
    sizes = {part.src_set: part.num_src for part in parts}
    sizes[home] = sizes.pop(home, 0) or 1 + int(first.receivers.max())
    starts = {key: sum([*sizes.values()][:i]) for i, key in enumerate(sizes)}
    start, count = starts[home] + node, sum(sizes.values())
    tables, offsets = [], [0, *accumulate(part.num_edges for part in parts[:-1])]
    for part, offset in zip(parts, offsets):
        run, shift = part.replay, [offset, starts[part.src_set], starts[home]]
        tables.append(torch.stack([run.eids, run.src, run.dst], 1).cpu() + torch.tensor(shift))
    table, note = torch.cat(tables), ""
    if count <= MAX_WHOLE and len(table) == sum(part.num_edges for part in parts):
        keys = torch.arange(count)
        if first.two_sided and len(parts) == 1:  # a `pull` has only some destinations
            keys = torch.cat([keys[: first.num_src], first.receivers.cpu() + starts[home]])
    else:
        keys = around(table[:, 1], table[:, 2], start, MAX_NEAR)
        who = style.name(first, node, "dst")
        note = f"Shown: {plural(len(keys), 'node')} around node {who}, of {count:,}."
    table = table[torch.isin(table[:, 1:], keys).all(1)]
    edges = table[(table[:, 2] != start).argsort(stable=True)][:MAX_DRAWN_EDGES].tolist()
    apart = starts[home] if all(part.src_set != home for part in parts) else 0
    points = _points(tuple(keys.tolist()), tuple((u, v) for _, u, v in edges), apart)

    def describe(key: int) -> dict[str, Any]:
        kind = next(kind for kind in reversed(starts) if starts[kind] <= key)
        row, senders = key - starts[kind], [part for part in parts if part.src_set == kind]
        long = style._replace(rows=MAX_OPENED if key == start else MAX_OTHER)
        name = style.name(first, row, "dst") if kind == home else style.name(senders[0], row, "src")
        missing = kind == home and not step.has(row)
        panels = forward(step, row, long) if kind == home and not missing else []
        panels += backward(parts, kind, row, long)
        if not senders:
            panels.append(Panel("Backward", "Gradients return to the sources: choose one."))
        return {
            "key": key,
            "at": points[key],
            "name": name,
            "type": kind[0],
            "note": step.why_not(row) if missing else "A source only sends. See Backward.",
            "panels": [
                vars(panel) | {"edges": [e + offsets[panel.part or 0] for e in panel.edges]}
                for panel in panels
            ],
            "value": _sent(senders[0], row) if len(parts) == 1 and senders else "",
        }

    looks = first.looks
    return found | {
        "nodes": [*map(describe, points)],
        "edges": edges,
        "note": note,
        "start": start,
        "space": repr(starts),  # steps with the same one number their nodes alike
        "sent": next(iter(first.features()), ""),
        "offsets": offsets,
        "relations": [part.relation for part in parts],
        "tints": [looks.tint(part.types) if looks and part.relation else None for part in parts],
        "types": {t: [looks.fill(t), looks.marker(t)] for t, _ in sizes} if looks else {},
    }


def _sent(step: Step, node: int) -> str:
    """The features that `node` sends, if they are short enough to read beside it."""
    run, labels = step.replay, [label for label in step.features()[:1] if label.startswith("src")]
    rows = [row for label in labels for row in run.read[label][run.src == node][:1]]
    return numbers(rows[0]) if rows and rows[0].numel() <= 2 else ""


@lru_cache(maxsize=4)  # the steps of a model mostly share one graph
def _points(keys: tuple[int, ...], edges: tuple[tuple[int, int], ...], apart: int) -> dict:
    """If `apart` is given, the nodes below it only send, and stand on the left."""
    if not apart:
        found = positions(keys, edges).items()  # a page's y runs downwards
        return {key: [round(float(x), 3), round(-float(y), 3)] for key, (x, y) in found}
    points: dict[int, list[float]] = {}
    for x, side in (-1, [k for k in keys if k < apart]), (1, [k for k in keys if k >= apart]):
        points |= {key: [x, (2 * i + 1) / len(side) - 1] for i, key in enumerate(sorted(side))}
    return points
