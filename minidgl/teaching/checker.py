"""`check_layer`: test a layer, and for each failure give a smallest graph and a likely cause."""

import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from minidgl.base import DGLError, check_option
from minidgl.graph import Graph
from minidgl.teaching import properties
from minidgl.teaching.cases import Case, Cases
from minidgl.teaching.operator_steps import Dice
from minidgl.teaching.properties import Fault
from minidgl.teaching.replay import sandbox
from minidgl.teaching.text import hanging, plural, printable
from minidgl.teaching.trial import Crashed, Layer, Refused, Trial, parameters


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

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        count = len(self.passed) + len(self.failures)
        score = f"{len(self.passed)} of {plural(count, 'check')} passed."
        return printable("\n".join([*self.lines, score]))

    def require(self) -> None:
        """Raise an `AssertionError` that holds the whole report, if a check failed."""
        __tracebackhide__ = True  # pytest then points at the caller
        if not self:
            raise AssertionError(f"The layer fails {', '.join(self.failures)}.\n{self}")


def _neighbours(trial: Trial, case: Case) -> Fault | None:
    """A node is influenced by some other node"""
    for other in [case, *trial.cases.all]:  # one graph could hide it behind a ReLU
        with suppress(Refused, Crashed):
            if any(properties.influences(trial, other)):
                return None
    return Fault(
        "No node's output changes with another node's features, here or on any graph tried.",
        "The messages go nowhere: the layer returns the field that it sent and not the reduced "
        "one, or its message reads edges.dst where it should read edges.src.",
    )


CHECKS: dict[str, Callable[[Trial, Case], Fault | None]] = {
    "runs": properties.runs,
    "repeatable": properties.repeatable,
    "tidy": properties.tidy,
    "renumbering": properties.renumbering,
    "edge_order": properties.edge_order,
    "neighbours": _neighbours,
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
    skip += ["reference"] * (reference is None) + ["locality"] * (hops is None)
    skip += ["neighbours"] * (hops == 0)

    roots = [root for root in (layer, reference) if isinstance(root, nn.Module)]
    weights = [p for root in roots for p in root.parameters()]
    if any(map(nn.parameter.is_lazy, weights)):
        raise DGLError("A lazy module has no weights yet. Call the layer once, and then check it.")
    cases = Cases(in_feats, edge_feats, undirected, weights[0] if weights else torch.zeros(()))
    trial, report = Trial(layer, reference, hops, cases), Report()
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
        if "reference" not in skip:
            trial.share_weights()
        for name in CHECKS:
            if name not in skip:
                _check(name, trial, report)
    return report


def _check(name: str, trial: Trial, report: Report) -> None:
    test, tried = CHECKS[name], list[Case]()
    claim = f"{name}: {test.__doc__}".format(hops=plural(trial.hops or 0, "hop"))

    def fails(case: Case) -> Fault | None:
        with suppress(Refused, Crashed):
            fault = test(trial, case)
            tried.append(case)
            return fault
        return None

    # The other checks would blame the wrong thing for a layer that is broken or random.
    basics = [report.failures[key] for key in ("runs", "repeatable") if key in report.failures]
    blocked = any(failure.cause != properties.EMPTY_MAILBOX for failure in basics)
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
    report.failures[name] = Failure(seen, cause, case.graph(), case.x, case.w)
    report.lines.append(f"FAIL  {claim}")
    for label, text in ("graph", str(case)), ("seen", seen), ("likely cause", cause):
        start = f"{'':6}{label + ':':<14}"
        report.lines.append(hanging(start, text))
