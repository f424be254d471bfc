"""What every message-passing layer should do. Each test returns what it saw go wrong, or None."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.teaching.cases import Case
from minidgl.teaching.causes import why_different
from minidgl.teaching.panels import numbers
from minidgl.teaching.pictures import depths
from minidgl.teaching.trial import (
    Crashed,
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


CRASHES = {
    r"reduce over dim=1": "Wrong axis: the mailbox is (nodes, messages, features), so reduce "
    "over dim=1.",
    r"take \.values": "max and min over a dim return (values, indices): take .values.",
    r"There is no field|reads the message": "A field's name is misspelt, or it was never stored.",
    r"must match the size|broadcast": "Shapes do not line up. A number per node or edge needs a "
    "last axis, as in degree.unsqueeze(1), to scale rows of features.",
    r"cannot be multiplied|graph and layer need": "A width is wrong: check that in_feats is the "
    "layer's, and that each weight fits what it gets. A cat of two rows is twice as wide.",
    r"returned None": "forward has no return statement.",
    r"": "Read the error above. If only some graphs bring it about, look for a squeeze() without "
    "a dim, or for code that expects every node to have edges.",
}
EMPTY_MAILBOX = (
    "Without edges, the reducer is tried on a mailbox of 0 nodes, and it fails on that. "
    "Write flatten(1) in place of view(n, -1)."
)


def runs(trial: Trial, case: Case) -> Fault | None:
    """It runs, and returns a row for each node"""
    try:
        run(trial.layer, case)
    except Crashed as error:
        seen = str(error)
        if not case.edges and "There is no field" in seen and not runs(trial, case.looped()):
            return Fault(seen, EMPTY_MAILBOX)
        return Fault(seen, next(cause for key, cause in CRASHES.items() if re.search(key, seen)))
    return None


def _changed(before: Tensor, after: Tensor, how: str, cause: str) -> Fault | None:
    if before.shape != after.shape:
        return Fault(f"The shape is {tuple(before.shape)}, but {tuple(after.shape)} {how}.", cause)
    for node in differing(after, before):
        was, now = numbers(before[node]), numbers(after[node])
        return Fault(f"Node {node} gives {was}, but {now} {how}.", cause)
    return None


def repeatable(trial: Trial, case: Case) -> Fault | None:
    """The same input gives the same output"""
    cause = (
        "Something is random even in eval mode: F.dropout without training=self.training, or "
        "weights that are made in forward and not in __init__."
    )
    return _changed(run(trial.layer, case), run(trial.layer, case), "the second time", cause)


def tidy(trial: Trial, case: Case) -> Fault | None:
    """It leaves the graph and the input as they were"""
    g, x = case.graph(), case.x.clone()
    topology = g.topology
    with torch.no_grad():
        call(trial.layer, g, x, None if case.w is None else case.w.clone())
    if not torch.equal(x, case.x):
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
        moved = run(trial.layer, case.with_nodes(order))[torch.tensor(order).argsort()]
        if fault := _changed(out, moved, f"when the nodes are taken in the order {order}", cause):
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
        if fault := _changed(out, moved, f"when the edges are taken in the order {order}", cause):
            return fault
    return None


def influences(trial: Trial, case: Case) -> Iterator[tuple[int, int]]:
    """The pairs of different nodes (u, v) for which changing u's features changes v's output."""
    out = run(trial.layer, case)
    for u in range(len(case.x)):
        x = case.x.clone()
        x[u] = 1 - 2 * x[u]
        yield from ((u, v) for v in differing(run(trial.layer, case._replace(x=x)), out) if v != u)


def locality(trial: Trial, case: Case) -> Fault | None:
    """A node is influenced only from within {hops}"""
    assert trial.hops is not None
    g, n = case.graph(), len(case.x)
    reach = [depths(g, v, n).tolist() for v in range(n)]
    for u, v in influences(trial, case):
        if not 0 <= reach[v][u] <= trial.hops:
            path = f"is {reach[v][u]} hops away" if reach[v][u] > 0 else "has no path to it"
            seen = f"Node {v}'s output changes with the features of node {u}, which {path}."
            return Fault(seen, lambda: _why_not_local(trial))
    return None


def _why_not_local(trial: Trial) -> str:
    along = against = True
    for case in trial.cases.all:
        g, n = case.graph(), len(case.x)
        reach = [depths(g, v, n) >= 0 for v in range(n)]
        try:
            pairs = list(influences(trial, case))
        except (Refused, Crashed):  # other tests report these
            continue
        along &= all(reach[v][u] for u, v in pairs)
        against &= all(reach[u][v] for u, v in pairs)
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
    for node in (~out.isfinite()).reshape(len(out), -1).any(1).nonzero()[:, 0].tolist():
        return f"Node {node} gives {numbers(out[node])}."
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
    if same(ours, theirs) or not (ours.isfinite().all() and theirs.isfinite().all()):
        return None
    fault = _changed(ours, theirs, "in the reference", "")
    return fault and Fault(fault.seen, lambda: why_different(trial, ours.shape != theirs.shape))
