"""Why a layer differs from its reference: try each usual repair, and see if it then agrees."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor

from minidgl import record
from minidgl.core.formula import REDUCERS
from minidgl.core.udf import EdgeBatch, Fields, MessageFn, NodeBatch, NodeFn, Selection
from minidgl.teaching.checker.cases import Case
from minidgl.teaching.checker.trial import Trial, parameters

UNKNOWN = "None of the usual ones. Run minidgl.explain on this graph, and compare step by step."
SEVERAL_MESSAGES = (
    "Wrong normalisation or reducer: it agrees where each node gets just one message, so check the "
    "reducer, the powers of the degrees, and the axis of any softmax."
)
WRONG_SHAPE = "Wrong axis or size: check each sum, mean and squeeze, and the sizes of the weights."


def why_misshapen(trial: Trial) -> str:
    """The likely cause of another shape."""
    ours, theirs = trial.ours, trial.theirs
    if trial.agree(lambda c: ours(c).squeeze()[None], lambda c: theirs(c).squeeze()[None]):
        return "The values agree, but an axis of size 1 is extra or missing: check each keepdim."
    return WRONG_SHAPE


def why_different(trial: Trial) -> str:
    """The likely cause."""
    ours, theirs, agree, make = trial.ours, trial.theirs, trial.agree, trial.cases.make

    def agree_on(change: Callable[[Case], Case]) -> bool:
        return agree(ours, theirs, [*map(change, trial.cases.all)])

    def agrees_with(alter: Callable[..., tuple]) -> bool:
        return agree(partial(_altered, alter, trial), theirs)

    if agree(lambda case: ours(case.looped()), theirs):
        return "No self-loops: with one added to every node, so that it hears itself, it agrees."
    if agree(ours, lambda case: theirs(case.looped())):
        return "Extra self-loops: the layer adds each node's own features; the reference does not."
    if agree(lambda case: ours(case._replace(edges=[(v, u) for u, v in case.edges])), theirs):
        return "Source and destination are swapped: on the reversed graph, the layer agrees."
    if agrees_with(partial(_swap_ends, both=False)):
        return "The layer sends edges.dst where it should send edges.src: a node hears only itself."
    if agrees_with(_swap_ends):
        return "The message has its ends swapped: exchange edges.src and edges.dst."
    for name in REDUCERS:
        if agree(partial(_altered, partial(_swap_reducer, name), trial, reducer=name), theirs):
            return f"Wrong reducer: with a {name} of the mailbox in its place, the layer agrees."
    if agree(lambda case: ours(case).relu(), theirs):
        return "An activation is missing: with a ReLU it agrees."
    if agree(ours, lambda case: theirs(case).relu()):
        return "There is a ReLU too many at the end."
    if agree_on(lambda case: case.with_edges(sorted(set(map(case.edges.index, case.edges))))):
        return (
            "A repeated edge counts only once: it agrees where no edge is repeated. In a matrix, "
            "A[dst, src] = 1 loses repeats; use index_put with accumulate=True."
        )
    if agree_on(lambda case: make(len(case.x), case.edges[:32], undirected=True)):
        return (
            "In-degrees and out-degrees are mixed up: it agrees where every edge has its opposite. "
            "If the layer is meant only for such graphs, pass undirected=True."
        )
    if agree_on(lambda c: c.with_edges([i for i, (u, v) in enumerate(c.edges) if u != v])):
        return "The graph's own self-loops are mishandled: it agrees on graphs that have none."
    if agree_on(lambda case: case.looped(case.zero_degree())):
        return "Nodes without edges are mishandled: it agrees where all have an edge in and out."
    if _agree_without_biases(trial):
        return (
            "The bias is in the wrong place: without biases, it agrees. A bias added before the "
            "reduction is counted once for each message."
        )
    if trial.cases.per != "node":  # the rest are about degrees
        return UNKNOWN
    if cause := _why_scaled(trial):
        return cause
    rings = agree_on(lambda case: make(n := len(case.x), [(v, (v + 1) % n) for v in range(n)]))
    return SEVERAL_MESSAGES if rings else UNKNOWN


def _why_scaled(trial: Trial) -> str | None:
    """A slip in normalising by degree. Where every node has d neighbours, a wrong power of the
    degree is one factor, which scaling the features undoes."""
    make, theirs = partial(trial.cases.make, undirected=True), trial.theirs
    rings = [make(7, [(v, (v + i + 1) % 7) for v in range(7) for i in range(k)]) for k in (1, 2)]

    def undone_by(power: float, loops: int = 0, early: int = 0) -> bool:
        """Whether it agrees once each hop is scaled by (d + loops)^power · d^early."""

        def ours(case: Case) -> Tensor:
            d = len(case.edges) / 7
            scale = ((d + loops) ** power * d**early) ** (trial.hops or 1)
            return trial.ours(case._replace(x=case.x * scale))

        return trial.agree(ours, theirs, rings)

    if undone_by(-1, loops=1, early=1):
        return "The degrees were taken before the self-loops were added, so each is 1 too small."
    # The reference has square roots if node 0's row changes with the degree of its neighbour.
    pair, more = make(3, [(0, 1)]).looped(), make(3, [(0, 1), (1, 2)]).looped()
    if trial.agree(lambda _: theirs(pair)[:1], lambda _: theirs(more)[:1], [pair]):
        return None
    if undone_by(0):
        return "Wrong normalisation: it divides by one end's degree, not by the root of each end's."
    # Both roots or one; and the layer may add a self-loop of its own.
    if any(undone_by(power, loops) for power in (1, 0.5) for loops in (0, 1)):
        return "Wrong normalisation: a square root is missing. Scale by degree.pow(-0.5)."
    if any(undone_by(power, loops) for power in (-0.5, -1, -2) for loops in (0, 1)):
        return "Wrong normalisation: scale by degree.pow(-0.5) at the source and the destination."
    return None


def _altered(alter: Callable[..., tuple], trial: Trial, case: Case, reducer: str = "") -> Tensor:
    """The layer's output, with `alter(message, ...)` for the functions of each engine call, and
    with `reducer`, if given, in each operator such as `copy_u_sum`."""

    def watch(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Selection):
            args = args[0], *alter(*args[1:])
        elif reducer and function.__name__ == "gspmm" and len(args) > 2:
            args = *args[:2], reducer, *args[3:]
        return function(*args, **kwargs)

    with record.watching(watch):
        return trial.ours(case)


def _swap_ends(message: MessageFn, *rest: NodeFn | None, both: bool = True) -> tuple:
    def swapped(edges: EdgeBatch) -> Fields:
        edges.src, edges.dst = edges.dst if both else edges.src, edges.src
        return message(edges)

    return swapped, *rest


def _swap_reducer(name: str, message: MessageFn, *rest: Any) -> tuple:
    def reduce(nodes: NodeBatch) -> Fields:
        (field,), (mail,) = rest[0](nodes), nodes.mailbox.values()
        return {field: REDUCERS[name].forward(mail)}

    return (message, reduce, rest[1]) if rest else (message,)


def _agree_without_biases(trial: Trial) -> bool:
    """They are zeroed in place, since a reference that is a function may read the layer's."""
    with ExitStack() as stack:
        for p in *trial.weights.values(), *parameters(trial.reference).values():
            stack.callback(setattr, p, "data", p.data)
            p.data = p.data * (p.dim() != 1)
        return trial.agree(trial.ours, trial.theirs)
