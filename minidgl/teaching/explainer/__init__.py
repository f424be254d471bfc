"""`explain`: make a call, and show the message passing that it did.

watcher.py sees each call. replay.py runs it again to get its messages, and step.py holds them;
relations.py combines the steps of several relations. panels.py makes tables of them, for the text
and for page.py.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from minidgl.base import DGLError, check_count
from minidgl.graph import Graph
from minidgl.teaching.explainer.page import scene
from minidgl.teaching.explainer.panels import Style, backward, forward, origin, route
from minidgl.teaching.explainer.relations import Combination
from minidgl.teaching.explainer.step import Step
from minidgl.teaching.explainer.watcher import Watcher
from minidgl.teaching.naming import Names, Node, Nodes
from minidgl.teaching.sandbox import hooked
from minidgl.teaching.showing import View
from minidgl.teaching.text import MAX_ROWS, hanging, plain, plural

NOTHING = "The call passed no messages. (Calls inside torch.compile cannot be seen.)"
MAX_PRINTED, MAX_PAGED = 6, 24


def explain(
    what: Graph | Callable[..., Any],
    /,
    *args: Any,
    node: Node | None = None,
    names: Names | None = None,
    **kwargs: Any,
) -> "Explanation":
    """Show the messages, mailboxes, results, gradients and route of a call.

    `explain(g, message, reduce, update)` tries that `update_all`, and stores nothing in `g`;
    `explain(g, etype_dict, cross_reducer)` does so for a `multi_update_all`.
    `explain(model, g, x)` calls `model(g, x)`, or any other function, and shows each step.
    If the call raises, the error gains a note that shows how far it got.

    Args:
        what: A graph, or the model or function to call with `args` and `kwargs`.
        node: The node to show first; with several types of node, such as `("user", 3)`.
        names: A name for each node; with several types, such as `{"user": [...], "item": [...]}`.

    >>> import torch, minidgl, minidgl.function as fn
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> step = explain(g, fn.copy_u("h", "m"), fn.sum("m", "h")).steps[0]
    >>> step.mailbox(2).values, step.reduced(2)
    ({'m': tensor([1., 2.])}, {'h': tensor(3.)})
    """
    misplaced = isinstance(what, Graph) and any(isinstance(x, Tensor) for x in args)
    if misplaced or not (isinstance(what, Graph) or callable(what)):
        raise DGLError(
            f"explain cannot run this {type(what).__name__}. Give it the call in parts, as "
            "explain(g, message, reduce); for a model, put that first: explain(model, g, x)."
        )
    nodes = Nodes([what, getattr(what, "__self__", None), *args, *kwargs.values()], names)
    nodes = nodes if node is None else nodes.at(node)
    watcher = Watcher(what, nodes, explain.__code__)
    try:
        with hooked(watcher, watcher.entered, watcher.returned):
            if not isinstance(what, Graph):
                return Explanation(what(*args, **kwargs), watcher.steps, nodes)
            by_relation = args and isinstance(args[0], Mapping)
            with what.local_scope():
                (what.multi_update_all if by_relation else what.update_all)(*args, **kwargs)
            return Explanation(watcher.result, watcher.steps, nodes)
    except Exception as error:
        with suppress(Exception):  # nothing may take the place of the user's error
            error.add_note(_progress(watcher))
        raise


def _progress(watcher: Watcher) -> str:
    """For an error: the steps that finished, and the last tables that could be made."""
    lines = [f"explain saw {plural(len(watcher.steps), 'step')} finish before this error."]
    lines += [f"  {step.title} {origin(step)}" for step in watcher.steps[-MAX_PRINTED:]]
    shown = watcher.steps[-1:]
    if watcher.failed:
        shown, stage = watcher.unfinished(watcher.failed)
        lines.append(f"The next one failed at its {stage} stage.")
    for step in shown:
        panels = forward(step, step.node, Style(watcher.nodes)) if step.has(step.node) else []
        lines += [f"\n{panel}" for panel in panels[: 2 if watcher.failed else None]]
    return plain("\n".join(lines))


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(View):
    """What `explain` saw. Print it, leave it as a notebook cell's value, or `save` it."""

    _title, _script = "Message passing, explained", "explain.js"

    result: Any
    """What the call returned; for one `update_all`, the fields that it would store."""
    steps: list[Any]
    """Each call of message passing: a `Step`, or over several relations a `Combination`."""
    _nodes: Nodes

    def at(self, node: Node) -> "Explanation":
        """The same explanation, of another node."""
        return replace(self, _nodes=self._nodes.at(node))

    def step(self, index: int) -> "Explanation":
        """The explanation of one step alone. The first is 0."""
        return replace(self, steps=[self.steps[index]])

    def text(self, rows: int = MAX_ROWS) -> str:
        """What `print` shows, with up to `rows` edges in each table."""
        style = Style(self._nodes, check_count("rows", rows, 1))
        parts = [self._text(i, step, style) for i, step in enumerate(self.steps[:MAX_PRINTED])]
        if (more := len(self.steps) - MAX_PRINTED) > 0:
            parts.append(f"And {plural(more, 'more step')}: see .step({MAX_PRINTED}) and so on.")
        return "\n\n\n".join(parts) or NOTHING

    __repr__ = text

    def _text(self, index: int, step: Step | Combination, style: Style) -> str:
        node, parts = self._nodes.among(step.ntype, step.node), step.parts
        title = f"Step {index + 1} of {len(self.steps)}: " * (len(self.steps) > 1) + step.title
        title = plain(title)
        texts = ["\n".join(filter(None, [title, "=" * len(title), plain(origin(step))]))]
        if step.has(node):
            sender = step.src_set if isinstance(step, Step) else parts[0].dst_set
            for panel in forward(step, node, style) + backward(parts, sender, node, style):
                if panel.part is not None and parts[panel.part].relation:
                    panel.title += f" ({parts[panel.part].types[1]})"
                texts.append(str(panel))
        else:
            texts.append(hanging("", step.why_not(node)))
        (_, taken), *details = route(step.call)
        lines = [hanging(f"  {label:<11}", text) or f"  {label}" for label, text in details]
        return "\n\n".join([*texts, "\n".join([f"Route: {taken}", *lines])])

    def _data(self) -> dict[str, Any]:
        shown = [scene(step, Style(self._nodes, numbers=2)) for step in self.steps[:MAX_PAGED]]
        return {"steps": shown, "count": len(self.steps), "nothing": NOTHING}
