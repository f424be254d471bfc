"""`check_layer`: test a layer, and for each failure give a smallest graph and a likely cause.

cases.py makes the graphs, trial.py runs a layer on them, properties.py has the ten checks, and
causes.py finds why a layer differs from its reference.
"""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, get_args
from warnings import catch_warnings

import torch
from torch import Tensor, nn

from minidgl.base import DGLError, check_count, check_option
from minidgl.graph import Graph
from minidgl.teaching.checker import causes, properties
from minidgl.teaching.checker.cases import Case, Cases, Per
from minidgl.teaching.checker.properties import CHECKS, Fault
from minidgl.teaching.checker.trial import Crashed, Forbidden, Layer, Refused, Trial, rows_of
from minidgl.teaching.sandbox import sandbox
from minidgl.teaching.text import hanging, plural, printable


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
    wanted = layer if reference is None else reference
    for name, value in ("layer", layer), ("reference", wanted):
        if not callable(value) or isinstance(value, type):
            raise DGLError(f"{name} is {value!r}; give a layer, such as GraphConv(3, 2).")
    check_count("in_feats", in_feats, 1)
    check_count("hops", hops or 0, 0)
    check_count("edge_feats", 1 if edge_feats is None else edge_feats, 1)
    skip = [skip] if isinstance(skip, str) else list(skip)
    for name in skip:
        check_option("skip", name, CHECKS)
    check_option("per", per, (None, *get_args(Per)))
    forbidden = list(forbid) if isinstance(forbid, Collection) else [forbid]
    skip += ["reference"] * (reference is None) + ["locality"] * (hops is None)
    skip += ["neighbours"] * (hops == 0)

    both = nn.ModuleList(x for x in (layer, reference) if isinstance(x, nn.Module))
    weights = [*both.parameters()]
    if any(map(nn.parameter.is_lazy, weights)):
        raise DGLError("A lazy module has no weights yet. Call the layer once, and then check it.")
    like, report = weights[0] if weights else torch.zeros(()), Report()
    cases = partial(Cases, in_feats, edge_feats, undirected, like)
    with ExitStack() as stack, sandbox(both), torch.no_grad(), catch_warnings(action="ignore"):
        torch.manual_seed(0)
        both.eval()
        for weight in weights:
            stack.callback(setattr, weight, "data", weight.data)
        trial = Trial(layer, wanted, hops, cases(per or rows_of(wanted, cases("node"))), forbidden)
        if reference is None or isinstance(reference, nn.Module):  # a function may hold copies
            for weight in trial.weights.values():  # a bias that starts at 0 would hide faults
                weight.data = weight.data + 0.2 * torch.randn_like(weight)
        _run_checks(trial, [name for name in CHECKS if name not in skip], report)
    return report


def _run_checks(trial: Trial, names: list[str], report: Report) -> None:
    outcomes = [_outcome("runs", trial, case) for case in trial.cases.all]
    crashes = [fault.cause for fault in outcomes if isinstance(fault, Fault)]
    broken = len(crashes) >= outcomes.count(True) or properties.FORBIDDEN in crashes
    pair = trial.cases.make(2, [(0, 1)], undirected=True)  # `neighbours` goes on to all the others
    uses_graph = trial.hops == 0 or _outcome("neighbours", trial, pair) is True
    if "reference" in names and isinstance(trial.reference, nn.Module):
        # A layer that ignores the graph needs no weights that fit to be given its mark.
        with suppress(*[DGLError] * (broken or not uses_graph)):
            trial.share_weights()
    for name in names:
        # Other checks would blame the wrong thing for a layer that is broken or random.
        blocked = name != "runs" and (broken or "repeatable" in report.failures)
        cases = trial.cases.all if name != "neighbours" else [pair]
        _check(name, trial, [] if blocked else cases, report)
    if not broken:
        report.mark = _mark(report) if uses_graph or "reference" in report.passed else 0.1


def _mark(report: Report) -> float:
    wrong = report.failures.keys() - {"runs", "tidy", "finite", "gradients"}
    cause = report.failures["reference"].cause if "reference" in wrong else causes.UNKNOWN
    no_repair = causes.UNKNOWN, causes.WRONG_SHAPE, causes.SEVERAL_MESSAGES
    start = 0.8 if cause not in no_repair else 0.5 if wrong else 1
    return round(max(start - 0.1 * len(report.failures), 0.2), 2)


def _outcome(name: str, trial: Trial, case: Case) -> Fault | bool:
    """The fault; or else whether the check could be made, for the layer may refuse or crash."""
    try:
        CHECKS[name](trial, case)
    except (Fault, Refused, Crashed) as error:
        return error if isinstance(error, Fault) else False
    return True


def _check(name: str, trial: Trial, cases: list[Case], report: Report) -> None:
    per, tried = trial.cases.per, False
    reach = "the same graph" if per == "graph" else plural(trial.hops or 0, "hop")
    claim = f"{name}: {CHECKS[name].__doc__}".format(reach=reach, per=per)
    for case in cases:
        if isinstance(fault := _outcome(name, trial, case), Fault):
            break
        tried |= fault
    else:
        report.lines.append(f"{'ok  ' if tried else 'skip'}  {claim}")
        report.passed += [name] * tried
        return
    seen, cause = fault.seen, fault.cause

    def fails_alike(smaller: Case) -> bool:
        nonlocal seen, cause
        other = _outcome(name, trial, smaller)
        if not isinstance(other, Fault) or not (callable(cause) or other.cause == cause):
            return False
        seen, cause = other.seen, other.cause
        return True

    case = case if name == "neighbours" else trial.cases.smallest(case, fails_alike)
    cause = cause if isinstance(cause, str) else cause()
    report.failures[name] = Failure(seen, cause, *case.inputs())
    report.lines.append(f"FAIL  {claim}")
    for label, text in ("graph:", str(case)), ("seen:", seen), ("likely cause:", cause):
        report.lines.append(hanging(f"{'':6}{label:<14}", text))
