"""Trace a reducer on its first bucket, which stands for all; go on in buckets only if it must."""

import weakref
from collections.abc import Mapping
from functools import partial
from math import prod
from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler import build, costs, primitives, written
from minidgl.compiler.calls import GRAPH, Fn
from minidgl.compiler.ir import ordered
from minidgl.compiler.layouts import MESSAGES, NODES, Axis, Value, are_features, dense
from minidgl.compiler.rules import ARITHMETIC, Refused
from minidgl.compiler.tape import NUMBER, PerBucket, Step, number_input
from minidgl.compiler.tracer.lazy import SIZES, make_real
from minidgl.compiler.tracer.sizes import BRANCHES, Size
from minidgl.compiler.tracer.trace import NOTHING, Trace, is_plain, user_line
from minidgl.core import udf
from minidgl.core.buckets import ScratchFrame
from minidgl.core.frame import Frame
from minidgl.runtime.private_compiler import untraced

_PARTS = "data", "mailbox"
_TOO_MANY = "tracing it for each degree would be slower than buckets"
_NOT_EXPORTED = "an exported program needs np.log and the like, not math"


class _Count(int):
    """An int that is an input, so that `min(k, degree)` gives one program whichever it is."""


class ReducerTrace(Trace):
    """One run of a reducer. It stands for `buckets`; if it stops, it goes on in the first."""

    in_reducer = True

    def __init__(self, of: Any, buckets: list[int]) -> None:
        super().__init__(of.message.tape.branch(), of.on, of.message.call, of.message.modes)
        self.of, self.buckets = of, buckets
        self.effects, self.statistics = of.effects, of.message.statistics
        # A later run has been through the first one's comparisons, and must make its program.
        self.is_later, self.has_branched = buckets[0] > 0, False
        self.fields: dict[int, tuple[str, str]] = {}  # what each value read from the batch is
        self.noises: list[tuple[int, Value, float]] = []
        self.handed_out: list[weakref.ref] = []
        self.gave_sizes = False
        self.outputs: dict[str, int] = {}

    def reduce(self) -> Any:
        """Call the reducer. If it stays lazy, `outputs` is its result; if not, that is returned."""
        of, rows = self.of, self.of.counts[self.buckets[0]]
        frames = [ScratchFrame(f"nodes.{part}", rows, self.topology.device) for part in _PARTS]
        for frame, part, fields in zip(frames, _PARTS, (of.on.dst, of.sent)):
            frame.columns = {name: partial(self._read, part, name) for name in fields}
            self.handed_out.append(weakref.ref(frame))
        result = self.run(of.reduce, NodeBatch(self, *frames))
        del frames, frame
        if self.has_escaped:
            self.escape()
        is_lazy = self.is_recording and isinstance(result, Mapping)
        if not (is_lazy and all(map(self._is_row, result.values()))):
            self.stop("the result is not computed from the mailbox alone", of.reduce)
            return result
        self.outputs = {name: x._number for name, x in result.items()}
        del result
        if self.held() or any(thing() is not None for thing in self.handed_out):
            self.stop("something from this bucket is kept after the call", of.reduce)
        return None

    def _is_row(self, x: Any) -> bool:
        if not self.owns(x):
            return False
        value = self.tape.values[x._number]
        is_per_node = value.shape[:1] == (NODES,) and are_features(value.shape[1:])
        return is_per_node and value.role != "own row"

    def finish(self) -> None:
        self.is_running = False
        for thing in self.handed_out:
            if type(kept := thing()) is Size:
                self.is_recording = False
                kept.settle()

    def _read(self, part: str, name: str) -> Tensor:
        with untraced(), self.modes.restored():
            if part == "mailbox":
                number = self.of.sent[name]
            else:
                make_real([x := self.of.on.dst[name]])
                self.of.on.dst.check(name, x, self.of.on.dst.rows)
                number = self.add_tensor(x, "v") if is_plain(x) else x
            if type(number) is not int:
                self.stop(f"{name}: it is not a plain, dense tensor")
            if not self.is_recording:
                return getattr(self.of.batches()[self.buckets[0]], part)[name]
            self.tape.labels.setdefault(number, name)
            self.tape.append((part, number), _in_bucket, part, self.tape.values[number])
            self.fields[number := len(self.tape.values) - 1] = part, name
            return self.lazy(number)

    # Sizes

    def hand_out(self, size: object) -> None:
        self.gave_sizes = True
        self.handed_out.append(weakref.ref(size))

    def size(self, axis: Axis) -> Size:
        if axis.window:
            return Size(self, PerBucket(self._counts(axis.window)), axis)
        sizes = PerBucket(self.of.degrees, abs) if axis is MESSAGES else PerBucket(self.of.counts)
        return Size(self, sizes, axis)

    def sizes_of(self, layout: Any, bucket: int | None = None) -> list[int]:
        at = self.buckets[0] if bucket is None else bucket
        sizes = {NODES: self.of.counts[at], MESSAGES: self.of.degrees[at]}
        return [n if type(n) is int else sizes.get(n) or self.size(n).first for n in layout]

    def answer(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if name not in SIZES or not self.owns(args[0]):
            return func(*args, **kwargs)
        layout, axis = self.tape.values[args[0]._number].shape, (*args[1:], kwargs.get("dim"))[0]
        if name == "size" and axis is not None:
            func(*args, **kwargs)  # raises if there is no such axis
            return layout[axis] if type(layout[axis]) is int else self.size(layout[axis])
        shape: Any = [n if type(n) is int else self.size(n) for n in layout]
        if name == "__len__":
            return self.plain(shape[0].numbers.values) if type(shape[0]) is Size else shape[0]
        return prod(shape) if name == "numel" else torch.Size(shape)

    def branch(self, answers: Any, is_order: bool = False) -> Any:
        """The first bucket's answer. From here on, this run stands for those that agree."""
        first = answers[self.buckets[0]]
        agreeing = [bucket for bucket in self.buckets if answers[bucket] == first]
        self.has_branched |= is_order and self.is_later
        if len(agreeing) < len(self.buckets):
            self.buckets, self.has_branched = agreeing, self.has_branched or is_order
            self.of.branched_at = user_line()
            if self.noises or len(self.of.runs) > self.of.most_runs():
                self.stop(BRANCHES)
        return first

    def plain(self, values: Any, is_order: bool = False) -> Any:
        """`len(m)` and `math.sqrt(degree)` are plain numbers: each value needs its own run."""
        if len({values[bucket] for bucket in self.buckets}) > self.of.most_runs():
            self.stop(_NOT_EXPORTED if self.of.is_exported else _TOO_MANY)
        return self.branch(values, is_order) if self.is_recording else values[self.buckets[0]]

    # Putting calls off

    def readings(self, name: str, args: Any, kwargs: Any) -> list[tuple]:
        """A number of messages is part of the program, unless it differs between buckets."""
        literal = partial(self.describe, name), args, kwargs
        index = args[1] if args[1:] else None
        if name in ("topk", "kthvalue"):
            counted = (args[0], *map(_counted, args[1:2]), *args[2:]), {**kwargs}
            counted[1].update({"k": _counted(kwargs["k"])} if "k" in kwargs else {})
        elif name == "__getitem__" and type(index) is tuple and len(index) > 1:
            if self._is_own_row(index[0]):
                own = self.__torch_function__(torch.arange, (), (self.size(NODES),))
                return [(literal[0], (args[0], (own, *index[1:])), kwargs)]
            counted = (args[0], (index[0], _counted(index[1]), *index[2:])), kwargs
        else:
            return [literal]
        both = [literal, (literal[0], *counted)]
        return both[::-1] if self.has_branched else both

    def _is_own_row(self, index: Any) -> bool:
        """Whether this is `range(len(m))`, or a tensor of the same."""
        index = index.tolist() if type(index) is Tensor and index.dtype is torch.int64 else index
        count, *others = {self.of.counts[bucket] for bucket in self.buckets}
        return not others and type(index) in (list, range) and list(index) == list(range(count))

    def describe(self, name: str, x: Any) -> Any:
        if type(x) is _Count:
            return self.tape.add_input(int(x), (int, True), number_input)
        if type(x) is not Size:
            return super().describe(name, x)
        kind = int if isinstance(x, Integral) else float
        counts = name in ("topk", "kthvalue", "select", "__getitem__") and kind is int
        is_computable = x.numbers.formula or not self.of.is_exported
        if x.run is self and (name in ARITHMETIC or counts) and is_computable:
            return self.tape.add_input(x.numbers, (kind, True), number_input)
        if x.run is not self or x.axis is None:
            raise Refused
        return x.axis

    def _counts(self, window: Any) -> dict[int, int]:
        """How many messages a selection picks in each bucket."""
        data = self.tape.data
        inputs = [data[x.attr[0]] if x.kind == "number" else self._counts(x) for x in window.args]
        (_, function, _, within, *numbers), _ = window.attr.on(inputs)
        _, counts = primitives.spans(function, numbers, within or self.of.degrees, self.buckets)
        return dict(zip(self.buckets, counts))

    def allows(self, name: str, step: Step, is_lazy: bool) -> bool:
        """A selection must find its messages in every bucket, and not be mostly padding."""
        if self.of.is_exported:  # which has no selection and no RNN
            ops = ordered(value.definition for value in step.values[:1])
            funcs = {getattr(op.attr, "func", None) for op in ops}
            return not funcs & {primitives.window, primitives.recurrent}
        if step.window is None:
            return True
        try:
            counts = set(self._counts(step.window).values())
        except (IndexError, ValueError):
            return False
        literal = step.window.attr.on(step.window.args)[0][2]
        slots = max(counts) * sum(self.of.counts)
        fits = min(counts) > 0 and slots <= costs.PADDING * self.topology.num_edges
        return fits and (literal is None or counts == {literal})

    def draw(self, like: Value, p: float) -> Any:
        """For the first bucket now, and for the others once the reducer has stayed lazy."""
        is_whole = len(self.buckets) == len(self.of.degrees) and not self.of.is_exported
        leads = like.shape[: 1 + (like.op.place == "e")]
        if not is_whole or leads != (NODES, MESSAGES)[: len(leads)] or -1 in like.op.shape:
            return NOTHING
        self.effects.before_draw()
        drawn = PerBucket([self._factors(like, p, 0)])
        self.noises.append((number := self.tape.add_input(drawn, (like,), _noise_input), like, p))
        self.tape.append(("noise", number), _noise, self.tape.values[number], like)
        return self.lazy(number + 1)

    def _factors(self, like: Value, p: float, bucket: int) -> Tensor:
        shape = self.sizes_of(like.shape, bucket)
        return F.dropout(torch.ones(shape, dtype=like.dtype, device=self.topology.device), p)

    def draw_the_rest(self) -> None:
        """In the generic path's order: bucket by bucket."""
        for bucket in self.buckets[1:] if self.noises else ():
            for number, like, p in self.noises:
                self.tape.data[number].values.append(self._factors(like, p, bucket))

    # Going on in buckets

    def force(self, numbers: list[int], why: str) -> None:
        self.stop(why)

    def stop(self, why: str, where: Any = None) -> None:
        """Give up: from here on, the reducer works on its first bucket, for real."""
        if self.is_recording:
            self.is_recording = False
            self.note(why, where)
            with untraced(), self.modes.restored():
                self.of.catch_up(self.buckets[0])
                self.become(self.evaluate([*self.held(), *self.outputs.values()], self.buckets[0]))

    def evaluate(self, numbers: list[int], bucket: int) -> dict[int, Tensor]:
        """These values, as written, on one real bucket."""
        batch, needed = self.of.batches()[bucket], self.tape.needed(numbers, self.fields)
        known: dict = {NODES: len(batch), MESSAGES: self.of.degrees[bucket]}
        for i in self.fields.keys() & needed:
            x = getattr(batch, self.fields[i][0])[self.fields[i][1]]
            known[i] = x.view_as(x)
        written.evaluate(self.tape, numbers, known, bucket)
        return {i: known[i] for i in numbers}


def _counted(x: Any) -> Any:
    if type(x) is slice:
        return slice(_counted(x.start), _counted(x.stop), x.step)
    return _Count(x) if type(x) is int else x


def _in_bucket(part: str, source: Value) -> Step:
    layout = (NODES, *[MESSAGES] * (part == "mailbox"), *source.shape[1:])
    return Step(Fn(part, None, (), ()), (source.number,), (dense(layout, source.dtype, source.op),))


def _noise_input(like: Value) -> Value:
    return Value(like.shape, like.dtype, (), NUMBER)


def _noise(drawn: Value, like: Value) -> Step:
    place, shape, args = like.op.place, like.op.shape, (GRAPH, drawn.op, like.op.place)
    op = build.call("whole", primitives.from_buckets, args, place, shape, like.dtype)
    fn = Fn("dropout", torch.clone, (tuple, drawn.number), (dict,))
    return Step(fn, (drawn.number,), (Value(like.shape, like.dtype, like.strides, op),))


class NodeBatch(udf.NodeBatch):
    """What the reducer is given. It has the same name, since errors quote that."""

    def __init__(self, trace: ReducerTrace, data: Frame, mailbox: Frame) -> None:
        super().__init__(data, mailbox, self.nodes, trace.of.on.graph)
        self._trace, self._ids = trace, None  # type: ignore[assignment]

    def nodes(self) -> Tensor:
        self._trace.stop("nodes(): the ids differ from bucket to bucket")
        with untraced():
            return self._trace.of.batches()[self._trace.buckets[0]].nodes()

    def batch_size(self) -> Any:
        return self._trace.size(NODES)

    def __len__(self) -> int:
        return self._trace.plain(self._trace.of.counts)
