"""Why a layer differs from its reference: try each usual repair, and see if it then agrees."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from minidgl import record
from minidgl.core import engine
from minidgl.core.formula import REDUCERS
from minidgl.core.udf import EdgeBatch, Fields, NodeBatch
from minidgl.teaching.cases import Case
from minidgl.teaching.trial import Layer, Trial, parameters, run

Way = Callable[[Case], Tensor]


def why_different(trial: Trial, in_shape: bool) -> str:
    """The likely cause."""
    if in_shape:
        return "Wrong axis or size: check each sum, mean and squeeze, and the sizes of the weights."
    assert trial.reference is not None
    for cause, ours, theirs in _guesses(trial, trial.layer, trial.reference):
        if trial.agree(ours, theirs):
            return cause
    return "None of the usual ones. Run minidgl.explain on this graph, and compare step by step."


def _guesses(trial: Trial, layer: Layer, reference: Layer) -> Iterator[tuple[str, Way, Way]]:
    ours, theirs = partial(run, layer), partial(run, reference)

    def both(change: Callable[[Case], Case]) -> tuple[Way, Way]:
        return lambda case: ours(change(case)), lambda case: theirs(change(case))

    yield (
        "No self-loops: with one added to every node, so that it hears itself, the layer agrees.",
        lambda case: ours(case.looped()),
        theirs,
    )
    yield (
        "Extra self-loops: the layer adds each node's own features, and the reference does not.",
        ours,
        lambda case: theirs(case.looped()),
    )
    yield (
        "Source and destination are swapped: on the reversed graph, the layer agrees.",
        lambda case: ours(case.reversed()),
        theirs,
    )
    yield (
        "The layer sends edges.dst where it should send edges.src, so a node hears only itself.",
        partial(_watched, partial(_swap_ends, both=False), layer),
        theirs,
    )
    yield (
        "Source and destination are swapped in the message: exchange edges.src and edges.dst.",
        partial(_watched, _swap_ends, layer),
        theirs,
    )
    for name in REDUCERS:
        yield (
            f"Wrong reducer: with a {name} of the mailbox in its place, the layer agrees.",
            partial(_watched, partial(_swap_reducer, name), layer),
            theirs,
        )
    yield "An activation is missing: with a ReLU it agrees.", lambda c: ours(c).relu(), theirs
    yield "There is a ReLU too many at the end.", ours, lambda case: theirs(case).relu()
    yield (
        "A repeated edge counts only once: it agrees where no edge is repeated. In a matrix, "
        "A[dst, src] = 1 loses repeats; use index_put with accumulate=True.",
        *both(lambda case: case.with_edges(sorted(set(map(case.edges.index, case.edges))))),
    )
    yield (
        "In-degrees and out-degrees are mixed up: it agrees where every edge has its opposite. "
        "If the layer is meant only for such graphs, pass undirected=True.",
        *both(lambda case: trial.cases.make(len(case.x), case.edges[:32], undirected=True)),
    )
    yield (
        "The bias is in the wrong place: without biases, it agrees. A bias added before the "
        "reduction is counted once for each message.",
        partial(_unbiased, layer),
        partial(_unbiased, reference),
    )
    yield (
        "Wrong normalisation: it agrees where each node gets just one message, so check the "
        "powers of the degrees, and the axis of any softmax.",
        *both(lambda c: trial.cases.make(n := len(c.x), [(v, n - 1 - v) for v in range(n)])),
    )


def _watched(watcher: Callable[..., Any], layer: Layer, case: Case) -> Tensor:
    """The layer's output, with `watcher` free to alter each call of the engine."""

    def watch(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if function.__module__ == engine.__name__:
            return watcher(function, *args)
        return function(*args, **kwargs)

    with record.watching(watch):
        return run(layer, case)


def _swap_ends(function: Callable, on: Any, message: Any, *rest: Any, both: bool = True) -> Any:
    def swapped(edges: EdgeBatch) -> Fields:
        edges.src, edges.dst = edges.dst if both else edges.src, edges.src
        return message(edges)

    return function(on, swapped, *rest)


def _swap_reducer(name: str, function: Callable, on: Any, message: Any, *rest: Any) -> Any:
    def reduce(nodes: NodeBatch) -> Fields:
        (field,), (mail,) = rest[0](nodes), nodes.mailbox.values()
        return {field: REDUCERS[name].forward(mail)}

    return function(on, message, reduce, rest[1]) if rest else function(on, message)


def _unbiased(layer: Layer, case: Case) -> Tensor:
    biases = {p: p.data for p in parameters(layer).values() if p.dim() == 1}
    try:
        for parameter in biases:
            parameter.data = torch.zeros_like(parameter)
        return run(layer, case)
    finally:
        for parameter, value in biases.items():
            parameter.data = value
