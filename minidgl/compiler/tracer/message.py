"""Trace a message function."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler import build, costs, guards, schedule, written
from minidgl.compiler.calls import GRAPH, Fn, literal
from minidgl.compiler.layouts import EDGES, FEW, MANY, VAST, Value, dense
from minidgl.compiler.rules import LOOKUPS, PRODUCTS, Spelling, spelling_of
from minidgl.compiler.rules.axes import trained_batch_norm
from minidgl.compiler.tape import Step, Tape
from minidgl.compiler.tracer.effects import Modes
from minidgl.compiler.tracer.lazy import Escaped, Lazy, make_real
from minidgl.compiler.tracer.trace import NOTHING, Trace, is_plain
from minidgl.core import messages
from minidgl.core.frame import Frame
from minidgl.core.udf import EdgeBatch, Fields, MessageFn, Selection
from minidgl.diagnostics.user_functions import checked
from minidgl.record import Call
from minidgl.runtime.private_compiler import base_of, untraced


class MessageTrace(Trace):
    """One run of a message function."""

    sent: dict[str, Any]  # each message's number on the tape; or its tensor, if that is not plain
    names: dict[int, Any]  # the other way round, for those that are on the tape

    def __init__(self, on: Selection, call: Call) -> None:
        modes = Modes(on.topology.device)
        super().__init__(Tape(modes.key), on, call, modes)
        self.edges, self.count = on.edges, on.topology.num_edges
        self.recorded: set[int] = set()  # the ids of tensors on the edges that the record has

    def send(self, on: Selection, message: MessageFn, stored: bool) -> "MessageTrace":
        """Call `message`. With `stored`, the user gets the messages, so they are made real."""
        frames = self._fields(on.src, "u", "edges.src"), self._fields(on.dst, "v", "edges.dst")
        batch = EdgeBatch(frames[0], on.edges.named("edges.data"), frames[1], on.edge_ids, on.graph)
        result = self.run(message, batch)
        if self.has_escaped:
            raise Escaped
        with untraced():
            checked(result, "message", message, self.count)
        self.adopt(result)
        del frames, batch, result  # what is alive now, the user has kept
        kept, names = self.held(), dict(self.names)
        for i, x in kept.items():
            fields = [name for name, column in on.edges.columns.items() if column is x]
            names |= dict.fromkeys([i] * len(fields), *fields[:1])
            if not fields:
                name = self.tape.values[i].step.fn.name
                line = self.tape.lines.get(i) or message
                self.note(f"{name}: its result is kept after the call", line)
        if stored or kept:
            self.realise([*kept, *(names if stored else ())], names)
        return self

    def adopt(self, sent: Fields) -> "MessageTrace":
        """Take these for the messages. The generic path may have made them."""
        with untraced():
            self.sent = {name: self.number_of(name, x) for name, x in sent.items()}
        self.names = {i: name for name, i in self.sent.items() if type(i) is int}
        return self

    def tensors(self, tape: Tape) -> dict[str, Any]:
        """The messages, once they are real on `tape`."""
        return {name: tape.data[x] if type(x) is int else x for name, x in self.sent.items()}

    def number_of(self, name: str, x: Any) -> Any:
        if self.owns(x):
            return x._number
        make_real([x])
        self.edges.check(name, x, self.count)
        return self.add_tensor(x, "e") if is_plain(x) else x

    def _fields(self, source: Frame, place: str, name: str) -> Frame:
        frame, source = source.empty(self.count, name), source.copy()
        frame.categories = source.categories
        frame.columns = {field: partial(self._read, source, place, field) for field in source}
        return frame

    def _read(self, source: Frame, place: str, field: str) -> Tensor:
        with untraced(), self.modes.restored():
            make_real([x := source[field]])  # of a call that this one is inside
            source.check(field, x, source.rows)  # it may have lost rows, and kernels check nothing
            if not self.is_recording or not is_plain(x):
                return messages.gather(self.topology, place, self.call, x)
            self.tape.labels[number := self.add_tensor(x, place)] = field
            self.tape.append((place, number), _gathered, self.tape.values[number])
            return self.lazy(len(self.tape.values) - 1)

    def add_tensor(self, x: Tensor, place: str, length: Any = None) -> int:
        number = super().add_tensor(x, place, length)
        base = id(base_of(x))
        if place == "e" and base in self.effects.made and base not in self.recorded:
            self.recorded.add(base)
            self.call.on_edges(x)
            if not costs.is_narrow(self.tape.values[number].op) and not self.call.stops:
                self.note("a tensor on the edges: it was computed in full")
        for field, column in self.edges.columns.items() if place == "e" else ():
            if column is x:
                self.tape.labels[number] = f"{field}[e]"
        return number

    def sizes_of(self, layout: Any) -> list[int]:
        return [self.count, *layout[1:]]

    def _has_rows(self, x: Any) -> bool:
        return type(x) in (Tensor, torch.nn.Parameter) and x.shape[:1] == (self.count,)

    def adopts(self, spelling: Spelling, found: list) -> bool:
        """`edges.data` holds real fields. Work on them is put off if it may never be needed."""
        if not spelling.rule or spelling.writes:
            return False
        rows = list(filter(self._has_rows, found))
        if spelling.name in LOOKUPS:
            return any(not x.is_floating_point() for x in rows)
        may_tile = not spelling.is_free and costs.may_tile(self.topology)
        return bool(rows) and (may_tile or spelling.name in PRODUCTS)

    def readings(self, name: str, args: Any, kwargs: Any) -> list[tuple]:
        """A tensor or a size that is as long as the edges most likely counts them."""
        table, ids = _lookup(name, args)
        if self.owns(ids) and self._ids_of(ids._number) is None:
            self.realise([ids._number])  # they must be known now, to be checked
        weights = args[1:] if name == "linear" else ()

        def with_edges(x: Any) -> Any:
            if x is table is not None:
                many = MANY if len(x) <= self.count else VAST
                return self.add_tensor(x, "w", FEW if len(x) < costs.MANY_KINDS else many)
            if self._has_rows(x) and not any(x is weight for weight in weights):
                return self.add_tensor(x, "e")
            return self.describe(name, x)

        sizes = args[1] if args[1:] and isinstance(args[1], tuple | list) else args[1:]
        found = [(with_edges, args, kwargs), (partial(self.describe, name), args, kwargs)]
        if name in ("view", "reshape", "expand") and sizes and sizes[0] == self.count:
            return [(with_edges, (args[0], (EDGES, *sizes[1:])), kwargs), *found]
        return found

    def _ids_of(self, number: int) -> Tensor | None:
        """A real tensor that holds all the ids of a value, if there is one."""
        number = self.tape.values[number].root
        step, x = self.tape.values[number].step, self.tape.data[number]
        return self.tape.data[step.inputs[0]] if x is None and step.fn.name == "gather" else x

    def allows(self, name: str, step: Step, is_lazy: bool) -> bool:
        if not is_lazy and name not in PRODUCTS and all(costs.is_narrow(x.op) for x in step.values):
            return False
        inputs = [self.tape.values[i] for i in step.inputs]
        tables = [len(self.tape.data[x.number]) for x in inputs if x.op.place == "w" and x.shape]
        # A device reports a wrong id later in any case, so there it is not worth a wait.
        if name in LOOKUPS and (tables or name == "one_hot") and self.topology.is_cpu:
            [ids] = [self._ids_of(x.number) for x in inputs if x.op.place == "e"]
            return guards.are_in_range(ids, tables[0] if tables else step.values[0].shape[-1])  # type: ignore[arg-type]
        return True

    def draw(self, like: Value, p: float) -> Tensor:
        self.effects.before_draw()
        ones = torch.ones(self.sizes_of(like.shape), dtype=like.dtype, device=self.topology.device)
        if not costs.is_narrow(like.op):
            self.note("dropout: it draws random numbers for all the edges at once")
        return self.call.on_edges(F.dropout(ones, p))

    def respell_batch_norm(self, spelling: Spelling, func: Any, args: Any, kwargs: Any) -> Any:
        """While training, it is put off as a pure call, whose new statistics are stored later."""
        if not spelling.writes:
            return self.result_of(self.record(spelling, func, args, kwargs), args)
        # A checkpoint's second pass ends before they would be stored.
        if func is not F.batch_norm or type(args[0]) is not Lazy or self.modes.settings[3]:
            return NOTHING
        rest = [kwargs[name] for name in ("weight", "bias", "momentum", "eps")]
        pure = trained_batch_norm
        if not (step := self.record(spelling_of(pure), pure, (*args, *rest), {})):
            return NOTHING
        self.statistics |= {value.number: x for value, x in zip(step.values[1:], args[1:])}
        return self.lazy(step.values[0].number)

    # Becoming real

    def force(self, numbers: list[int], why: str) -> None:
        if any(self.tape.data[i] is None for i in numbers):
            self.note(why)
        self.realise(numbers)

    def realise(self, numbers: Iterable[int], names: Mapping[int, str] = {}) -> None:
        """Compute these values. What the user holds of their history is computed first, and they
        from it, so that gradients and hooks find it. A view shares the memory of its base."""
        tape, held = self.tape, self.held()
        known = {i: x for i, x in enumerate(tape.data) if x is not None}
        wanted = {i for i in numbers if i not in known}
        wanted |= {i for i in tape.needed(wanted, known) if i in held and tape.values[i].op.grad}
        bases = {i: tape.values[i].root for i in (*wanted, *held)}
        for i in wanted:  # a slice need not bring the rest of its rows, if nothing else shows them
            is_slice = tape.values[i].op.width < tape.values[bases[i]].op.width
            if is_slice and list(bases.values()).count(bases[i]) == 1 and bases[i] not in known:
                bases[i] = i
        outputs = {i: names.get(i) for i in sorted({bases[i] for i in wanted} - known.keys())}
        history = wanted.intersection(tape.needed(outputs, known))
        if earlier := [i for i in history if bases[i] != i and tape.values[i].op.grad]:
            self.realise(earlier, names)  # a schedule knows no views, so these need their own
            return self.realise(wanted, names)
        with untraced(), self.modes.restored():
            known |= zip(outputs, self.compute(tape, outputs, self.topology).tensors)
            views = [i for i, base in bases.items() if base in known and i not in known]
            known[EDGES] = self.count  # type: ignore[index]
            written.evaluate(tape, views, known)
            self.become({i: known[i] for i in (*outputs, *views)})
        self.recorded.update(id(tape.data[i]) for i in outputs)

    def compute(self, tape: Tape, outputs: dict, topology: Any, *options: Any) -> written.Results:
        """`schedule.compute`, which also brings BatchNorm's statistics up to date."""
        if not outputs and not self.statistics:
            return written.Results([])
        wanted = outputs | dict.fromkeys(self.statistics)
        tensors, nodes = schedule.compute(tape, wanted, topology, self.call, *options)
        for buffer, new in zip(self.statistics.values(), tensors[len(outputs) :]):
            self.effects.before_write(buffer)
            buffer.data.copy_(new)
        self.statistics.clear()
        return written.Results(tensors[: len(outputs)], nodes)


def _gathered(field: Value) -> Step:
    place, layout = field.op.place, (EDGES, *field.shape[1:])
    fn = Fn("gather", written.gather, (tuple, GRAPH, literal(place), field.number), (dict,))
    return Step(fn, (field.number,), (dense(layout, field.dtype, build.gather(field.op)),))


def _lookup(name: str, args: Any) -> tuple[Any, Any]:
    """The table and the ids, if the call looks rows up."""
    if name == "one_hot":
        return None, args[0]
    if name not in LOOKUPS or len(args) < 2:
        return None, None
    table, ids = args[::-1][-2:] if name == "embedding" else (args[0], args[-1])
    is_table = type(table) in (Tensor, torch.nn.Parameter) and table.dim()
    return (table, ids[0] if type(ids) is tuple and ids else ids) if is_table else (None, None)
