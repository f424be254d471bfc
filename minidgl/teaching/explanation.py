"""`explain`: make a call, and show the message passing that it did."""

import html
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from minidgl import record
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.teaching import page
from minidgl.teaching.jobs import as_they_are, job_of
from minidgl.teaching.panels import Panel, panels, route
from minidgl.teaching.replay import Dice
from minidgl.teaching.step import Step
from minidgl.teaching.text import hanging, plain, plural

Names = Sequence[Any] | Mapping[str, Sequence[Any]]
MAX_PRINTED = 6
_FIT = (  # makes the frame as tall as the page in it says it is
    "window.addEventListener('message', (e) => e.source === this.contentWindow && "
    "(this.style.height = Math.ceil(e.data) + 4 + 'px')); this.contentWindow.postMessage(0, '*')"
)
# The frames of these modules lie between a caller's line and the watcher.
_PLUMBING = tuple(
    f"minidgl.{name}"
    for name in ("graph", "methods", "hetero", "engine", "record", "ops", "teaching")
)


def explain(
    what: Graph | Callable[..., Any],
    /,
    *args: Any,
    node: int | None = None,
    names: Names | None = None,
    **kwargs: Any,
) -> "Explanation":
    """Show the messages, mailboxes, results, gradients and route of a call.

    `explain(g, message, reduce, update)` tries that `update_all`, and stores nothing in `g`.
    `explain(model, g, x)` calls `model(g, x)`, or any other function, and shows each step.
    `node` is the node to show first, and `names` has a name for each node; for a bipartite
    graph it is `{"src": [...], "dst": [...]}`.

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
    graphs = [x for x in (what, getattr(what, "__self__", None), *args) if isinstance(x, Graph)]
    size = max([max(g.num_src_nodes(), g.num_dst_nodes()) for g in graphs], default=None)
    node = None if node is None else _checked(node, size)
    if names is not None and graphs:
        _check_names(names, max(graphs, key=lambda g: max(g.num_src_nodes(), g.num_dst_nodes())))
    watcher = _Watcher(what, node)
    with record.watching(watcher), register_module_forward_hook(watcher.returned):
        if isinstance(what, Graph):
            what.local_var().update_all(*args, **kwargs)
            result = watcher.result
        else:
            result = what(*args, **kwargs)
    return Explanation(result, watcher.steps, node, names)


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `explain` saw. Print it, leave it as a notebook cell's value, or `save` it."""

    result: Any
    """What the call returned; for one `update_all`, the fields that it would store."""
    steps: list[Step]
    """Each call of message passing, in order."""
    node: int | None = None
    names: Names | None = None

    def at(self, node: int) -> "Explanation":
        """The same explanation, of another node."""
        size = max([max(s.num_src, len(s.receivers)) for s in self.steps], default=None)
        return replace(self, node=_checked(node, size))

    def step(self, index: int) -> "Explanation":
        """The explanation of one step alone. The first is 0."""
        return replace(self, steps=[self.steps[index]])

    def html(self) -> str:
        """A page that needs no other file: click a node, and step through the stages."""
        return page.render(self.steps, self.node, self._name)

    def save(self, path: str | PathLike[str]) -> None:
        """Write `html()` to `path`."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def show(self) -> None:
        """Display the page in a notebook, and print the text anywhere else."""
        ipython = sys.modules.get("IPython")
        if ipython and ipython.get_ipython():
            ipython.display.display(self)
        else:
            print(self)

    def _repr_html_(self) -> str:
        # A frame keeps the page's script and styles apart from the notebook's.
        return (
            f'<iframe title="Message passing, explained" sandbox="allow-scripts" '
            f'style="width: 100%; height: 640px; border: 1px solid #ccd; border-radius: 6px" '
            f'onload="{_FIT}" srcdoc="{html.escape(self.html())}"></iframe>'
        )

    def _name(self, node: int, side: str) -> str:
        names: Any = self.names.get(side) if _by_side(self.names) else self.names
        if names is None or node >= len(names):
            return str(node)
        name = names[node]
        return " ".join(str(name.item() if isinstance(name, Tensor) else name).split())

    def __repr__(self) -> str:
        parts = [self._text(i, step) for i, step in enumerate(self.steps[:MAX_PRINTED])]
        if (more := len(self.steps) - MAX_PRINTED) > 0:
            parts.append(f"And {plural(more, 'more step')}: see .step({MAX_PRINTED}) and so on.")
        return "\n\n\n".join(parts) or page.NOTHING

    def _text(self, index: int, step: Step) -> str:
        node = step.node if self.node is None else self.node
        title = f"Step {index + 1} of {len(self.steps)}: " * (len(self.steps) > 1) + step.title
        title = plain(title)
        parts = ["\n".join([title, "=" * len(title), *filter(None, [plain(page.origin(step))])])]
        if step.has(node):
            parts += [_panel_text(panel) for panel in panels(step, node, self._name)]
        else:
            parts.append(hanging("", step.why_not(node)))
        (_, taken), *details = route(step.call)
        lines = [hanging(f"  {label:<11}", text) for label, text in details]
        return "\n\n".join([*parts, "\n".join([f"Route: {taken}", *lines])])


def _panel_text(panel: Panel) -> str:
    table = [[*map(plain, row)] for row in (panel.head, *panel.rows, *panel.total) if row]
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    if panel.rows and panel.total:
        lines.insert(-len(panel.total), "  " + "-" * (sum(widths) + 3 * len(widths) - 3))
    return "\n".join([hanging(f"{panel.title}: ", panel.caption), *lines])


def _by_side(names: Any) -> TypeGuard[Mapping[str, Any]]:
    return isinstance(names, Mapping) and names.keys() <= {"src", "dst"}


def _check_names(names: Names, g: Graph) -> None:
    sizes = {"src": g.num_src_nodes(), "dst": g.num_dst_nodes()}
    if _by_side(names):
        lists = [(f"names[{side!r}]", len(x), sizes[side]) for side, x in names.items()]
    elif g.is_unibipartite and not g.is_block:
        raise DGLError(
            "names is one list, but the two sides of a bipartite graph are numbered "
            "apart. Give names={'src': [...], 'dst': [...]}."
        )
    else:
        lists = [("names", len(names), max(sizes.values()))]
    for label, count, size in lists:
        if count != size:
            raise DGLError(f"{label} has {count} entries; give one for each of the {size} nodes.")


def _checked(node: Any, size: int | None) -> int:
    node = node.item() if isinstance(node, Tensor) and node.numel() == 1 else node
    if not isinstance(node, Integral) or node < 0 or (size is not None and int(node) >= size):
        limit = "" if size is None else f" to {size - 1}"
        raise DGLError(f"node={node!r} is not a node's id; give an integer from 0{limit}.")
    return int(node)


class _Watcher:
    """Makes each call just as it was asked for, and only then looks into it."""

    def __init__(self, root: Any, node: int | None) -> None:
        named = root.named_modules() if isinstance(root, nn.Module) else ()
        self.paths = {module: path for path, module in named}
        self.node, self.steps = node, list[Step]()
        self.result: Any = None
        self.layer: nn.Module | None = None  # that of the latest step, until it returns

    def __call__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        dice, before = Dice(), as_they_are(args)
        with record.calls() as calls:
            self.result = result = function(*args, **kwargs)
        job = job_of(function, before, kwargs)
        if isinstance(result, Tensor):  # an op: one kernel, which records nothing
            fields, call = {"out": result}, record.Call(job.name, None, [job.name[4:]])
            if job.reduce is None:
                call.edge_shapes, call.edge_bytes = [tuple(result.shape)], result.nbytes
        else:
            fields, call = dict(result), calls[-1]
        where, modules = _callers()
        self.layer = None
        step = Step(job, fields, call, self.node, dice, modules)
        step.where = where
        if modules:
            kind, path = type(modules[0]).__name__, self.paths.get(modules[0])
            step.layer = f"{path} ({kind})" if path else kind
            self.layer = modules[0] if job.reduce and job.on.dst_ids is None else None
        self.steps.append(step)
        return result

    def returned(self, module: nn.Module, _: Any, output: Any) -> None:
        if module is self.layer:
            step, self.layer = self.steps[-1], None
            if isinstance(output, Tensor) and output.shape[:1] == step.receivers.shape:
                step.output = output.detach().clone()


def _callers() -> tuple[str, list[nn.Module]]:
    """The line that made the watched call, and the modules running, innermost first."""
    where, modules, frame = "", [], inspect.currentframe()
    while frame is not None and frame.f_code is not explain.__code__:
        if not frame.f_globals.get("__name__", "").startswith(_PLUMBING):
            where = where or f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
            if isinstance(owner := frame.f_locals.get("self"), nn.Module):
                modules.append(owner)
        frame = frame.f_back
    return where, modules
