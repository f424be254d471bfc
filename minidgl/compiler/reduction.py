"""One custom reducer on the messages of one call: fused if its runs agree, and else in buckets."""

from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.compiler import costs
from minidgl.compiler.tape import PerBucket, Tape, in_bucket
from minidgl.compiler.tracer.effects import Effects
from minidgl.compiler.tracer.lazy import Escaped
from minidgl.compiler.tracer.message import MessageTrace
from minidgl.compiler.tracer.reducer import ReducerTrace
from minidgl.compiler.tracer.sizes import BRANCHES
from minidgl.core import buckets
from minidgl.core.frame import Frame
from minidgl.core.reference import aligned
from minidgl.core.udf import Fields, NodeBatch, NodeFn, Selection
from minidgl.diagnostics.memory_limits import check_fits
from minidgl.diagnostics.user_functions import checked
from minidgl.record import name_of
from minidgl.runtime.private_compiler import untraced
from minidgl.structure.traced_topology import Traced

# An exported program serves any graph. Arithmetic on the degree is exported as it is, and a test
# of it must hold for all of these.
_ANY_DEGREE = [*range(1, 2**16), *[2**power for power in range(16, 32)]]


class Reduction:
    """Under `torch.export` there are no degrees to make buckets of, so what needs one raises."""

    branched_at: Any = None  # the line at which the buckets last disagreed

    def __init__(self, on: Selection, message: MessageTrace, reduce: NodeFn) -> None:
        self.on, self.message, self.sent, self.reduce = on, message, message.sent, reduce
        self.is_exported = type(on.topology) is Traced
        self.start = len(message.tape.data)  # the number of the reducer's first value
        self.degrees = self.counts = _ANY_DEGREE
        if not self.is_exported:
            self.degrees, self.counts = buckets.bucket_sizes(on.topology)
        self.effects, self.runs = Effects(on.topology.device), list[ReducerTrace]()
        self.results: list[Fields] = []  # of the first buckets
        self._batches: list[NodeBatch] = []

    def most_runs(self) -> int:
        """How often the reducer can be traced in the time that buckets would take."""
        if self.is_exported:
            return 0
        width = sum(self.message.tape.values[i].op.width for i in self.message.names)
        return max(costs.FEW_DEGREES, self.on.topology.num_edges * width // costs.TRACE)

    def run(self) -> Fields:
        try:
            tape = self._traced()
        except (Escaped, Exception) as error:
            if not blames_stand_in(error, any(run.gave_sizes for run in self.runs)):
                raise
            self.runs[-1].note(f"it raised {error!r}", self.reduce)
            tape = self.results = None  # type: ignore[assignment]
        finally:
            runs, self.runs = self.runs, []
            for run in runs:
                run.finish()
        if tape:
            return self.fused(tape, runs[0].outputs)
        if self.results is None:
            self.effects.undo()
            return buckets.reduce_messages(*self._messages(), self.reduce, self.message.call)
        for result, batch in zip(self.results, self.batches()):
            checked(result, "reduce", self.reduce, len(batch), batch.mailbox)
        rest = [buckets.reduce_bucket(self.reduce, x) for x in self.batches()[len(self.results) :]]
        self.message.call.buckets = len(self.degrees)
        return buckets.merge(self.on, self.reduce, self.results + rest)

    def _traced(self) -> Tape | None:
        """The tape that stands for all buckets; or None, and `results` has the first ones'."""
        left = list(range(len(self.degrees)))
        while left:
            self.runs.append(run := ReducerTrace(self, left))
            result = run.reduce()
            if run.is_recording and not _same_program(self.runs[0], run, self.start):
                run.stop(BRANCHES, self.branched_at)
            if not run.is_recording:
                lazy_result = {name: run.tape.data[i] for name, i in run.outputs.items()}
                self.results.append(lazy_result or result)
                return None
            left = sorted(set(left) - set(run.buckets))
        self.runs[0].draw_the_rest()
        return self._merged()

    def _merged(self) -> Tape:
        """The first run's tape, with a number for each bucket wherever the runs differ."""
        tape, tapes = self.runs[0].tape, {i: run.tape for run in self.runs for i in run.buckets}
        for i in range(self.start, len(tape.data)) if self.runs[1:] else ():
            if tape.values[i].role is True:  # see `number_input`
                column = [tapes[bucket].data[i] for bucket in range(len(tapes))]
                if any(type(x) is PerBucket or x != column[0] for x in column):
                    tape.data[i] = PerBucket([in_bucket(x, at) for at, x in enumerate(column)])
        return tape

    def fused(self, tape: Tape, outputs: dict[str, int]) -> Fields:
        frame, topology = self.on.dst, self.on.topology
        names = {i: name for name, i in outputs.items()}
        ends = "v" if frame.initializers else ""
        tensors, nodes = self.message.compute(tape, names, topology, self.start, ends)
        results, fields = dict(zip(names, tensors)), {}
        for name, i in outputs.items():
            x = results[i]
            if self.is_exported:
                others = frame.initial(name, x, 0, frame.rows) if frame.initializers else 0
                x = torch.where(aligned(topology.degrees("v") > 0, x.dim()), x, others).to(x.dtype)
            elif nodes is not None:
                x = buckets.filled(frame, name, nodes, x)
            fields[name] = x if names[i] == name else x.clone()  # two fields share no memory
        return fields

    def catch_up(self, bucket: int) -> None:
        """Make the mailboxes, and the results that earlier runs stood for, before `bucket` goes on
        and can change what they read."""
        self.batches()
        for earlier in range(bucket):
            run = next(run for run in self.runs if earlier in run.buckets)
            values = run.evaluate(list(run.outputs.values()), earlier)
            self.results.append({name: values[i] for name, i in run.outputs.items()})

    def batches(self) -> list[NodeBatch]:
        """The real buckets."""
        self._batches = self._batches or list(buckets.node_batches(*self._messages()))
        return self._batches

    def _messages(self) -> tuple[Selection, Frame]:
        """The messages. If that moves fewer numbers, they are made in the order of the buckets."""
        if self.is_exported:
            raise DGLError(
                f"The reducer {name_of(self.reduce)!r} cannot be exported, because it needs degree "
                f"buckets.\n{self.message.call.stops[-1]}"
            )
        on, tape = self.on, self.message.tape.branch()
        lazy = {i: name for i, name in sorted(self.message.names.items()) if tape.data[i] is None}
        for i in lazy:
            value, device = tape.values[i], on.topology.device
            check_fits(self.message.call, (on.edges.rows, *value.op.shape), value.dtype, device, 2)
        with untraced():
            real = [i for i, x in enumerate(tape.data) if x is not None]
            given = [i for i in real if tape.values[i].op.place == "e"]
            widths = [sum(tape.values[i].op.width for i in group) for group in (given, lazy)]
            if widths[0] < widths[1] and all(type(i) is int for i in self.sent.values()):
                on, eids = buckets.in_bucket_order(on), buckets.bucket_order(on.topology)[1]
                for i in given:
                    tape.data[i] = tape.data[i].index_select(0, eids)
            for i, x in zip(lazy, self.message.compute(tape, lazy, on.topology).tensors):
                tape.data[i] = x
        frame = on.edges.empty(on.edges.rows, "the messages")
        frame.columns = self.message.tensors(tape)
        return on, frame


def _same_program(first: ReducerTrace, other: ReducerTrace, start: int) -> bool:
    """Whether two runs made the same calls, but for numbers that can differ from node to node."""
    if (first.tape.last, [*first.outputs.items()]) != (other.tape.last, [*other.outputs.items()]):
        return False
    inputs = zip(first.tape.values[start:], first.tape.data[start:], other.tape.data[start:])
    return all(a is b or value.role is True or _equal(a, b) for value, a, b in inputs)


def _equal(a: Any, b: Any) -> bool:
    return not a.numel() and not b.numel() if isinstance(a, Tensor) else a == b


def blames_stand_in(error: BaseException, gave_sizes: bool = False) -> bool:
    """Whether a function may have failed only because it was given stand-ins.

    C code cannot be given a lazy tensor's memory, and may refuse a symbolic size in any way.
    """
    if isinstance(error, DGLError | MemoryError) or type(error).__module__.startswith("torch"):
        return False  # among them, how a checkpoint ends its second pass
    return gave_sizes or type(error) is Escaped or "access data pointer" in str(error)
