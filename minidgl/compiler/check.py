"""A schedule's check on first use: on a small graph, against the user's own torch calls."""

from typing import Any

import torch
from torch import Tensor

from minidgl.compiler import costs, written
from minidgl.compiler.ir import Op, ordered
from minidgl.compiler.layouts import MESSAGES, NODES, Value
from minidgl.compiler.program import Program
from minidgl.compiler.tape import PerBucket, Tape
from minidgl.compiler.written import Job, Results
from minidgl.core.buckets import bucket_sizes
from minidgl.core.topology import Topology
from minidgl.kernels import probe
from minidgl.record import Call


def first_use(tape: Tape, job: Job, schedule: Any, like: Topology) -> str:
    """`"checked"`, `"unchecked"` if the calls cannot be made on a probe, or what differs.

    Rounding can tip a comparison or a maximum, so one of three seeded trials must agree.
    """
    ops, verdict = ordered(schedule.source), "unchecked"
    cast = _autocast(like.device.type)
    floats = {cast["enabled"] and cast["dtype"], *[op.dtype for op in ops]} & probe.TOLERANCE.keys()
    coarsest = max(floats, key=probe.TOLERANCE.__getitem__, default=torch.float32)
    degrees = bucket_sizes(like)[0] if job.reducer is not None else None
    with probe.isolated(), torch.autocast(like.device.type, **cast):
        topology = probe.probe_topology(like, {n for op in ops for n in op.shape}, degrees)
        keys = [op.args[0] for op in ops if op.kind == "rank"]
        topology = _without_repeats(topology) if keys else topology
        if max(op.width for op in ops if op.place != "w") * topology.num_edges > costs.PROBE:
            return verdict
        for seed in range(3):
            trial = _Trial(tape, job, topology, degrees, seed)
            try:
                expected = written.run(trial.tape, job, topology, Call("", None), False)
                expected_values = trial.outcome(expected)
            except (RuntimeError, ValueError, LookupError, ArithmeticError):
                continue  # such as an integer that is divided by zero
            try:
                found = schedule.run(topology, trial.tape.data)
                difference = found and _difference(trial.outcome(found), expected_values, coarsest)
            except Exception as error:
                return f"it raised {error!r}"
            if found and not difference:
                if all(x.isfinite().all() for _, x in expected_values) or seed:
                    return "checked"
            elif found and not trial.has_ties(keys):
                verdict = difference
    return verdict


def _autocast(device: str) -> dict[str, Any]:
    """Autocast as it is, but without its cache, which would keep the probe's weights."""
    dtype, enabled = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
    return {"dtype": dtype, "enabled": enabled, "cache_enabled": False}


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
