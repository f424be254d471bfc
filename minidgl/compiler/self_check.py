"""Compare the compiler's results with plain torch's, in value and gradient.

`first_use` tries a new schedule on a small graph, against the user's own torch calls. `both_ways`
is `lowering = "check"`: it runs each whole call both ways, and raises if they differ.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.compiler import costs, written
from minidgl.compiler.ir import Op, ordered
from minidgl.compiler.layouts import MESSAGES, NODES, Value
from minidgl.compiler.program import Program
from minidgl.compiler.tape import PerBucket, Tape
from minidgl.compiler.tracer.effects import Effects
from minidgl.compiler.written import Job, Results
from minidgl.core.buckets import bucket_sizes
from minidgl.core.topology import Topology
from minidgl.core.udf import Fields, Selection
from minidgl.kernels import probe
from minidgl.record import Call


def first_use(tape: Tape, job: Job, schedule: Any, like: Topology) -> str:
    """`"checked"`, `"unchecked"` if the calls cannot be made on a probe, or what differs.

    Rounding can tip a comparison or a maximum, so one of three seeded trials must agree.
    """
    ops, verdict = ordered(schedule.source), "unchecked"
    device = like.device.type
    cast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    floats: Any = {cast, *[op.dtype for op in ops]} & probe.TOLERANCE.keys()
    coarsest = max(floats, key=probe.TOLERANCE.__getitem__, default=torch.float32)
    degrees = bucket_sizes(like)[0] if job.reducer is not None else None
    # Autocast stays as it is, but without its cache, which would keep the probe's weights.
    with probe.isolated(), torch.autocast(device, cast, cast is not None, cache_enabled=False):
        topology = probe.probe_topology(like, {n for op in ops for n in op.shape}, degrees)
        keys = [op.args[0] for op in ops if op.kind == "rank"]
        topology = _without_repeats(topology) if keys else topology
        if max(op.width for op in ops if op.place != "w") * topology.num_edges > costs.PROBE:
            return verdict
        plain = written.Graph(topology, Call("", None), trusts_kernels=False)
        for seed in range(3):
            trial = _Trial(tape, job, topology, degrees, seed)
            try:
                expected = trial.outcome(written.run(trial.tape, job, plain))
            except (RuntimeError, ValueError, LookupError, ArithmeticError):
                continue  # such as an integer that is divided by zero
            try:
                found = schedule.run(topology, trial.tape.data)
                difference = found and _difference(trial.outcome(found), expected, coarsest)
            except Exception as error:
                return f"it raised {error!r}"
            if found and not difference:
                if all(x.isfinite().all() for _, x in expected) or seed:
                    return "checked"
            elif found and not trial.has_ties(keys):
                verdict = difference
    return verdict


def _without_repeats(topology: probe.Probe) -> probe.Probe:
    """Torch leaves the winner of a tie open, and repeated edges would tie."""
    src = torch.arange(1, topology.num_edges + 1, device=topology.device)
    other = probe.Probe(src, topology.dst, topology.num_edges + topology.num_src, topology.num_dst)
    other.like = topology.like
    return other


def _difference(found: list, expected: list, coarsest: torch.dtype) -> str:
    """What differs by more than the rounding of the program's coarsest floats."""
    if [what for what, _ in found] != [what for what, _ in expected]:
        return "other results have gradients"
    for (what, a), (_, b) in zip(found, expected):
        rounded = [x.to(coarsest) if x.is_floating_point() else x for x in (a, b)]
        alike = a.dtype is b.dtype and a.shape == b.shape
        # The inputs are about 1, so where they cancel, as in Σ (m - mean), noise is all there is.
        noise = probe.TOLERANCE[coarsest] / 10
        if not (alike and (probe.agree(*rounded) or torch.allclose(a, b, rtol=0, atol=noise))):
            return f"{what} differs, as {a.dtype} {tuple(a.shape)} from {b.dtype} {tuple(b.shape)}"
    return ""


class _Trial:
    """The same tape with seeded inputs. After the first trial they are positive, for `log`."""

    def __init__(self, tape: Tape, job: Job, topology: Topology, degrees: Any, seed: int) -> None:
        self.tape, self.job, self.topology, self.seed = tape.branch(), job, topology, seed
        self.generator, self.leaves = torch.Generator().manual_seed(seed), list[Tensor]()
        self.buckets = degrees and [degrees.index(x) for x in bucket_sizes(topology)[0]]
        for i in tape.needed(job.outputs, job.known):
            self.tape.data[i] = self._input(tape.values[i], tape.data[i])

    def _random(self, shape: Any, dtype: torch.dtype) -> Tensor:
        x = torch.randn(shape, generator=self.generator, device="cpu", dtype=torch.float32)
        return (x.sigmoid() if self.seed % 2 else x).to(self.topology.device, dtype)

    def _input(self, value: Value, x: Any) -> Any:
        """What stands for the input `x` on the probe."""
        op: Op = value.op
        if type(x) is PerBucket:
            if not isinstance(x.values[0], Tensor):
                return PerBucket([x.values[bucket] for bucket in self.buckets])
            sizes, first = zip(*bucket_sizes(self.topology)), x.values[0]
            shapes = [[{NODES: n, MESSAGES: d}.get(m, m) for m in value.shape] for d, n in sizes]
            return PerBucket([self._random(shape, first.dtype) for shape in shapes])
        if not isinstance(x, Tensor):
            return x
        shape = x.shape if op.place == "w" else (self.topology.count(op.place), *x.shape[1:])
        if op.place != "w" and not x.is_floating_point():  # real ids are in range
            rows = torch.randint(len(x), shape[:1], generator=self.generator, device="cpu")
            return x[rows.to(x.device)]
        if x.is_floating_point() and x.dim() and (op.place != "w" or op.grad):
            scale = x.shape[-1] ** -0.5 if op.place == "w" and x.dim() > 1 else 1
            small = op.place != "w" or x.numel() <= costs.PROBE // 64
            x = self._random(shape, x.dtype) * scale if small else x
        x = x.clone() if x.is_inference() else x.detach()
        self.leaves += [x.requires_grad_()] if op.grad else []
        return x

    def outcome(self, results: Results) -> list[tuple[str, Tensor]]:
        """Each result, and the gradient of a seeded sum of them."""
        outs, found = [], []
        for i, x in enumerate(results.tensors):
            if results.nodes is not None and self.tape.values[self.job.outputs[i]].op.place == "v":
                x = x.new_zeros(self.topology.num_dst, *x.shape[1:]).index_copy(0, results.nodes, x)
            found.append((f"result {i}" + " (tracked)" * x.requires_grad, x))
            outs += [x] * x.requires_grad
        if not outs:
            return found
        self.generator.manual_seed(self.seed + 3)
        upstream = [self._random(x.shape, x.dtype) for x in outs]
        grads = torch.autograd.grad(outs, self.leaves, upstream, materialize_grads=True)
        # As one vector, since a gradient that should be 0 is all rounding error.
        return [*found, ("the gradient", torch.cat([x.flatten() for x in grads]))]

    def has_ties(self, keys: list[Op]) -> bool:
        """Whether some of the messages that are ranked are equal."""
        rows = [x.sort(0).values for x in Program(keys).run(self.topology, self.tape.data)]
        return any((x[1:] == x[:-1]).any() for x in rows)


# On every call


def both_ways(
    lowered: Callable, generic: Callable, on: Selection, functions: tuple, call: Call
) -> Fields:
    """The lowered result. Both runs draw the same random numbers."""
    device, fields = on.topology.device, [*on.src.values(), *on.dst.values(), *on.edges.values()]
    effects, plain = Effects(device), on._replace(edges=on.edges.copy())
    effects.before_draw()
    for x in on.edges.values():
        effects.before_write(x)
    expected = _with_writes(plain, generic(plain, *functions, Call(call.message, call.reduce)))
    effects.undo()
    result = lowered(on, *functions, call)
    actual = _with_writes(on, result)
    if list(actual) != list(expected):
        _fail(call, f"its fields are {list(actual)}, not {list(expected)}")
    for name, x in actual.items():
        _compare(call, f"field {name!r}", x, expected[name])
    # By the fields, and by the other results: one may have been computed from another.
    names = [name for name, x in actual.items() if x.requires_grad and expected[name].requires_grad]
    inputs = [x for x in fields if x.requires_grad]
    generator = torch.Generator(device).manual_seed(0)
    for name in names:
        x = actual[name]
        upstream = torch.randn(x.shape, generator=generator, device=device, dtype=x.dtype)
        grads = [_gradient(outs, name, inputs, names, upstream) for outs in (actual, expected)]
        _compare(call, f"the gradient of {name!r}", *grads)
    return result


def _gradient(outs: Fields, name: str, inputs: list, names: list[str], upstream: Tensor) -> Tensor:
    inputs = [*inputs, *(outs[other] for other in names)]
    grads = torch.autograd.grad(outs[name], inputs, upstream, True, materialize_grads=True)
    return torch.cat([grad.flatten() for grad in grads])


def _with_writes(on: Selection, result: Fields) -> dict[str, Tensor]:
    return {**result, **{f"edges.data[{name}]": x for name, x in on.edges.items()}}


def _compare(call: Call, what: str, actual: Tensor, expected: Tensor) -> None:
    tolerance = 0.0
    if expected.is_floating_point() and expected.numel():
        largest = float(expected.detach().nan_to_num(0, 0, 0).abs().max())
        tolerance = torch.finfo(expected.dtype).eps ** 0.5 * largest
    try:
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        _fail(call, f"{what} is not the generic path's ({' '.join(str(error).split())})")


def _fail(call: Call, difference: str) -> None:
    raise DGLError(
        f"Lowering changed the result of {call.message!r}: {difference}. If the functions give the "
        "same result each time they are called, this is a bug in minidgl; please report it, and "
        "meanwhile set minidgl.config.lowering = 'off'."
    )
