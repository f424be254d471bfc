"""The watcher of `explain`: it makes each call as it was asked for, and then looks into it."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

from torch import Tensor, nn

from minidgl import nn as layers
from minidgl import record
from minidgl.graph import Graph
from minidgl.teaching.naming import Choice
from minidgl.teaching.operator_steps import Dice, Seen, as_they_are, job_of
from minidgl.teaching.relations import Across
from minidgl.teaching.step import Step

# The frames of these modules lie between a caller's line and the watcher.
_PLUMBING = tuple(
    f"minidgl.{name}"
    for name in (
        "graph",
        "methods",
        "hetero",
        "core.engine",
        "plugins",
        "record",
        "ops",
        "teaching",
    )
)


class Watcher:
    """Collects the steps of a call of `root`, which the function with code `entry` makes."""

    def __init__(self, root: Any, node: Choice | None, entry: CodeType) -> None:
        named = root.named_modules() if isinstance(root, nn.Module) else ()
        self.paths = {module: path for path, module in named}
        self.node, self.entry, self.steps = node, entry, list[Any]()
        self.result: Any = None
        self.layer: nn.Module | None = None  # that of the latest step, until it returns
        self.held: list[Seen] | None = None  # inside a call over several relations, its calls
        self.layers: list[tuple[nn.Module, Across, int]] = []  # each running `HeteroGraphConv`

    def __call__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if function.__name__ in ("multi_update_all", "_update_all"):
            return self._across(function, *args, **kwargs)
        if any(isinstance(x, Mapping) for x in (*args, *kwargs.values())):  # scores by relation
            start = len(self.steps)
            with record.watching(self):
                result = function(*args, **kwargs)
            for step in self.steps[start:]:
                step.title += ", over relations whose nodes and edges are numbered end to end"
            return result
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
        where, modules = self._callers()
        seen, self.layer = Seen(job, fields, call, dice, modules), None
        if self.held is not None:
            self.held.append(seen)
            return result
        step = self.layers[-1][1].step(seen) if self.layers else Step(seen, self.node)
        self._add([step], where, modules)
        if modules and job.reduce and job.on.dst_ids is None:
            self.layer = modules[0]
        return result

    def _across(self, function: Callable[..., Any], g: Graph, *args: Any, **kwargs: Any) -> None:
        across, outer, self.held = Across(g, self.node), self.held, []
        try:
            if function.__name__ == "_update_all":
                with record.watching(self):
                    function(g, *args)
                found = across.update_all(self.held, *args)
            else:
                bound = inspect.signature(function).bind(g, *args, **kwargs)
                _, functions, how, update = (*bound.args, None)[:4]
                with record.watching(self):
                    function(g, functions, how, across.noting(update))
                found = across.multi_update_all(self.held, how)
        finally:
            self.held = outer
        self.result = across.result
        self._add(found, *self._callers())

    def _add(self, steps: list[Any], where: str, modules: list[nn.Module]) -> None:
        for step in steps:
            step.where = where
            if modules:
                kind, path = type(modules[0]).__name__, self.paths.get(modules[0])
                step.layer = f"{path} ({kind})" if path else kind
        self.steps += steps

    def entered(self, module: nn.Module, args: tuple) -> None:
        """A forward pre-hook, for every module."""
        given = args and isinstance(args[0], Graph)
        if record.is_watched() and given and isinstance(module, layers.HeteroGraphConv):
            self.layers.append((module, Across(args[0], self.node), len(self.steps)))

    def returned(self, module: nn.Module, args: tuple, output: Any) -> None:
        """A forward hook, for every module."""
        if not record.is_watched():  # this is a replay, or another thread
            return
        if module is self.layer:
            step, self.layer = self.steps[-1], None
            if isinstance(output, Tensor) and output.shape[:1] == step.receivers.shape:
                step.output = output.detach().clone()
        if not self.layers:
            return
        layer, across, start = self.layers[-1]
        if module is layer:
            self.layers.pop()
            self.steps[start:], found = across.layer(self.steps[start:], layer.aggregate, output)
            self._add(found, self._callers()[0], [layer])
        elif any(module is child for child in layer.mods.modules()) and isinstance(output, Tensor):  # type: ignore[union-attr]
            across.note_output(args, output)

    def _callers(self) -> tuple[str, list[nn.Module]]:
        """The line that made the watched call, and the modules running, innermost first."""
        where, modules, frame = "", [], inspect.currentframe()
        while frame is not None and frame.f_code is not self.entry:
            if not frame.f_globals.get("__name__", "").startswith(
                (*_PLUMBING, "torch.nn.modules.module")
            ):
                where = where or f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
                if isinstance(owner := frame.f_locals.get("self"), nn.Module):
                    modules.append(owner)
            frame = frame.f_back
        return where, modules
