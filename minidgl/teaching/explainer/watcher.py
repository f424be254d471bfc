"""The watcher of `explain`: it makes each call as it was asked for, and then looks into it."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from traceback import walk_stack
from types import CodeType
from typing import Any

from torch import Tensor, nn

from minidgl import record
from minidgl.core.udf import Selection
from minidgl.graph import Graph
from minidgl.nn import HeteroGraphConv
from minidgl.ops.definition import Definition
from minidgl.teaching.explainer.relations import Across
from minidgl.teaching.explainer.replay import Observed, snapshot
from minidgl.teaching.explainer.step import Step
from minidgl.teaching.naming import Nodes, name_of_module
from minidgl.teaching.sandbox import RngState


class Watcher:
    """Collects the steps of a call of `root`, which the function with code `entry` makes."""

    def __init__(self, root: object, nodes: Nodes, entry: CodeType) -> None:
        self.root, self.nodes, self.entry, self.steps = root, nodes, entry, list[Any]()
        self.result: Any = None  # of the latest call
        self.layer: nn.Module | None = None  # that of the latest step, until it returns
        self.open: list[Across] = []  # the calls over several relations that are running
        self.failed: Observed | None = None  # the latest call, if it was the engine's and raised

    def __call__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Selection):
            return self._engine(function, *args)
        if function.__name__ in ("multi_update_all", "_update_all"):
            return self._across(function, *inspect.signature(function).bind(*args, **kwargs).args)
        if not any(isinstance(x, Mapping) for x in (*args, *kwargs.values())):
            return self._op(function, *args, **kwargs)
        start = len(self.steps)
        with record.watching(self):  # scores by relation: the op calls itself on them all
            result = function(*args, **kwargs)
        for step in self.steps[start:]:
            step.title += ", over relations whose nodes and edges are numbered end to end"
        return result

    def _op(self, function: Any, *args: Any, **kwargs: Any) -> Tensor:
        """An operator is one kernel, which records nothing, and has a definition to replay."""
        rng, result = RngState(), function(*args, **kwargs)
        definition = function.definition(*args, **kwargs)
        call = record.Call(definition.name, None, [definition.name.removeprefix("ops.")])
        if definition.reduce is None:
            call.on_edges(result)
        self._add(Observed(definition, {"out": result}, call, rng, self._callers()[1]))
        return result

    def _engine(self, function: Callable[..., Any], on: Selection, *functions: Any) -> Any:
        _ = on.topology.src  # a part of a split graph refuses, which a replay would not report
        # Frames of their own, which a function's writes to `edges.data` do not reach.
        before = on._replace(src=on.src.copy(), dst=on.dst.copy(), edges=on.edges.copy())
        definition = Definition(function.__name__, before, *functions)
        call = record.Call("", None)
        self.failed = observed = Observed(definition, None, call, RngState(), self._callers()[1])
        with record.calls() as calls:
            self.result = result = function(on, *functions)
        self._add(observed._replace(result=dict(result), call=calls[-1]))
        return result

    def _add(self, observed: Observed) -> None:
        step = self.open[-1].step(observed) if self.open else Step(observed, self.nodes)
        self._put(len(self.steps), [step])
        whole = step.reducer and observed.definition.on.dst_ids is None
        self.failed, self.layer = None, observed.modules[0] if whole and observed.modules else None

    def unfinished(self, failed: Observed) -> tuple[list[Step], str]:
        """As much of a failed call as will run, and the stage at which it stops."""
        name, on, message, reduce, update = failed.definition
        # Leave out the last function, and then the one before.
        for stage, last in [("Update", reduce)] * (update is not None) + [("Reduce", None)]:
            step = Step(failed._replace(definition=Definition(name, on, message, last)), self.nodes)
            if name == "update_all" and step.has(step.node):
                step.later = lambda _: {}  # so that its values are shown as messages
                return [step], stage
        return [], "Message"

    def _across(self, function: Callable[..., Any], g: Graph, *args: Any) -> None:
        self.open.append(across := Across(g, self.nodes, len(self.steps)))
        multi = function.__name__ == "multi_update_all"
        try:
            with record.watching(self):
                function(g, *args[:2], *(map(across.recording, args[2:]) if multi else args[2:]))
        finally:
            self.open.pop()
        combine = across.multi_update_all if multi else across.update_all
        self._put(across.start, combine(self.steps[across.start :], *args))
        self.result, self.layer = across.result, None

    def _put(self, start: int, steps: list[Any], layer: nn.Module | None = None) -> None:
        """Put `steps` in place of those from `start` on, and tell new ones where they were made."""
        where, modules = self._callers()
        for step in set(steps) - set(self.steps[start:]):
            step.where = where
            step.layer = name_of_module(layer or modules[0], self.root) if layer or modules else ""
        self.steps[start:] = steps

    def entered(self, module: nn.Module, args: tuple) -> None:
        """A forward pre-hook, for every module."""
        given = args and isinstance(args[0], Graph)
        if record.is_watched() and given and isinstance(module, HeteroGraphConv):
            self.open.append(Across(args[0], self.nodes, len(self.steps), module))

    def returned(self, module: nn.Module, args: tuple, output: Any) -> None:
        """A forward hook, for every module."""
        if not record.is_watched():  # this is a replay, or another thread
            return
        if module is self.layer:
            step, self.layer = self.steps[-1], None
            if isinstance(output, Tensor) and output.shape[:1] == step.receivers.shape:
                step.output = output.detach().clone()
        if self.open and module is self.open[-1].layer:
            across = self.open.pop()
            self._put(across.start, across.convolution(self.steps[across.start :], output), module)
        elif self.open and args and isinstance(args[0], Graph) and isinstance(output, Tensor):
            # One relation's layer has returned. Of nested modules, the outermost comes last.
            self.open[-1].results[args[0].canonical_etypes[0]] = snapshot({"out": output})

    def _callers(self) -> tuple[str, list[nn.Module]]:
        """The line that made the watched call, and the modules running, innermost first."""
        where, modules = "", []
        for frame, line in walk_stack(inspect.currentframe()):
            if frame.f_code is self.entry:
                break
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            owner: Any = frame.f_locals.get("self")
            is_layer = isinstance(owner, nn.Module) and package != "torch"
            modules += [owner] * is_layer
            if is_layer or package not in ("minidgl", "torch"):
                where = where or f"{Path(frame.f_code.co_filename).name}:{line}"
        return where, modules
