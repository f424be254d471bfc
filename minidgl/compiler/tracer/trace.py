"""`Trace`: sees every torch call of a user's function, and puts off those that a rule accepts."""

import os
import sys
import weakref
from collections.abc import Callable, Iterable
from traceback import walk_tb
from typing import Any, NoReturn

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from minidgl.compiler.advice import add_stop
from minidgl.compiler.calls import Fn, flattened, frozen, mapped
from minidgl.compiler.layouts import Axis
from minidgl.compiler.rules import ARITHMETIC, PURE, Refused, Spelling, spelling_of, translate
from minidgl.compiler.tape import Step, Tape, number_input, tensor_input
from minidgl.compiler.tracer.effects import Effects, Modes
from minidgl.compiler.tracer.lazy import OPAQUE, QUESTIONS, Escaped, Lazy, make_real, swap
from minidgl.compiler.tracer.sizes import Size
from minidgl.core.spmm import DTYPES
from minidgl.core.udf import Selection
from minidgl.record import Call
from minidgl.runtime import private, private_compiler
from minidgl.runtime.private_compiler import blank_tensor, share_memory, untraced

NOTHING = object()  # the call has not been put off, and must be made
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OURS = [os.path.join(_PACKAGE, folder) for folder in ("compiler", "core", "runtime")]
_NOT_USERS = os.path.dirname(torch.__file__), *_OURS
_CHECKPOINT = os.path.join("torch", "utils", "checkpoint.py")
_PLAIN = Tensor, torch.nn.Parameter
_CONSTANTS = {int, bool, str, type(None), type(...), torch.dtype, torch.device, torch.layout}
_CONSTANTS |= {torch.memory_format, type(torch.FloatTensor)}
# Floats are inputs, so that one that changes makes no new program. But these calls have a rule or
# a formula only for some round values.
_ROUND = {n / 2 for n in range(-16, 41)}
_NEEDS_FLOATS = {"pow", "softplus", "norm", "vector_norm", "normalize", "var", "std"}
_NEEDS_FLOATS |= {"gru", "lstm", "rnn_tanh", "rnn_relu"}


def is_plain(x: Tensor) -> bool:
    """Whether `x` is dense, of real numbers, and of no class with a behaviour of its own."""
    plain = type(x) in _PLAIN or (private.in_export() and type(x) is not Lazy)
    return plain and x.layout is torch.strided and x.dtype in DTYPES and 0 not in x.shape[1:]


def user_line() -> tuple[str, int]:
    frame = sys._getframe(3)
    while frame.f_code.co_filename.startswith(_NOT_USERS) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class Trace(TorchFunctionMode):
    """One run of a function. `message` and `reducer` say what is particular to each."""

    in_reducer = False
    # What they do differently, besides `adopts` and `answer`:
    sizes_of: Callable[..., list[int]]  # the shape that a lazy tensor of a layout would have now
    readings: Callable[..., list]  # ways to describe a call: a size may be an axis, or literal
    allows: Callable[..., bool]  # whether the values of a call's inputs let it be put off
    draw: Callable[..., Any]  # dropout's factors for a value
    force: Callable[..., None]  # make values real

    def __init__(self, tape: Tape, on: Selection, call: Call, modes: Modes) -> None:
        self.tape, self.topology, self.call = tape, on.topology, call
        self.modes, self.effects = modes, Effects(on.topology.device)
        self.is_running = self.is_recording = True
        self.has_escaped = False
        self.lazies: dict[int, weakref.ref] = {}
        self.inputs: dict[tuple[int, str], int] = {}  # the number of each real tensor, by its id
        self.statistics: dict[int, Tensor] = {}  # BatchNorm's buffers, by their next value

    def run(self, function: Callable[[Any], Any], batch: Any) -> Any:
        depth = private_compiler.count_modes()
        try:
            # Not `with self`, whose `__exit__` is Python that Ctrl-C could interrupt.
            private_compiler.push_mode(self)
            private_compiler.before_functions(make_real)
            return function(batch)
        except KeyboardInterrupt as interrupt:
            # It may have caught torch with this mode off, in a generator that would put it back
            # on only when the traceback is freed.
            for frame, _ in walk_tb(interrupt.__traceback__):
                if frame.f_code.co_filename.endswith(("contextlib.py", "overrides.py")):
                    frame.clear()
            raise
        finally:
            try:
                private_compiler.before_functions(make_real if depth else None)
            finally:
                while private_compiler.count_modes() > depth:
                    private_compiler.pop_mode()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        spelling, kwargs = spelling_of(func), kwargs or {}
        if spelling.name in QUESTIONS and type(args[0]) is not Lazy:
            return func(*args, **kwargs)
        if kwargs:
            writes = spelling.writes and (func is not F.batch_norm or kwargs["training"])
            writes = writes or kwargs.get("inplace") or kwargs.get("max_norm")
            writes = bool(writes) or kwargs.get("out") is not None
            draws = spelling.draws and kwargs.get("training", True)
            spelling = spelling._replace(writes=writes, draws=draws)
        found = flattened((args, kwargs))
        if self.is_recording:
            with untraced():
                result = self._put_off(spelling, func, args, kwargs, found)
            if result is not NOTHING:
                return result
        return self._make(spelling, func, args, kwargs, found)

    # Putting a call off

    def _put_off(self, spelling: Spelling, func: Any, args: Any, kwargs: Any, found: list) -> Any:
        name, kinds = spelling.name, set(map(type, found))
        if name in QUESTIONS:
            # A checkpoint asks for the device of its arguments just before it saves them.
            if name == "device" and sys._getframe(2).f_code.co_filename.endswith(_CHECKPOINT):
                make_real(args, f"checkpoint: {OPAQUE}")
            return self.answer(name, func, args, kwargs)
        if self.statistics and self._shares(found, self.statistics.values()):
            self.force([], f"{name}: it may change a tensor that is in use")
            return NOTHING
        is_lazy = Lazy in kinds or Size in kinds
        if not (is_lazy or self.adopts(spelling, found)) or not self.modes.hold():
            return NOTHING
        if not args and "input" in kwargs:
            args, kwargs = (kwargs["input"],), {k: x for k, x in kwargs.items() if k != "input"}
        if args and (respell := getattr(self, "respell_" + name, None)):
            return respell(spelling, func, args, kwargs)
        if spelling.writes:
            return self._in_place(func, args, kwargs)
        return self.result_of(self.record(spelling, func, args, kwargs, is_lazy), args)

    def record(
        self, spelling: Spelling, func: Any, args: Any, kwargs: Any, is_lazy: bool = True
    ) -> Step | None:
        """Add a call to the tape, in the first of its readings that a rule accepts."""
        tape, name, last = self.tape, spelling.name, self.tape.last
        for describe, given, options in self.readings(name, args, kwargs) if spelling.rule else ():
            try:
                fn = Fn(name, func, frozen(given, describe), frozen(options, describe))
                step = tape.append(fn, translate, tape, fn, self.topology.device)
                if step and self.allows(name, step, is_lazy):
                    tape.lines[step.end - len(step.values)] = user_line()
                    return step
            except Refused:
                pass
            self._back_to(last)
            if not is_lazy:
                break
        return None

    def _back_to(self, last: Step) -> None:
        """Take all that came after a step off the tape."""
        self.tape.last = last
        del self.tape.values[last.end :], self.tape.data[last.end :]
        self.inputs = {key: i for key, i in self.inputs.items() if i < last.end}

    def owns(self, x: Any) -> bool:
        return type(x) is Lazy and x._trace is self

    def describe(self, name: str, x: Any) -> Any:
        """An argument of the call `name`, as the tape holds it."""
        if (kind := type(x)) is Lazy and x._trace is self and self.tape.data[x._number] is None:
            return x._number
        if kind in _CONSTANTS and not (kind is int and name in ARITHMETIC):
            return kind, x
        if kind is Axis:
            return x
        if isinstance(x, Tensor):
            return self.add_tensor(x, "w")
        if not isinstance(x, int | float | np.number):
            raise Refused
        x = x.item() if isinstance(x, np.number) else x
        if name in _NEEDS_FLOATS and x in _ROUND:
            return type(x), x
        return self.tape.add_input(x, (type(x), name in ARITHMETIC), number_input)

    def add_tensor(self, x: Tensor, place: str, length: Axis | None = None) -> int:
        """Put a real tensor on the tape. A table's `length` is not part of its type."""
        if (key := (id(x), length.name if length else place)) not in self.inputs:
            if not is_plain(x) or (x.device != self.topology.device and (x.dim() or place != "w")):
                raise Refused
            shape = tuple(x.shape[place != "w" :]) if not length else (length, *x.shape[1:])
            is_dense = place != "e" or x.is_contiguous() or private.in_export()
            order = None if is_dense else tuple(sorted(range(x.dim()), key=x.stride, reverse=True))
            grad = x.requires_grad and self.modes.grad
            typed = place, shape, x.dtype, grad, order, x.device
            self.inputs[key] = self.tape.add_input(x, typed, tensor_input)
        return self.inputs[key]

    def result_of(self, step: Step | None, args: Any) -> Any:
        if not step or not step.values:
            return args[0] if step else NOTHING
        outs = [self.lazy(value.number) for value in step.values]
        return step.pack(outs) if step.pack else outs[0]

    def lazy(self, number: int) -> Tensor:
        """The stand-in for a value."""
        value = self.tape.values[number]
        options = {"dtype": value.dtype, "device": self.topology.device}
        x = blank_tensor(Lazy, self.sizes_of(value.shape), **options, requires_grad=value.op.grad)
        x._trace, x._number, self.lazies[number] = self, number, weakref.ref(x)
        private_compiler.forbid_pointers(x)  # or `to_dlpack` and C++ would read address 0
        return x

    def _in_place(self, func: Any, args: Any, kwargs: Any) -> Any:
        """`x += y` is `x = x + y`, if nothing else shares the memory of `x`."""
        x, pure, tape = args and args[0], PURE.get(func, func), self.tape
        if not self.owns(x) or not (func in PURE or kwargs.get("inplace")):
            return NOTHING
        old, last = tape.values[x._number], tape.last
        if old.base is not None or any(value.base == x._number for value in tape.values):
            return NOTHING
        if not (step := self.record(spelling_of(pure), func, args, kwargs)):
            return NOTHING
        new = step.values[0] if step.values else old
        if (new.shape, new.dtype, new.order) != (old.shape, old.dtype, old.order):
            self._back_to(last)
            return NOTHING
        self.lazies[new.number], x._number = self.lazies.pop(x._number), new.number
        return x.requires_grad_(new.op.grad)

    # Calls that take from a tensor only its dtype, its device or its shape

    def respell_to(self, spelling: Spelling, func: Any, args: Any, kwargs: Any) -> Any:
        if len(args) == 2 and isinstance(other := args[1], Tensor):
            func, args = Tensor.to, (args[0], other.device, other.dtype)
        if type(args[0]) is not Lazy:
            return func(*args, **kwargs)
        return self.result_of(self.record(spelling_of(func), func, args, kwargs), args)

    respell_type_as = respell_to

    def respell_expand_as(self, spelling: Spelling, func: Any, args: Any, kwargs: Any) -> Any:
        x, other = args[0], args[1] if args[1:] else kwargs["other"]
        func = getattr(Tensor, spelling.name.removesuffix("_as"))
        shape = self.answer("shape", getattr, (other, "shape"), {})
        return self.__torch_function__(func, (), (x, tuple(shape)))

    respell_view_as = respell_reshape_as = respell_expand_as

    def respell_new_zeros(self, spelling: Spelling, func: Any, args: Any, kwargs: Any) -> Any:
        like = torch.empty(0, dtype=args[0].dtype, device=args[0].device)
        if any(type(x) in (Size, Lazy) for x in flattened((args[1:], kwargs))):
            return self.result_of(self.record(spelling, func, (like, *args[1:]), kwargs), args)
        return func(like, *args[1:], **kwargs)

    respell_new_ones = respell_new_full = respell_new_tensor = respell_new_zeros

    def respell_dropout(self, spelling: Spelling, func: Any, args: Any, kwargs: Any) -> Any:
        """A product with factors that are drawn now, as the generic path would draw them."""
        options = dict(zip(("p", "training"), args[1:])) | kwargs
        x, p, training = args[0], options["p"], options.get("training", options.get("train"))
        if not self.owns(x) or type(p) not in (int, float) or not 0 <= p < 1:
            return NOTHING
        if p == 0 or not training:
            return x
        value = self.tape.values[x._number]
        if not x.is_floating_point() or value.order:
            return NOTHING
        if (factors := self.draw(value, p)) is NOTHING:
            return NOTHING
        multiply = Tensor.mul_ if options.get("inplace") else Tensor.mul
        return self.__torch_function__(multiply, (), (x, factors))

    # Making a call for real

    def _make(self, spelling: Spelling, func: Any, args: Any, kwargs: Any, found: list) -> Any:
        name, kinds = spelling.name, set(map(type, found))
        has_reason = Lazy in kinds and not _has_effect(spelling)  # for which it is about to stop
        if self.in_reducer and (spelling.writes or spelling.draws) and not has_reason:
            self.force([], f"{name}: it has an effect, which must happen once for each bucket")
        if Lazy in kinds:
            make_real(found, f"{name}: {_cause(spelling)}")
        if Size in kinds:
            args, kwargs = mapped(lambda x: x.concrete() if type(x) is Size else x, (args, kwargs))
        if spelling.draws:
            self.effects.before_draw()
        if spelling.writes:
            self._before_write(name, [x for x in found if type(x) in _PLAIN])
        result = func(*args, **kwargs)
        if type(result) is Tensor and name not in ("data", "detach") and not spelling.writes:
            self.effects.made.add(id(result))
        return result

    def _before_write(self, name: str, tensors: list[Tensor]) -> None:
        with untraced():
            if self.in_reducer or self._shares(tensors, self.tape.data):
                self.force(list(self.held()), f"{name}: it may change a tensor that is in use")
                self.inputs = {}
            for x in tensors[:1] if name.endswith("_") else tensors:
                self.effects.before_write(x)

    @staticmethod
    def _shares(some: Iterable[Any], others: Iterable[Any]) -> bool:
        others = [x for x in others if type(x) in _PLAIN]
        return any(share_memory(x, y) for x in some if type(x) in _PLAIN for y in others)

    def held(self) -> dict[int, Tensor]:
        """The lazy tensors that the user can still reach."""
        return {i: x for i, ref in self.lazies.items() if type(x := ref()) is Lazy}

    def become(self, reals: dict[int, Tensor]) -> None:
        """Give these values their tensors. A lazy tensor that the user holds turns into its own."""
        held, taken = self.held(), {id(x) for x in self.tape.data}
        bases = {i: self.tape.values[i].base for i in reals}
        tied = {j for i, base in bases.items() if base is not None for j in (i, base)}
        for i, x in reals.items():
            if i in held:
                is_tracked = self.is_running and held[i].requires_grad
                if is_tracked and private_compiler.is_held_by_torch(held[i]):
                    self.escape()
                # The swap empties the object `x`, which another value or a hook may hold. But
                # views must stay tied to their base.
                x = x if x.requires_grad or i in tied else x.detach()
                reals[i] = x.view_as(x) if id(x) in taken else x
            taken.add(id(x))
        for i, x in reals.items():
            self.tape.data[i] = x = swap(held[i], x) if i in held else x
            self.effects.made.add(id(x))

    def escape(self) -> NoReturn:
        self.has_escaped = True
        raise Escaped

    def note(self, reason: str, where: Any = None) -> None:
        """Add a stop, at a line or a function; by default, at the line that is running."""
        add_stop(self.call, reason, where or user_line(), self.in_reducer)

    def adopts(self, spelling: Spelling, found: list) -> bool:
        """Whether to put off a call whose tensors are all real."""
        return False

    def answer(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """One of the `QUESTIONS`, about a lazy tensor."""
        return func(*args, **kwargs)


def _has_effect(spelling: Spelling) -> bool:
    """Whether that is surely so. Attention and RNNs are random only with dropout."""
    may_be_fixed = spelling.rule or "attention" in spelling.name
    return spelling.writes or (spelling.draws and not may_be_fixed)


def _cause(spelling: Spelling) -> str:
    if spelling.writes and spelling.name.endswith("_norm"):
        return "its statistics need all the edges at once"
    if _has_effect(spelling) and not spelling.writes:
        return "it draws random numbers for all the edges at once"
    return "it does not fuse with these arguments or axes" if spelling.rule else "no rule fuses it"
