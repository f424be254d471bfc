"""From a tape to results: make a schedule once, check it once, and run it on every call."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from minidgl.compiler import build, costs, guards, passes, primitives, self_check, written
from minidgl.compiler.advice import add_stop
from minidgl.compiler.calls import GRAPH
from minidgl.compiler.costs import Target
from minidgl.compiler.ir import VIEWS, Op, make, ordered, rewrite, verify
from minidgl.compiler.passes.protection import saved_as_written
from minidgl.compiler.printer import Listing, describe, show
from minidgl.compiler.program import Program
from minidgl.compiler.tape import PerBucket, Tape, remember
from minidgl.compiler.written import Graph, Job, Results
from minidgl.core.topology import Topology
from minidgl.diagnostics.memory_limits import check_fits
from minidgl.record import Call
from minidgl.structure.traced_topology import Traced


class Schedule:
    """A program, what it needs of its inputs, and what the record should say of it."""

    def __init__(self, source: Sequence[Op], final: Sequence[Op], target: Target | None) -> None:
        verify(final)
        self.source, self.final, ops = source, final, ordered(final)
        self.guarded = guards.must_be_finite(source, final) if target else []
        self.program = Program([*final, *self.guarded])
        self.tiles = [op.attr for op in ops if op.kind == "tiles" and op.attr.item == 0]
        self.kernels = [text for op in ops if (text := describe(op))]
        moves = ("input", "store", "copy", "keep", *VIEWS)
        self.stored = [op for op in ops if op.place == "e" and op.kind not in moves]
        self.widest = max(self.stored, key=lambda op: op.width * op.dtype.itemsize, default=None)
        reasons = {op: _why_stored(op, target) for op in self.stored} if target else {}
        self.stops = [(op, why) for op, why in reasons.items() if why]
        self.stops.sort(key=lambda stop: stop[0].kind != "whole")  # the cause of the others
        # Work on the nodes is done only on those that some edge uses: the log of an unused row
        # of zeros would put NaN into a gradient. Kernels give the others 0.
        passes_on = (*moves, "kernel", "reduce", "tiles")
        places = {op.place for op in ops if op.kind not in passes_on}
        places |= {op.place for op in final if op.args[0].base.kind == "input"}  # `nodes.data`
        self.ends = "".join(places & {"u", "v"})
        self.verdict: str | None = None  # of its check on first use

    def run(self, topology: Topology, data: Sequence[Any], ends: str = "") -> Results | None:
        """The results, or None if a guard fails."""
        used: dict[str, Tensor] = {}
        if type(topology) is not Traced and (ends := self.ends + ends):
            compacted = topology.cached("v", _compacted, "u" in ends, "v" in ends)
            topology, used = compacted or (topology, {})
        if used:
            data = list(data)
            for op in self.program.inputs:
                if op.place in used:
                    data[op.attr[0]] = data[op.attr[0]].index_select(0, used[op.place])
        outs, count = self.program.run(topology, data), len(self.final)
        holds = guards.all_finite(outs[count:], self.guarded, topology)
        return Results(outs[:count], used.get("v")) if holds else None


def _compacted(topology: Topology, end: str, *wanted: bool) -> Any:
    """The same edges between only the nodes that they use, and those; or None if that is all."""
    ids, used = {end: topology.ends(end) for end in "uv"}, {}
    for end, wants in zip("uv", wanted):
        is_needed = wants and (end == "u" or topology.has_zero_in_degree)
        if is_needed and not (has_edges := topology.degrees(end) > 0).all():
            used[end] = has_edges.nonzero().flatten()
            ids[end] = (has_edges.cumsum(0, dtype=torch.int32) - 1).index_select(0, ids[end])
    n, m = [len(used[end]) if end in used else topology.count(end) for end in "uv"]
    return used and (primitives.alike(Topology.shared(ids["u"], ids["v"], n, m), topology), used)


def _why_stored(op: Op, target: Target) -> str | None:
    """Why a wide tensor is on the edges, if the user would want to know."""
    if op.kind == "softmax":
        return "it has a weight for each feature" if op.width > costs.HEADS else None
    widest = max(x.width for x in (op, *op.args) if x.place == "e")
    if op.origin is None or widest <= costs.NARROW or op.name in passes.formulas.FORMULAS:
        return None
    if op.kind == "whole":
        return "its statistics need all the edges at once" if op.name == "batch_norm" else None
    if target.is_large(widest):
        return "tiles would save too little for what they compute twice"
    if op.kind == "cat":
        return "it joins the features of different ends"
    return None if op.kind == "dot" else "storing it is quicker than tiles at this size"


def source_of(tape: Tape, job: Job) -> list[Op]:
    """The IR of the calls that `job` needs. What the user holds is computed from what is stored,
    so that a gradient with respect to one result includes the paths through the others."""
    ops: dict[int, Op] = {}

    def link(op: Op) -> Op | None:
        if not op.args and op.kind in ("input", "number"):
            return ops.get(op.attr[0])
        if op.kind == "reshape":  # which may now follow another
            return build.reshape(op.args[0], op.shape)
        varying = [x for x in op.args if x.kind == "number" and x.attr[0] in job.varying]
        return _per_node(op, varying[0]) if varying and op.kind == "map" else None

    def stored(i: int) -> Op:
        op, order = ops[i], tape.values[i].order if ops[i].place == "e" else ()
        return make("store", [op], (i, order), op.place, op.shape, op.dtype)

    for i in tape.needed(job.outputs, job.known):
        value = tape.values[i]
        ops[i] = value.op if i in job.known else rewrite([value.definition], link)[0]
        if i in job.outputs and value.op.place == "e":
            ops[i] = stored(i)
    return [stored(i) if ops[i].place == "v" else ops[i] for i in job.outputs]


def _per_node(op: Op, number: Op) -> Op:
    """`op`, with a tensor that holds each node's number."""
    dtype = build.exact(op.dtype)
    numbers = build.on_nodes(primitives.per_node, (GRAPH, number, dtype), (), dtype)
    args, kwargs = op.attr.on([numbers if x is number else x for x in op.args])
    if kwargs.get("alpha") is numbers and op.name != "rsub":  # which torch takes only as a number
        args, kwargs = (args[0], build.elementwise(torch.mul, args[1], numbers)), {}
    options = {"dtype": op.dtype, "kwargs": kwargs, "name": op.name, "origin": op.origin}
    return build.elementwise(op.attr.func, *args, **options)


def _plan(tape: Tape, job: Job, topology: Topology, target: Target | None, call: Call) -> Any:
    """A schedule that has passed its check, or None."""
    source = source_of(tape, job)
    if target is None:  # an exported program, which torch compiles in its turn
        return Schedule(source, source, None)
    target = target._replace(
        tracked=any(op.grad for op in source),
        autocast=torch.is_autocast_enabled(topology.device.type),
        saved=saved_as_written(source, job.reducer or len(tape.values)),
    )
    try:
        schedule = Schedule(source, passes.optimise(source, target), target)
    except Exception as error:  # a call that works as written must not fail for being compiled
        return _failed(call.message, f"compiling it raised {error!r}", source)
    key = job, schedule.final, target.compiled, target.backend  # many sizes share one program
    is_new, verdicts = key not in tape.last.schedules, tape.last.schedules
    if is_new:
        verdicts[key] = self_check.first_use(tape, job, schedule, topology)
    schedule.verdict = verdict = verdicts[key]
    if verdict in ("checked", "unchecked"):
        return schedule
    return _failed(call.message, verdict, source) if is_new else None


def _failed(name: str, verdict: str, source: Sequence[Op]) -> None:
    warnings.warn(
        f"minidgl's compiler failed its own check on {name!r}, which therefore runs as written: "
        f"rightly, but more slowly. Please report this, with torch {torch.__version__}: "
        f"{verdict}, in\n{show(source, {}, ())}",
        stacklevel=2,
    )


def compute(
    tape: Tape, outputs: dict, topology: Topology, call: Call, reducer: Any = None, ends: str = ""
) -> Results:
    """Values of `tape`. `outputs` maps their numbers to their names in the record, or to None.

    A reducer's calls start at the value `reducer`. With `ends="v"`, the results say which nodes
    have messages.
    """
    data, values = tape.data, tape.values
    known = tuple(i for i, x in enumerate(data) if x is not None and values[i].step.fn)
    varying = tuple(i for i in range(reducer or 0, len(data)) if type(data[i]) is PerBucket)
    job = Job(tuple(outputs), known, varying, reducer)
    target = None if type(topology) is Traced else Target.of(topology, tape.last.has_product)
    schedules = tape.last.schedules
    if (schedule := schedules.get((job, target), ...)) is ...:
        schedule = remember(schedules, (job, target), _plan(tape, job, topology, target, call))
    if schedule is None:
        add_stop(call, "its schedule failed the check on first use", _first_line(tape))
        return written.run(tape, job, Graph(topology, call, trusts_kernels=False))

    count = len(call.stops)
    for op, why in schedule.stops:
        add_stop(call, f"{op.name}: {why}", tape.lines.get(op.origin) or _first_line(tape))
    if widest := schedule.widest:
        check_fits(call, (topology.num_edges, *widest.shape), widest.dtype, topology.device)
    if (results := schedule.run(topology, data, ends)) is None:
        del call.stops[count:]
        add_stop(call, "its values are not all finite", _first_line(tape))
        return written.run(tape, job, Graph(topology, call))
    call.kernels += schedule.kernels
    call.tiles += sum(-(-topology.num_edges // tiled.size) for tiled in schedule.tiles)
    for op in schedule.stored if target else ():
        call.edge_shapes.append((topology.num_edges, *op.shape))
        call.edge_bytes += topology.num_edges * op.width * op.dtype.itemsize
    names = tape.labels, list(outputs.values())
    call.schedules.append(Listing(schedule.source, schedule.final, *names, schedule.verdict))
    return results


def _first_line(tape: Tape) -> Any:
    return next(iter(tape.lines.values()), ("", 0))
