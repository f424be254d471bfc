"""`check_layer`: test a layer, and for each failure give a smallest graph and a likely cause."""

import inspect
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn

from minidgl.base import DGLError, check_option
from minidgl.graph import Graph
from minidgl.teaching import properties
from minidgl.teaching.cases import Case, Cases, Per
from minidgl.teaching.operator_steps import Dice
from minidgl.teaching.properties import Fault
from minidgl.teaching.replay import sandbox
from minidgl.teaching.text import hanging, plural, printable
from minidgl.teaching.trial import Crashed, Layer, Refused, Trial, parameters, rows_of

Forbidden = Callable[..., Any] | ModuleType


class Failure(NamedTuple):
    """A check that failed. `layer(graph, x)` shows it; `edge_x` is the third argument, if any."""

    seen: str
    cause: str
    graph: Graph
    x: Tensor
    edge_x: Tensor | None


@dataclass(repr=False)
class Report:
    """The outcome of `check_layer`. It is true if nothing failed, and prints as a checklist."""

    passed: list[str] = field(default_factory=list)
    """The names of the checks that passed."""
    failures: dict[str, Failure] = field(default_factory=dict)
    """The checks that failed, by name."""
    lines: list[str] = field(default_factory=list)
    mark: float = 0.0
    """From 0 to 1. A layer starts at 1 if it computes the right thing, at 0.8 if one usual repair
    would make it so, and else at 0.5. Each failed check costs 0.1, down to 0.2. A layer that
    ignores the graph gets 0.1, and one that does not run, or calls what is forbidden, 0."""

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        count = len(self.passed) + len(self.failures)
        score = f"{len(self.passed)} of {plural(count, 'check')} passed. Mark: {self.mark:g}."
        return printable("\n".join([*self.lines, score]))

    def require(self) -> None:
        """Raise an `AssertionError` that holds the whole report, if a check failed."""
        __tracebackhide__ = True  # pytest then points at the caller
        if not self:
            raise AssertionError(f"The layer fails {', '.join(self.failures)}.\n{self}")


CHECKS: dict[str, Callable[[Trial, Case], Fault | None]] = {
    "runs": properties.runs,
    "repeatable": properties.repeatable,
    "tidy": properties.tidy,
    "renumbering": properties.renumbering,
    "edge_order": properties.edge_order,
    "neighbours": properties.neighbours,
    "locality": properties.locality,
    "finite": properties.finite,
    "gradients": properties.gradients,
    "reference": properties.reference,
}


def check_layer(
    layer: Layer,
    in_feats: int,
    reference: Layer | None = None,
    *,
    hops: int | None = 1,
    edge_feats: int | None = None,
    undirected: bool = False,
    skip: Collection[str] = (),
    per: Per | None = None,
    forbid: Forbidden | Collection[Forbidden] = (),
) -> Report:
    """Test `layer(g, x)`, with `x` of shape `(nodes, in_feats)`, on small graphs.

    Args:
        layer: A module or a function. A module is tested in eval mode, and left as it was.
        in_feats: The width of `x`.
        reference: A layer to agree with. If it is a module, it borrows the layer's weights.
        hops: How far influence may travel; None for any distance.
        edge_feats: If given, the call is `layer(g, x, w)`, with `w` of shape `(edges, edge_feats)`.
        undirected: Use only graphs in which every edge has its opposite.
        skip: Names of checks to leave out.
        per: What the output has a row for: "node", "edge", or for a readout "graph". By default,
            whichever the reference returns, or without one the layer.
        forbid: Layer classes, functions or packages that the layer must not call, such as
            `GraphConv` or all of `minidgl.nn`. The reference may.

    >>> from minidgl.nn import GraphConv
    >>> check_layer(GraphConv(3, 2), in_feats=3).require()
    """
    for name, value in ("layer", layer), ("reference", layer if reference is None else reference):
        if not callable(value) or isinstance(value, type):
            raise DGLError(f"{name} is {value!r}; give a layer, such as GraphConv(3, 2).")
    sizes = ("in_feats", in_feats or -1, 1), ("hops", hops, 0), ("edge_feats", edge_feats, 1)
    for name, size, least in sizes:
        if size is not None and (not isinstance(size, int) or size < least):
            raise DGLError(f"{name} must be an integer of at least {least}.")
    skip = [skip] if isinstance(skip, str) else list(skip)
    for name in skip:
        check_option("skip", name, CHECKS)
    if per is not None:
        check_option("per", per, get_args(Per))
    forbidden = list(forbid) if isinstance(forbid, Collection) else [forbid]
    for x in forbidden:
        if not inspect.ismodule(x) and not hasattr(getattr(x, "forward", x), "__code__"):
            raise DGLError(f"forbid is {forbid!r}; give classes of layers, functions or packages.")
    skip += ["reference"] * (reference is None) + ["locality"] * (hops is None)
    skip += ["neighbours"] * (hops == 0)

    roots = [root for root in (layer, reference) if isinstance(root, nn.Module)]
    weights = [p for root in roots for p in root.parameters()]
    if any(map(nn.parameter.is_lazy, weights)):
        raise DGLError("A lazy module has no weights yet. Call the layer once, and then check it.")
    like, report = weights[0] if weights else torch.zeros(()), Report()
    cases = partial(Cases, in_feats, edge_feats, undirected, like)
    with ExitStack() as stack, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        stack.enter_context(sandbox(Dice(), [m for root in roots for m in root.modules()]))
        torch.manual_seed(0)
        for root in roots:
            root.eval()
        for weight in weights:
            stack.callback(setattr, weight, "data", weight.data)
        if reference is None or isinstance(reference, nn.Module):  # a function may hold copies
            for weight in parameters(layer).values():  # a bias that starts at 0 would hide faults
                weight.data = weight.data + 0.2 * torch.randn_like(weight)
        per = per or rows_of(layer if reference is None else reference, cases("node"))
        trial = Trial(layer, reference, hops, cases(per), forbidden)
        broken = _is_broken(trial)
        uses_graph = not broken and not properties.neighbours(trial, trial.cases.all[0])
        if "reference" not in skip:
            # A layer that ignores the graph needs no weights that fit to be given its mark.
            with suppress(*[DGLError] * (not uses_graph and hops != 0)):
                trial.share_weights()
        for name in CHECKS:
            if name not in skip:
                # Other checks would blame the wrong thing for a layer that is broken or random.
                blocked = name != "runs" and (broken or "repeatable" in report.failures)
                _check(name, trial, report, blocked)
    if not broken:
        excused = hops == 0 or "reference" in report.passed
        report.mark = _mark(report) if uses_graph or excused else 0.1
    return report


def _is_broken(trial: Trial) -> bool:
    """Whether the layer fails on half of the graphs that it accepts, or calls what is forbidden."""
    faults = []
    for case in trial.cases.all:
        with suppress(Refused):
            faults.append(properties.runs(trial, case))
    causes = [fault.cause for fault in faults if fault]
    return 2 * len(causes) >= len(faults) or properties.FORBIDDEN in causes


def _mark(report: Report) -> float:
    wrong = report.failures.keys() - {"runs", "tidy", "finite", "gradients"}
    cause = report.failures["reference"].cause if "reference" in wrong else ""
    near = cause and not cause.startswith(("None of", "Wrong axis"))
    start = 0.8 if near else 0.5 if wrong else 1
    return round(max(start - 0.1 * len(report.failures), 0.2), 2)


def _check(name: str, trial: Trial, report: Report, blocked: bool) -> None:
    test, tried, per = CHECKS[name], list[Case](), trial.cases.per
    reach = "the same graph" if per == "graph" else plural(trial.hops or 0, "hop")
    claim = f"{name}: {test.__doc__}".format(reach=reach, per=per)

    def fails(case: Case) -> Fault | None:
        with suppress(Refused, Crashed):
            fault = test(trial, case)
            tried.append(case)
            return fault
        return None

    pair = [trial.cases.make(2, [(0, 1)], undirected=True)]
    cases = [] if blocked else pair if name == "neighbours" else trial.cases.all
    case, first = next(((c, fault) for c in cases if (fault := fails(c))), (None, None))
    if case is None or first is None:
        report.lines.append(f"{'ok  ' if tried else 'skip'}  {claim}")
        report.passed += [name] * bool(tried)
        return

    def fails_alike(case: Case) -> bool:
        return bool(
            (fault := fails(case)) and (callable(first.cause) or fault.cause == first.cause)
        )

    if name != "neighbours":
        case = trial.cases.smallest(case, fails_alike)
    seen, cause = fails(case) or first
    cause = cause if isinstance(cause, str) else cause()
    report.failures[name] = Failure(seen, cause, *case.inputs())
    report.lines.append(f"FAIL  {claim}")
    for label, text in ("graph", str(case)), ("seen", seen), ("likely cause", cause):
        start = f"{'':6}{label + ':':<14}"
        report.lines.append(hanging(start, text))
