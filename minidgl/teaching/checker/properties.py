"""What every message-passing layer should do. Each test raises a `Fault` if it does not.

A test's docstring is its line in the report.
"""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.resources import files

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.teaching.checker import causes
from minidgl.teaching.checker.cases import Case
from minidgl.teaching.checker.trial import Crashed, Refused, Trial, call, differing, run_all, same
from minidgl.teaching.text import numbers
from minidgl.transforms.distances import shortest_dist


class Fault(Exception):
    """What was seen, and its likely cause, which may be left to work out until it is wanted."""

    def __init__(self, seen: str, cause: str | Callable[[], str]) -> None:
        self.seen, self.cause = seen, cause


CRASHES = tomllib.loads(files(__package__).joinpath("crashes.toml").read_text("utf-8"))
FORBIDDEN = CRASHES["which is forbidden"]
EMPTY_MAILBOX = (
    "Without edges, the reducer is tried on a mailbox of 0 nodes, and it fails on that. "
    "Write flatten(1) in place of view(n, -1)."
)


def runs(trial: Trial, case: Case) -> None:
    """It runs, and returns a row for each {per}"""
    try:
        trial.guarded(case)
    except Crashed as error:
        cause = next(cause for key, cause in CRASHES.items() if re.search(key, str(error)))
        if not case.edges and "There is no field" in str(error):
            with suppress(Crashed):
                trial.ours(case.looped())
                cause = EMPTY_MAILBOX
        raise Fault(str(error), cause) from error


def _expect_same(case: Case, a: Tensor, b: Tensor, how: str, cause: str | Callable) -> None:
    if a.shape != b.shape:
        raise Fault(f"The shape is {tuple(a.shape)}, but {tuple(b.shape)} {how}.", cause)
    for i in differing(b, a):
        raise Fault(f"{case.row(i)} gives {numbers(a[i])}, but {numbers(b[i])} {how}.", cause)


def repeatable(trial: Trial, case: Case) -> None:
    """The same input gives the same output"""
    cause = (
        "Something is random even in eval mode: F.dropout without training=self.training, or "
        "weights that are made in forward and not in __init__."
    )
    _expect_same(case, trial.ours(case), trial.ours(case), "the second time", cause)


def tidy(trial: Trial, case: Case) -> None:
    """It leaves the graph and the input as they were"""
    g, x, w = case.inputs()
    topology, before = g.topology, x.clone()
    call(trial.layer, g, x, w)
    if not torch.equal(x, before):
        raise Fault("x has changed.", "An operation in place: write x = x * c for x *= c.")
    if (left := [*g.ndata, *g.edata]) or g.topology is not topology:
        seen = f"The graph now has the fields {left}." if left else "The graph has other edges."
        raise Fault(seen, "No local scope: put the work inside `with g.local_scope():`.")


def _reordering(trial: Trial, case: Case, items: str, cause: str) -> None:
    """Put the "nodes" or "edges" backwards, and round by one: so every item changes its place."""
    out, on_edges = trial.ours(case), items == "edges"
    ids = [*range(len(case.edges if on_edges else case.x))]
    for order in ids[::-1], ids[1:] + ids[:1]:
        moved = trial.ours(case.with_edges(order) if on_edges else case.with_nodes(order))
        if on_edges == (case.per == "edge"):  # the output's rows have moved too
            moved = moved[torch.tensor(order).argsort()]
        _expect_same(case, out, moved, f"with the {items} in the order {order}", cause)


def renumbering(trial: Trial, case: Case) -> None:
    """Renumbering the nodes renumbers the output"""
    cause = (
        "The result depends on node ids. Look for a row picked by its number, such as x[0], for "
        "a view or reshape that mixes rows (to swap axes, transpose), or for ids used as values."
    )
    _reordering(trial, case, "nodes", cause)


def edge_order(trial: Trial, case: Case) -> None:
    """The order of the edges does not matter"""
    cause = (
        "The reducer depends on the order of the mailbox, as mailbox[:, 0] or an LSTM does. "
        "Use a sum, mean, max or min over dim=1. In a loop over edges, write += and not =."
    )
    _reordering(trial, case, "edges", cause)


def _influences(trial: Trial, case: Case) -> Iterator[tuple[int, int]]:
    """The pairs of a node and a row of the output, not its own, that changes with its features."""
    out = run_all(trial.seeded, case)[0]
    for u in range(len(case.x)):
        x = case.x.clone()
        x[u] = 1 - 2 * x[u]
        changed = run_all(trial.seeded, case._replace(x=x))[0]
        rows = differing(changed, out) if changed.shape == out.shape else []
        yield from ((u, i) for i in rows if i != u or case.per == "edge")


def neighbours(trial: Trial, case: Case) -> None:
    """It uses the graph: a node has influence beyond its own row, by way of the edges"""
    heard = rewired = False
    for other in [case, *trial.cases.all]:  # one graph could hide either behind a ReLU
        with suppress(Refused, Crashed):
            heard = heard or any(_influences(trial, other))
            moved = other.with_nodes(range(len(other.x))[::-1]).inputs()[0]
            after = call(trial.seeded, moved, *other.inputs()[1:])[0]
            rewired = rewired or not same(call(trial.seeded, *other.inputs())[0], after)
        if heard and rewired:
            return
    if heard:
        cause = "The layer ignores the graph: it mixes rows by position, or all of them alike."
        raise Fault("The output stays the same when the nodes are linked in another way.", cause)
    raise Fault(
        "No output changes with another node's features, here or on any graph tried.",
        "The layer passes no messages; or it returns the field that it sent and not the reduced "
        "one, or its message reads edges.dst where it should read edges.src.",
    )


def locality(trial: Trial, case: Case) -> None:
    """Influence comes only from within {reach}"""
    if case.per == "graph":
        for u, i in _influences(trial, case):
            if not any({u, i} <= {*part} for part in case.parts()):
                seen = f"{case.row(i)} changes with the features of node {u}, of another graph."
                raise Fault(seen, "Something mixes the batch, as a softmax over dim=0 does.")
        return
    distances = shortest_dist(case.graph()).tolist()  # [from][to], and -1 for no path
    for u, i in _influences(trial, case):
        ends = case.edges[i] if case.per == "edge" else [i]
        hops = min((distances[u][v] for v in ends if distances[u][v] >= 0), default=None)
        if hops is None or hops > (trial.hops or 0):
            path = "has no path to it" if hops is None else f"is {hops} hops away"
            seen = f"{case.row(i)}'s output changes with the features of node {u}, which {path}."
            raise Fault(seen, lambda: _why_not_local(trial))


def _why_not_local(trial: Trial) -> str:
    along = against = trial.cases.per == "node"
    for case in trial.cases.all if along else ():
        with suppress(Refused, Crashed):  # other tests report these
            reaches, pairs = shortest_dist(case.graph()) >= 0, list(_influences(trial, case))
            along &= all(reaches[u, v] for u, v in pairs)
            against &= all(reaches[v, u] for u, v in pairs)
    if along:
        return "There are more rounds of messages than expected. If that is meant, pass hops=."
    if against:
        return "Source and destination are swapped: is the graph reversed, or a matrix transposed?"
    return (
        "Wrong axis: something mixes unrelated nodes, such as a softmax, mean or norm over dim=0 "
        "or over a whole tensor. In a mailbox, the messages are along dim=1."
    )


def _weighted(out: Tensor) -> Tensor:
    """The terms of a loss in which no output is like another, so that gradients cannot cancel."""
    return out * torch.arange(1, out.numel() + 1, device=out.device).cos().view(out.shape)


def _gradients(trial: Trial, case: Case) -> tuple[dict[str, Tensor], set[Tensor]]:
    """The gradients that exist, by name; and the weights behind any of the outputs."""
    x = case.x.clone().requires_grad_()
    wanted = {"x": x} | {name: p for name, p in trial.weights.items() if p.requires_grad}
    with torch.enable_grad():
        out, *others = run_all(trial.layer, case._replace(x=x))
        weights, loss = _leaves([out, *others]) - {x}, _weighted(out).sum()
    if not loss.requires_grad:
        return {}, weights
    try:
        found = torch.autograd.grad(loss, [*wanted.values()], allow_unused=True)
    except RuntimeError as error:
        raise Crashed(f"RuntimeError: {error}") from error
    return {name: grad for name, grad in zip(wanted, found) if grad is not None}, weights


def _leaves(outputs: list[object]) -> set[Tensor]:
    """The tensors to which a backward pass from `outputs` would give a `.grad`."""
    seen, stack = set(), [getattr(out, "grad_fn", None) for out in outputs]
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            stack += [parent for parent, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


def _not_finite(trial: Trial, case: Case) -> str | None:
    out = trial.ours(case)
    for i, *_ in (~out.isfinite()).nonzero().tolist():
        return f"{case.row(i)} gives {numbers(out[i])}."
    names = [k for k, x in _gradients(trial, case)[0].items() if not x.isfinite().all()]
    return f"The gradient of {names[0]} is not finite." if names else None


def finite(trial: Trial, case: Case) -> None:
    """Outputs and gradients are finite, on isolated nodes too"""
    if seen := _not_finite(trial, case):
        # A loop where an in-edge or an out-edge is lacking cures a degree of 0, and nothing else.
        if case.zero_degree() and not _not_finite(trial, case.looped(case.zero_degree())):
            raise Fault(seen, "A division by a degree of 0: use clamp(min=1), or add self-loops.")
        raise Fault(seen, "Look for a division, log or square root at 0, or std of one message.")


def gradients(trial: Trial, case: Case) -> None:
    """Gradients reach the input and every parameter"""
    cut = "Something cuts the gradient: detach(), .data, .numpy(), torch.tensor(x) or no_grad."
    terms = _weighted(trial.ours(case).double())  # a crash here is another test's to report
    try:
        found, used = _gradients(trial, case)
    except Crashed as error:
        in_place = "An operation in place, such as +=, overwrote a value that the gradient needs."
        raise Fault(str(error), in_place if "inplace" in str(error) else cut) from error
    if not case.edges:  # without messages, some weights rightly play no part
        return
    if "x" not in found:
        raise Fault("The input gets no gradient.", cut)
    if unused := [name for name, p in trial.weights.items() if p.requires_grad and p not in used]:
        cause = f"They are made in __init__, but forward never uses them. Or else: {cut.lower()}"
        raise Fault(f"These parameters get no gradient: {', '.join(unused)}.", cause)
    if isinstance(trial.layer, nn.Module) and (strays := len(used - {*trial.weights.values()})):
        raise Fault(
            f"{strays} of the weights in use are not in layer.parameters(), so would not train.",
            "Keep modules in an nn.ModuleList, not a plain list, and tensors in an nn.Parameter.",
        )
    # Slopes measured on both sides, at two distances, so that a kink cannot pass for a fault.
    direction = _weighted(torch.ones_like(case.x))
    claims = found["x"] * direction
    for step in 1e-3, -1e-3, 1e-2, -1e-2:
        moved = trial.ours(case._replace(x=case.x + step * direction)).double()
        slope = (_weighted(moved) - terms).sum() / step
        noise = 1e-6 * (terms.abs().sum() + 1) / abs(step)  # terms that cancel leave rounding too
        if not abs(slope - claims.sum()) > 0.1 * claims.abs().sum() + noise:
            return
    raise Fault(f"A slope is {slope:.3g} when measured, but {claims.sum():.3g} by autograd.", cut)


def reference(trial: Trial, case: Case) -> None:
    """It agrees with the reference"""
    ours = trial.ours(case)
    try:
        theirs = trial.theirs(case)
    except Crashed as error:
        raise DGLError(f"The reference fails on {case}. {error}") from error
    # A division by a degree of 0 is for `finite` to report.
    if theirs.isfinite().all() and (ours.isfinite().all() or not case.zero_degree()):
        why = causes.why_different if ours.shape == theirs.shape else causes.why_misshapen
        _expect_same(case, ours, theirs, "in the reference", partial(why, trial))


_OF_THE_OUTPUT = renumbering, edge_order, neighbours, locality, finite, gradients, reference
CHECKS = {test.__name__: test for test in (runs, repeatable, tidy, *_OF_THE_OUTPUT)}
