"""An explanation as one HTML file. Python does the sums; `page.js` only draws the text it gets."""

import json
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files
from typing import Any

import torch

from minidgl.teaching.layout import around, positions
from minidgl.teaching.panels import Namer, backward, panels, route
from minidgl.teaching.step import Step
from minidgl.teaching.text import numbers, plural

NOTHING = "The call passed no messages. (Calls inside torch.compile cannot be seen.)"
MAX_STEPS, MAX_WHOLE, MAX_NEAR, MAX_DRAWN_EDGES = 24, 40, 20, 400


def origin(step: Step) -> str:
    """Where a step was called from."""
    return ", ".join(filter(None, [step.layer and f"in {step.layer}", step.where]))


def render(steps: Sequence[Step], node: int | None, name: Namer) -> str:
    """The page for `steps`, opened at `node`."""
    shown = [_step(step, step.node if node is None else node, name) for step in steps[:MAX_STEPS]]
    data = json.dumps({"steps": shown, "count": len(steps), "nothing": NOTHING}, ensure_ascii=False)
    style, script = (files(__package__).joinpath(f).read_text("utf-8") for f in _ASSETS)
    data = data.replace("<", "\\u003c")  # so that no name can close the script element
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Message passing, explained</title>
<style>{style}</style>
<body>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


_ASSETS = ("page.css", "page.js")


def _step(step: Step, node: int, name: Namer) -> dict[str, Any]:
    found = {"title": step.title, "origin": origin(step), "route": route(step.call)}
    if step.replay is None or not step.has(node):
        return found | {"nodes": [], "edges": [], "note": step.why_not(node)}
    run = step.replay
    # On a two-sided graph the destinations are drawn apart from the sources, numbered after them.
    shift = step.num_src if step.two_sided else 0
    src, dst, count = run.src, run.dst + shift, max(step.num_src, shift + len(step.receivers))
    if count <= MAX_WHOLE and len(src) == step.num_edges:
        keys, note = torch.cat([torch.arange(step.num_src), run.nodes.cpu() + shift]).unique(), ""
    else:
        keys = around(src, dst, node + shift, MAX_NEAR).cpu()
        note = f"Shown: {plural(len(keys), 'node')} around node {name(node, 'dst')}, of {count:,}."
    table = torch.stack([run.eids, src, dst], 1).cpu()
    table = table[torch.isin(table[:, 1:], keys).all(1)]
    edges = table[(table[:, 2] != node + shift).argsort(stable=True)][:MAX_DRAWN_EDGES].tolist()
    points = _points(tuple(keys.tolist()), tuple((u, v) for _, u, v in edges), shift)
    nodes = [
        _node(step, key - shift if key >= shift else key, key >= shift, name)
        | {"key": key, "at": points[key]}
        for key in points
    ]
    return found | {"nodes": nodes, "edges": edges, "note": note, "start": node + shift}


def _node(step: Step, node: int, receives: bool, name: Namer) -> dict[str, Any]:
    side = "dst" if receives else "src"
    found: dict[str, Any] = {"name": name(node, side), "panels": [], "note": ""}
    if receives and step.has(node):
        stages = panels(step, node, name)
        if step.two_sided:
            stages[-1] = stages[-1]._replace(head=[], rows=[], edges=[], total=[])
            stages[-1] = stages[-1]._replace(caption="Gradients return to the sources: click one.")
    else:
        stages = [backward(step, node, name)]
        found["note"] = step.why_not(node) if receives else "A source only sends. See Backward."
    found["panels"] = [panel._asdict() for panel in stages]
    # Beside a node goes what it sends, if that is short enough to read there.
    assert step.replay is not None
    sent = [x for (place, _), x in step.replay.read.items() if place == "u"]
    rows = (step.replay.src == node).nonzero()[:, 0]
    sends = len(rows) and not (step.two_sided and receives)
    if sends and len(sent) == 1 and sent[0][0].numel() <= 2:
        found["value"] = numbers(sent[0].detach()[rows[0]])
    return found


@lru_cache(maxsize=4)  # the steps of a model mostly share one graph
def _points(keys: tuple[int, ...], edges: tuple[tuple[int, int], ...], shift: int) -> dict:
    if not shift:
        found = positions(keys, edges).items()  # a page's y runs downwards
        return {key: [round(float(x), 3), round(-float(y), 3)] for key, (x, y) in found}
    sides = [key for key in sorted(keys) if key < shift], [k for k in sorted(keys) if k >= shift]
    return {
        key: [x, (2 * i + 1) / len(side) - 1]
        for x, side in zip((-1, 1), sides)
        for i, key in enumerate(side)
    }
