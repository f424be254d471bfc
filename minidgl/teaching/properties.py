"""What every message-passing layer should do. Each test returns what it saw go wrong, or None."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.teaching.cases import Case
from minidgl.teaching.causes import why_different
from minidgl.teaching.degrees import why_scaled
from minidgl.teaching.pictures import depths
from minidgl.teaching.text import numbers
from minidgl.teaching.trial import (
    Crashed,
    Layer,
    Refused,
    Trial,
    call,
    differing,
    parameters,
    run,
    run_all,
    same,
)


class Fault(NamedTuple):
    """What was seen, and its likely cause, which may be left to work out until it is wanted."""

    seen: str
    cause: str | Callable[[], str]


FORBIDDEN = "The task is to write this yourself, without that part of the library."
CRASHES = {
    r"which is forbidden": FORBIDDEN,
    r"reduce over dim=1": "Wrong axis: the mailbox is (nodes, messages, features), so reduce "
    "over dim=1.",
    r"take \.values": "max and min over a dim return (values, indices): take .values.",
    r"There is no field|reads the message": "A field's name is misspelt, or it was never stored.",
    r"must match the size|broadcast": "Shapes do not line up. A number per node or edge needs a "
    "last axis, as in degree.unsqueeze(1), to scale rows of features.",
    r"cannot be multiplied|graph and layer need": "A width is wrong: check that in_feats is the "
    "layer's, and that each weight fits what it gets. A cat of two rows is twice as wide.",
    r"^NotImplementedError": "Not started: put your code in place of `raise NotImplementedError`.",
    r"returned None": "forward has no return statement.",
    r"not a row for each graph": "A readout gives a row for each graph of a batch: reduce with "
    "minidgl.sum_nodes, or over x.split(g.batch_num_nodes().tolist()).",
    r"": "Read the error above. If only some graphs bring it about, look for a squeeze() without "
    "a dim, or for code that expects every node to have edges.",
}
EMPTY_MAILBOX = (
    "Without edges, the reducer is tried on a mailbox of 0 nodes, and it fails on that. "
    "Write flatten(1) in place of view(n, -1)."
)


@contextmanager
def _forbidding(forbidden: Collection[Any]) -> Iterator[None]:
    """Raise `Crashed` if the block runs code of these classes, functions or packages.

    A profiler sees each call, however it is reached: by a subclass, `.forward` or a closure.
    """
    packages = tuple(f"{x.__name__}." for x in forbidden if inspect.ismodule(x))
    functions = [getattr(x, "forward", x) for x in forbidden if not inspect.ismodule(x)]
    codes, used = {inspect.unwrap(f).__code__ for f in functions}, list[str]()

    def profile(frame: FrameType, event: str, _: object) -> None:
        if frame.f_code in codes or f"{frame.f_globals.get('__name__')}.".startswith(packages):
            used.append(frame.f_code.co_qualname)

    before = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(before)
        if used:
            raise Crashed(f"The layer calls {used[0]}, which is forbidden.")


def runs(trial: Trial, case: Case) -> Fault | None:
    """It runs, and returns a row for each {per}"""
    try:
        with _forbidding(trial.forbidden) if trial.forbidden else nullcontext():
            run(trial.layer, case)
    except Crashed as error:
        seen = str(error)
        if not case.edges and "There is no field" in seen and not runs(trial, case.looped()):
            return Fault(seen, EMPTY_MAILBOX)
        return Fault(seen, next(cause for key, cause in CRASHES.items() if re.search(key, seen)))
    return None


def _changed(case: Case, before: Tensor, after: Tensor, how: str, cause: str) -> Fault | None:
    if before.shape != after.shape:
        return Fault(f"The shape is {tuple(before.shape)}, but {tuple(after.shape)} {how}.", cause)
    for i in differing(after, before):
        was, now = numbers(before[i]), numbers(after[i])
        return Fault(f"{case.row(i)} gives {was}, but {now} {how}.", cause)
    return None


def repeatable(trial: Trial, case: Case) -> Fault | None:
    """The same input gives the same output"""
    cause = (
        "Something is random even in eval mode: F.dropout without training=self.training, or "
        "weights that are made in forward and not in __init__."
    )
    return _changed(case, run(trial.layer, case), run(trial.layer, case), "the second time", cause)


def tidy(trial: Trial, case: Case) -> Fault | None:
    """It leaves the graph and the input as they were"""
    g, x, w = case.inputs()
    topology, before = g.topology, x.clone()
    call(trial.layer, g, x, w)
    if not torch.equal(x, before):
        return Fault("x has changed.", "An operation in place: write x = x * c for x *= c.")
    left = [*g.ndata, *g.edata]
    if left or g.topology is not topology:
        seen = f"The graph now has the fields {left}." if left else "The graph has other edges."
        return Fault(seen, "No local scope: put the work inside `with g.local_scope():`.")
    return None


def _orders(count: int) -> Iterator[list[int]]:
    """Backwards, and moved round by one: between them, every item changes its place."""
    yield list(range(count))[::-1]
    yield [*range(1, count), 0][:count]


def renumbering(trial: Trial, case: Case) -> Fault | None:
    """Renumbering the nodes renumbers the output"""
    out = run(trial.layer, case)
    cause = (
        "The result depends on node ids. Look for a row picked by its number, such as x[0], for "
        "a view or reshape that mixes rows (to swap axes, transpose), or for ids used as values."
    )
    for order in _orders(len(case.x)):
        moved = run(trial.layer, case.with_nodes(order))
        moved = moved if case.per == "edge" else moved[torch.tensor(order).argsort()]
        if fault := _changed(case, out, moved, f"with the nodes in the order {order}", cause):
            return fault
    return None


def edge_order(trial: Trial, case: Case) -> Fault | None:
    """The order of the edges does not matter"""
    out = run(trial.layer, case)
    cause = (
        "The reducer depends on the order of the mailbox, as mailbox[:, 0] or an LSTM does. "
        "Use a sum, mean, max or min over dim=1. In a loop over edges, write += and not =."
    )
    for order in _orders(len(case.edges)):
        moved = run(trial.layer, case.with_edges(order))
        moved = moved[torch.tensor(order).argsort()] if case.per == "edge" else moved
        if fault := _changed(case, out, moved, f"with the edges in the order {order}", cause):
            return fault
    return None


def _seeded(layer: Layer) -> Layer:
    """`layer` with the same random numbers in each call, so that dropout is no influence."""
    return lambda *args: torch.default_generator.manual_seed(0) and layer(*args)


def influences(trial: Trial, case: Case) -> Iterator[tuple[int, int]]:
    """The pairs of a node and a row of the output, not its own, that changes with its features."""
    layer = _seeded(trial.layer)
    out = run(layer, case)
    for u in range(len(case.x)):
        x = case.x.clone()
        x[u] = 1 - 2 * x[u]
        changed = run(layer, case._replace(x=x))
        rows = differing(changed, out) if changed.shape == out.shape else []
        yield from ((u, i) for i in rows if i != u or case.per == "edge")


def neighbours(trial: Trial, case: Case) -> Fault | None:
    """It uses the graph: a node has influence beyond its own row, by way of the edges"""
    layer, heard, rewired = _seeded(trial.layer), False, False
    for other in [case, *trial.cases.all]:  # one graph could hide either behind a ReLU
        with suppress(Refused, Crashed):
            heard = heard or any(influences(trial, other))
            moved = other.with_nodes(range(len(other.x))[::-1]).inputs()[0]
            before, after = call(layer, *other.inputs()), call(layer, moved, *other.inputs()[1:])
            rewired = rewired or not same(before[0], after[0])
        if heard and rewired:
            return None
    if heard:
        return Fault(
            "The output stays the same when the nodes are linked in another way.",
            "The layer ignores the graph: it mixes rows by their position, or all of them alike.",
        )
    return Fault(
        "No output changes with another node's features, here or on any graph tried.",
        "The messages go nowhere: the layer returns the field that it sent and not the reduced "
        "one, or its message reads edges.dst where it should read edges.src.",
    )


def _distances(case: Case) -> Tensor:
    """The hops from each node to each node, as `[to, from]`; infinite where there is no path."""
    g, n = case.graph(), len(case.x)
    found = torch.stack([depths(g, v, n) for v in range(n)]).float()
    return found.masked_fill(found < 0, torch.inf)


def locality(trial: Trial, case: Case) -> Fault | None:
    """Influence comes only from within {reach}"""
    far, hops = _distances(case), trial.hops or 0
    if case.per == "edge":  # from the nearer end
        far = torch.minimum(*(far[ends] for ends in case.graph().edges()))
    for u, i in influences(trial, case):
        if case.per == "graph" and not any({u, i} <= {*part} for part in case.parts()):
            seen = f"{case.row(i)} changes with the features of node {u}, of another graph."
            return Fault(seen, "Something mixes the batch, such as a softmax or mean over dim=0.")
        if case.per != "graph" and far[i, u] > hops:
            path = "has no path to it" if far[i, u].isinf() else f"is {far[i, u]:.0f} hops away"
            seen = f"{case.row(i)}'s output changes with the features of node {u}, which {path}."
            return Fault(seen, lambda: _why_not_local(trial))
    return None


def _why_not_local(trial: Trial) -> str:
    along = against = trial.cases.per == "node"
    for case in trial.cases.all if along else ():
        with suppress(Refused, Crashed):  # other tests report these
            reach, pairs = _distances(case).isfinite(), list(influences(trial, case))
            along &= all(reach[v, u] for u, v in pairs)
            against &= all(reach[u, v] for u, v in pairs)
    if along:
        return "There are more rounds of messages than expected. If that is meant, pass hops=."
    if against:
        return (
            "Source and destination are swapped: messages run against the edges. Look for a "
            "reversed graph, or for a matrix that needs transposing."
        )
    return (
        "Wrong axis: something mixes unrelated nodes, such as a softmax, mean or norm over dim=0 "
        "or over a whole tensor. In a mailbox, the messages are along dim=1."
    )


def _weighted(out: Tensor) -> Tensor:
    """The terms of a loss in which no output is like another, so that gradients cannot cancel."""
    return out * torch.arange(1, out.numel() + 1, device=out.device).cos().view(out.shape)


def _gradients(trial: Trial, case: Case) -> tuple[Tensor, dict[str, Tensor], set[Tensor]]:
    """The output; the gradients that exist, by name; and the weights behind any of the outputs."""
    x = case.x.clone().requires_grad_()
    wanted = {"x": x} | {k: p for k, p in parameters(trial.layer).items() if p.requires_grad}
    with torch.enable_grad():
        out, *others = run_all(trial.layer, case._replace(x=x))
        weights = _leaves([out, *others]) - {x}
        if not out.requires_grad:
            return out, {}, weights
        try:
            found = torch.autograd.grad(_weighted(out).sum(), [*wanted.values()], allow_unused=True)
        except RuntimeError as error:
            raise Crashed(f"RuntimeError: {error}") from error
    return out, {name: grad for name, grad in zip(wanted, found) if grad is not None}, weights


def _leaves(outputs: list[Any]) -> set[Tensor]:
    """The tensors to which a backward pass from `outputs` would give a `.grad`."""
    seen, stack = set(), [getattr(out, "grad_fn", None) for out in outputs]
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            stack += [parent for parent, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


def _not_finite(trial: Trial, case: Case) -> str | None:
    out = run(trial.layer, case)
    for i, *_ in (~out.isfinite()).nonzero().tolist():
        return f"{case.row(i)} gives {numbers(out[i])}."
    names = [k for k, x in _gradients(trial, case)[1].items() if not x.isfinite().all()]
    return f"The gradient of {names[0]} is not finite." if names else None


def finite(trial: Trial, case: Case) -> Fault | None:
    """Outputs and gradients are finite, on isolated nodes too"""
    if (seen := _not_finite(trial, case)) is None:
        return None
    # A loop where an in-edge or an out-edge is lacking cures a degree of 0, and nothing else.
    g = case.graph()
    lacking = (g.in_degrees() * g.out_degrees() == 0).nonzero()[:, 0].tolist()
    loops = [len(case.edges) + v for v in lacking]
    if loops and not _not_finite(trial, case.looped().with_edges([*range(g.num_edges()), *loops])):
        return Fault(seen, "A division by a degree of 0: use clamp(min=1), or add self-loops.")
    return Fault(seen, "Look for a division, log or square root at 0, or the std of one message.")


def gradients(trial: Trial, case: Case) -> Fault | None:
    """Gradients reach the input and every parameter"""
    cut = "Something cuts the gradient: detach(), .data, .numpy(), torch.tensor(x) or no_grad."
    run(trial.layer, case)  # a crash in any mode is another test's to report
    try:
        out, found, weights = _gradients(trial, case)
    except Crashed as error:
        in_place = "An operation in place, such as +=, overwrote a value that the gradient needs."
        return Fault(str(error), in_place if "inplace" in str(error) else cut)
    if not case.edges:  # without messages, some weights rightly play no part
        return None
    if "x" not in found:
        return Fault("The input gets no gradient.", cut)
    own = parameters(trial.layer)
    if unused := [name for name, p in own.items() if p.requires_grad and p not in weights]:
        cause = f"They are made in __init__, but forward never uses them. Or else: {cut.lower()}"
        return Fault(f"These parameters get no gradient: {', '.join(unused)}.", cause)
    if isinstance(trial.layer, nn.Module) and (strays := len(weights - set(own.values()))):
        return Fault(
            f"{strays} of the weights in use are not in layer.parameters(), so would not train.",
            "Keep modules in an nn.ModuleList, not a plain list, and tensors in an nn.Parameter.",
        )
    # Slopes measured on both sides, at two distances, so that a kink cannot pass for a fault.
    direction, terms = _weighted(torch.ones_like(case.x)), _weighted(out.detach().double())
    claims = found["x"] * direction
    claimed = float(claims.sum())
    for step in 1e-3, -1e-3, 1e-2, -1e-2:
        moved = run(trial.layer, case._replace(x=case.x + step * direction)).double()
        slope = float((_weighted(moved) - terms).sum()) / step
        noise = 1e-6 * float(terms.abs().sum()) / abs(step)
        if not abs(slope - claimed) > 0.1 * float(claims.abs().sum()) + noise:
            return None
    return Fault(f"A slope is {slope:.3g} when measured, but {claimed:.3g} by autograd.", cut)


def reference(trial: Trial, case: Case) -> Fault | None:
    """It agrees with the reference"""
    assert trial.reference is not None
    ours = run(trial.layer, case)
    try:
        theirs = run(trial.reference, case)
    except Crashed as error:
        raise DGLError(f"The reference fails on {case}. {error}") from error
    g = case.graph()  # a division by a degree of 0 is for `finite` to report
    excused = not ours.isfinite().all() and (g.in_degrees() * g.out_degrees() == 0).any()
    if excused or not theirs.isfinite().all():
        return None
    fault = _changed(case, ours, theirs, "in the reference", "")
    return fault and Fault(fault.seen, lambda: _why(trial, ours.shape != theirs.shape))


def _why(trial: Trial, in_shape: bool) -> str:
    cause = why_different(trial, in_shape)
    return (cause.startswith(("None of", "Wrong normal")) and why_scaled(trial)) or cause
