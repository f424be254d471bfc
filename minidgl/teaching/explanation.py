"""`explain`: make a call, and show the message passing that it did."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from minidgl import record
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.teaching import naming
from minidgl.teaching.combination import Combination
from minidgl.teaching.naming import Names
from minidgl.teaching.page import scene
from minidgl.teaching.panels import MAX_ROWS, Limit, Namer, Panel, Stages, backward, route
from minidgl.teaching.step import Step
from minidgl.teaching.text import hanging, plain, plural
from minidgl.teaching.view import View
from minidgl.teaching.watcher import Watcher

NOTHING = "The call passed no messages. (Calls inside torch.compile cannot be seen.)"
MAX_PRINTED, MAX_PAGED = 6, 24


def explain(
    what: Graph | Callable[..., Any],
    /,
    *args: Any,
    node: int | tuple[str, int] | None = None,
    names: Names | None = None,
    **kwargs: Any,
) -> "Explanation":
    """Show the messages, mailboxes, results, gradients and route of a call.

    `explain(g, message, reduce, update)` tries that `update_all`, and stores nothing in `g`;
    `explain(g, etype_dict, cross_reducer)` does so for a `multi_update_all`.
    `explain(model, g, x)` calls `model(g, x)`, or any other function, and shows each step.
    `node` is the node to show first, and `names` has a name for each node. With several types
    of node, they are such as `("user", 3)` and `{"user": [...], "item": [...]}`.

    >>> import torch, minidgl, minidgl.function as fn
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> step = explain(g, fn.copy_u("h", "m"), fn.sum("m", "h")).steps[0]
    >>> step.mailbox(2).values, step.reduced(2)
    ({'m': tensor([1., 2.])}, {'h': tensor(3.)})
    """
    if not isinstance(what, Graph) and not callable(what):
        raise DGLError(
            f"explain cannot run a {type(what).__name__}. Give it the call in parts, not its "
            "result: explain(g, message, reduce) or explain(model, g, x)."
        )
    if isinstance(what, Graph) and any(isinstance(x, Tensor) for x in args):
        raise DGLError(
            "After a graph, explain takes functions, not a tensor. For a layer or a model, "
            "put that first: explain(model, g, x)."
        )
    graphs = naming.graphs_among([what, getattr(what, "__self__", None), *args])
    sizes = naming.sizes_of(graphs)
    naming.check_names(names, graphs)
    watcher = Watcher(what, None if node is None else naming.chosen(node, sizes), explain.__code__)
    with (
        record.watching(watcher),
        register_module_forward_pre_hook(watcher.entered),
        register_module_forward_hook(watcher.returned),
    ):
        if isinstance(what, Graph):
            by_relation = args and isinstance(args[0], Mapping)
            with what.local_scope():
                (what.multi_update_all if by_relation else what.update_all)(*args, **kwargs)
            result = watcher.result
        else:
            result = what(*args, **kwargs)
    return Explanation(result, watcher.steps, node, names, sizes)


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(View):
    """What `explain` saw. Print it, leave it as a notebook cell's value, or `save` it."""

    _title, _script = "Message passing, explained", "explain.js"

    result: Any
    """What the call returned; for one `update_all`, the fields that it would store."""
    steps: list[Any]
    """Each call of message passing: a `Step`, or over several relations a `Combination`."""
    node: int | tuple[str, int] | None = None
    names: Names | None = None
    _sizes: dict[str, int] = field(default_factory=dict)

    def at(self, node: int | tuple[str, int]) -> "Explanation":
        """The same explanation, of another node."""
        naming.chosen(node, self._sizes)
        return replace(self, node=node)

    def step(self, index: int) -> "Explanation":
        """The explanation of one step alone. The first is 0."""
        return replace(self, steps=[self.steps[index]])

    def text(self, rows: int = MAX_ROWS) -> str:
        """What `print` shows, with up to `rows` edges in each table."""
        if not isinstance(rows, int) or rows < 1:
            raise DGLError(f"rows is {rows!r}; give an integer of at least 1.")
        parts = [
            self._text(i, step, Limit(rows)) for i, step in enumerate(self.steps[:MAX_PRINTED])
        ]
        if (more := len(self.steps) - MAX_PRINTED) > 0:
            parts.append(f"And {plural(more, 'more step')}: see .step({MAX_PRINTED}) and so on.")
        return "\n\n\n".join(parts) or NOTHING

    def __repr__(self) -> str:
        return self.text()

    def _node(self, step: Step | Combination) -> int:
        count = self._sizes.get(step.ntype) if len(self._sizes) > 1 else None
        node = None if self.node is None else naming.chosen(self.node, {}).among(step.ntype, count)
        return step.node if node is None else node

    def _namer(self, step: Step) -> Namer:
        ntypes = {"src": step.types[0], "dst": step.types[2]}
        typed = bool(step.relation) and len(self._sizes) != 1
        return lambda node, side: naming.name_of_node(self.names, node, ntypes[side], side, typed)

    def _forward(self, step: Step | Combination, node: int, limit: Limit) -> list[Panel]:
        if isinstance(step, Combination):
            return step._forward(node, self._namer, limit)
        return [replace(p, part=0) for p in Stages(step, node, self._namer(step), limit).forward()]

    def _text(self, index: int, step: Step | Combination, limit: Limit) -> str:
        node, parts = self._node(step), step.parts
        title = f"Step {index + 1} of {len(self.steps)}: " * (len(self.steps) > 1) + step.title
        title, origin = plain(title), plain(_origin(step))
        texts = ["\n".join(filter(None, [title, "=" * len(title), origin]))]
        if step.has(node):
            sender = parts[0].sets[isinstance(step, Combination)]
            found = self._forward(step, node, limit) + backward(
                parts, sender, node, self._namer, limit
            )
            for panel in found:
                if panel.part is not None and parts[panel.part].relation:
                    panel.title += f" ({parts[panel.part].types[1]})"
                texts.append(str(panel))
        else:
            texts.append(hanging("", step.why_not(node)))
        (_, taken), *details = route(step.call)
        lines = [hanging(f"  {label:<11}", text) for label, text in details]
        return "\n\n".join([*texts, "\n".join([f"Route: {taken}", *lines])])

    def _data(self) -> dict[str, Any]:
        shown = [self._step_data(step) for step in self.steps[:MAX_PAGED]]
        return {"steps": shown, "count": len(self.steps), "nothing": NOTHING, "rows": MAX_ROWS}

    def _step_data(self, step: Step | Combination) -> dict[str, Any]:
        node = self._node(step)
        found = {"title": step.title, "origin": _origin(step), "route": route(step.call)}
        if not step.has(node):
            return found | {"nodes": [], "edges": [], "note": step.why_not(node)}
        return found | scene(step.parts, node, self._namer, partial(self._forward, step))


def _origin(step: Step | Combination) -> str:
    """Where a step was called from."""
    return ", ".join(filter(None, [step.layer and f"in {step.layer}", step.where]))
