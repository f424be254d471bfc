"""The function as written: its recorded torch calls, made again on real tensors.

This is what a schedule is checked against, and what runs if a check or a guard fails. It knows
nothing of the IR, so it shares no mistranslation; and it calls none of the user's Python.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.compiler.calls import GRAPH
from minidgl.compiler.layouts import EDGES, MESSAGES, NODES, Axis
from minidgl.compiler.rules.registry import PURE
from minidgl.compiler.tape import Tape, in_bucket
from minidgl.core import autograd, buckets, messages, reference
from minidgl.core.formula import Plan
from minidgl.core.frame import Frame
from minidgl.core.spmm import reduced_dtype
from minidgl.core.topology import Topology
from minidgl.core.udf import Selection
from minidgl.record import Call


class Job(NamedTuple):
    """What is wanted of a tape, by the numbers of its values."""

    outputs: tuple[int, ...]
    known: tuple[int, ...]  # those that are real already
    varying: tuple[int, ...]  # inputs that differ between degree buckets
    reducer: int | None  # the first that a custom reducer handled


class Results(NamedTuple):
    tensors: list[Tensor]
    nodes: Tensor | None = None  # whose rows a reducer's results have, if not all nodes'


class Graph(NamedTuple):
    """What the steps that the user did not write are given."""

    topology: Topology
    call: Call
    trusts_kernels: bool = True


def gather(graph: Graph, place: str, x: Tensor) -> Tensor:
    if graph.trusts_kernels:
        return messages.gather(graph.topology, place, graph.call, x)
    return graph.call.on_edges(x.index_select(0, graph.topology.ends(place)))


def built_in(graph: Graph, name: str, x: Tensor) -> Tensor:
    plan = Plan(0, "e", "v", name, x.shape[1:], x.shape[1:], reduced_dtype(name, x.dtype))
    if graph.trusts_kernels:
        return autograd.run(plan, graph.topology, [x])
    return reference.run(plan, graph.topology, [x], True)[0]


def evaluate(tape: Tape, wanted: Iterable[int], known: dict, bucket: int = 0) -> None:
    """Add the values `wanted` to `known`, which also holds the sizes of the axes."""

    def fill(hole: Any) -> Any:
        return known[hole] if hole in known else in_bucket(tape.data[hole], bucket)

    for i in tape.needed(wanted, known):
        step = tape.values[i].step
        if i not in known and step.fn:
            args, kwargs = step.fn.arguments(fill)
            if step.fn.func in PURE or kwargs.get("inplace"):
                args = args[0].clone(), *args[1:]
            out = step.fn.func(*args, **kwargs)
            for value, x in zip(step.values, out if step.pack else [out]):
                known.setdefault(value.number, x)
                # A later call may name the size of a selection, which differs between buckets.
                known.update((n, size) for n, size in zip(value.shape, x.shape) if type(n) is Axis)
        elif i not in known:
            known[i] = fill(i)


def run(tape: Tape, job: Job, graph: Graph) -> Results:
    topology = graph.topology
    known: dict = {i: tape.data[i] for i in job.known}
    known |= {EDGES: topology.num_edges, GRAPH: graph}
    start = len(tape.values) if job.reducer is None else job.reducer
    in_buckets = [i for i in job.outputs if i >= start]
    evaluate(tape, [i for i in job.outputs if i < start], known)
    if not in_buckets:
        return Results([known[i] for i in job.outputs])

    frames = [Frame("", topology.count(place), topology.device) for place in "ev"]
    for i in tape.needed(in_buckets, range(start)):
        value = tape.values[i]
        if value.step.fn and value.step.fn.name in ("mailbox", "data"):
            evaluate(tape, value.step.inputs, known)
            frames[value.step.fn.name == "data"].columns[i] = known[value.step.inputs[0]]
    on = Selection(topology, frames[1], frames[1], frames[0], torch.int64)
    rows: list[list[Tensor]] = []
    for bucket, batch in enumerate(buckets.node_batches(on, frames[0])):
        degree = buckets.bucket_sizes(topology)[0][bucket]
        local: dict = {**batch.mailbox, **batch.data, NODES: len(batch), MESSAGES: degree}
        evaluate(tape, in_buckets, local, bucket)
        rows.append([local[i] for i in in_buckets])
    graph.call.buckets = len(rows)
    known |= dict(zip(in_buckets, map(torch.cat, zip(*rows))))
    return Results([known[i] for i in job.outputs], buckets.bucket_order(topology)[0])
