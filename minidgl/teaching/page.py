"""What web/explain.js draws for one step: nodes with their places and panels, and edges."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import torch

from minidgl.teaching.layout import around, positions
from minidgl.teaching.panels import Limit, Namer, Panel, backward
from minidgl.teaching.step import MAX_NEAR, Step
from minidgl.teaching.text import numbers, plural

MAX_WHOLE, MAX_DRAWN_EDGES = 40, 400
OPENED, OTHER = Limit(5000, 2), Limit(500, 2)
"""What a table holds for the node at which the page opens, and for any other."""


def scene(
    parts: Sequence[Step],
    node: int,
    namer: Callable[[Step], Namer],
    arrive: Callable[[int, Limit], list[Panel]],
) -> dict[str, Any]:
    """The edges of `parts`, which share their destinations, around the destination `node`.

    `arrive(node, limit)` gives a destination's panels, but for Backward.
    """
    # Each set of nodes is numbered after the one before, sources first.
    sizes = {part.sets[0]: part.num_src for part in parts}
    home, first = parts[0].sets[1], parts[0]
    sizes[home] = sizes.pop(home, 0) or first.num_dst
    starts = {key: sum([*sizes.values()][:i]) for i, key in enumerate(sizes)}
    start, count = starts[home] + node, sum(sizes.values())
    tables, offsets = [], [0, *accumulate(part.num_edges for part in parts[:-1])]
    for part, offset in zip(parts, offsets):
        assert part.replay is not None
        run, shift = part.replay, [offset, starts[part.sets[0]], starts[home]]
        tables.append(torch.stack([run.eids, run.src, run.dst], 1).cpu() + torch.tensor(shift))
    table, note = torch.cat(tables), ""
    if count <= MAX_WHOLE and len(table) == sum(part.num_edges for part in parts):
        keys = torch.arange(count)
        if first.two_sided and len(parts) == 1:  # a `pull` has only some destinations
            keys = torch.cat([keys[: first.num_src], first.receivers.cpu() + starts[home]])
    else:
        keys = around(table[:, 1], table[:, 2], start, MAX_NEAR)
        who = namer(first)(node, "dst")
        note = f"Shown: {plural(len(keys), 'node')} around node {who}, of {count:,}."
    table = table[torch.isin(table[:, 1:], keys).all(1)]
    edges = table[(table[:, 2] != start).argsort(stable=True)][:MAX_DRAWN_EDGES].tolist()
    apart = starts[home] if all(part.sets[0] != home for part in parts) else 0
    points = _points(tuple(keys.tolist()), tuple((u, v) for _, u, v in edges), apart)

    def describe(key: int) -> dict[str, Any]:
        kind = next(kind for kind in reversed(starts) if starts[kind] <= key)
        row, limit = key - starts[kind], OPENED if key == start else OTHER
        senders = [part for part in parts if part.sets[0] == kind]
        name = namer(first)(row, "dst") if kind == home else namer(senders[0])(row, "src")
        missing = next((part for part in parts if kind == home and not part.has(row)), None)
        panels = arrive(row, limit) if kind == home and not missing else []
        panels += backward(parts, kind, row, namer, limit)
        if not senders:
            panels.append(Panel("Backward", "Gradients return to the sources: choose one."))
        return {
            "key": key,
            "at": points[key],
            "name": name,
            "type": kind[0],
            "note": missing.why_not(row) if missing else "A source only sends. See Backward.",
            "panels": [
                vars(panel) | {"edges": [e + offsets[panel.part or 0] for e in panel.edges]}
                for panel in panels
            ],
            "value": _sent(senders[0], row) if len(parts) == 1 and senders else "",
        }

    looks = first.looks
    return {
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
    x = step.sent(node)
    return numbers(x) if x is not None and x.numel() <= 2 else ""


@lru_cache(maxsize=4)  # the steps of a model mostly share one graph
def _points(keys: tuple[int, ...], edges: tuple[tuple[int, int], ...], apart: int) -> dict:
    """If `apart` is given, the nodes below it only send, and stand on the left."""
    if not apart:
        found = positions(keys, edges).items()  # a page's y runs downwards
        return {key: [round(float(x), 3), round(-float(y), 3)] for key, (x, y) in found}
    sides = [key for key in sorted(keys) if key < apart], [k for k in sorted(keys) if k >= apart]
    return {
        key: [x, (2 * i + 1) / len(side) - 1]
        for x, side in zip((-1, 1), sides)
        for i, key in enumerate(side)
    }
