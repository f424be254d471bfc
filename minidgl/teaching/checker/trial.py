"""A layer on trial: how it is run, compared, and given a reference's weights."""

import inspect
import reprlib
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, product
from types import FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.teaching.checker.cases import Case, Cases, Per

Layer = Callable[..., Any]
Forbidden = Callable[..., Any] | ModuleType
Way = Callable[[Case], Tensor]


class Refused(Exception):
    """The layer declines a graph that has nodes without in-edges, as it may."""


class Crashed(Exception):
    """The layer raised, or returned something other than the rows that it should."""


def call(layer: Layer, g: Graph, x: Tensor, w: Tensor | None) -> tuple[Any, ...]:
    """The layer's outputs, of which the first is the one that is checked."""
    refusable = g.has_zero_in_degree
    try:
        out = layer(g, x) if w is None else layer(g, x, w)
    except (Exception, SystemExit) as error:
        if refusable and isinstance(error, DGLError) and "0-in-degree" in str(error):
            raise Refused from error
        raise Crashed(f"{type(error).__name__}: {error}") from error
    out, *others = out if isinstance(out, tuple) and out else (out,)
    if not isinstance(out, Tensor):
        raise Crashed(f"The layer returned {reprlib.repr(out)}, not a tensor.")
    return out.to_dense(), *others


def run_all(layer: Layer, case: Case) -> tuple[Any, ...]:
    """The layer's outputs. The first has a row per node, or per edge for a layer on edges."""
    g, x, w = case.inputs()
    count = {"node": len(x), "edge": len(case.edges), "graph": g.batch_size}[case.per]
    out, *others = call(layer, g, x, w)
    if out.shape[:1] != (count,):
        shape = tuple(out.shape)
        raise Crashed(f"The layer returned shape {shape}, not a row for each {case.per}.")
    if case.per == "graph":
        member = {v: i for i, part in enumerate(case.parts()) for v in part}
        out = out[[member[v] for v in range(len(x))]]
    return out, *others


def rows_of(layer: Layer, cases: Cases) -> Per:
    """What `layer` returns a row for, going by a batch of 3 graphs, with 7 nodes and 15 edges."""
    probe = cases.make(7, [(0, 1), (1, 2), (3, 4), (5, 6)], undirected=True).looped()
    counts: dict[tuple[int, ...], Per] = {(15,): "edge", (3,): "graph"}
    with suppress(Crashed):
        return counts.get(call(layer, *probe._replace(per="graph").inputs())[0].shape[:1], "node")
    return "node"


def differing(a: Tensor, b: Tensor) -> list[int]:
    """The rows in which two outputs of one shape differ by more than rounding."""
    a, b = (x.detach().double().unsqueeze(-1).flatten(1) for x in (a, b))
    scale = float(b.nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
    close = torch.isclose(a, b, rtol=1e-4, atol=2e-5 * scale + 1e-7, equal_nan=True)
    return (~close).any(1).nonzero()[:, 0].tolist()


def same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not differing(a, b)


def parameters(layer: Layer | None) -> dict[str, nn.Parameter]:
    return dict(layer.named_parameters()) if isinstance(layer, nn.Module) else {}


class Trial:
    """A layer, its reference, and the cases on which they are run."""

    def __init__(
        self, layer: Layer, reference: Layer, hops: int | None, cases: Cases, forbidden: Collection
    ) -> None:
        self.layer, self.reference, self.hops, self.cases = layer, reference, hops, cases
        self.weights = parameters(layer)
        packages = [x for x in forbidden if inspect.ismodule(x)]
        self.packages = tuple(f"{package.__name__}." for package in packages)
        # A package's layers count as its own, wherever in minidgl they are defined.
        layers = [x for p in packages for x in vars(p).values() if hasattr(x, "forward")]
        named = [x for x in layers if x.__module__.startswith("minidgl.")] + [*forbidden]
        functions = [inspect.unwrap(getattr(x, "forward", x)) for x in named if x not in packages]
        if not all(hasattr(function, "__code__") for function in functions):
            raise DGLError(f"forbid is {forbidden}; give classes of layers, functions or packages.")
        self.codes = {function.__code__ for function in functions}

    def ours(self, case: Case) -> Tensor:
        return run_all(self.layer, case)[0]

    def theirs(self, case: Case) -> Tensor:
        return run_all(self.reference, case)[0]

    def seeded(self, *args: Any) -> Any:
        """The layer, with the same random numbers in each call, so that dropout is no influence."""
        torch.default_generator.manual_seed(0)
        return self.layer(*args)

    def guarded(self, case: Case) -> None:
        """Run the layer, and raise `Crashed` if it calls what is forbidden.

        A profiler sees each call, however it is reached: by a subclass, `.forward` or a closure.
        """
        used, before = list[str](), sys.getprofile()

        def profile(frame: FrameType, *_: object) -> None:
            module = f"{frame.f_globals.get('__name__')}."
            if frame.f_code in self.codes or module.startswith(self.packages):
                used.append(frame.f_code.co_qualname)

        sys.setprofile(profile if self.codes or self.packages else before)
        try:
            self.ours(case)
        finally:
            sys.setprofile(before)
            if used:
                raise Crashed(f"The layer calls {used[0]}, which is forbidden.")

    def agreement(self, ours: Way, theirs: Way, cases: Sequence[Case] = ()) -> Iterator[bool]:
        """For each case on which both give a finite output, whether it is the same."""
        for case in cases or self.cases.all:
            with suppress(Refused, Crashed):
                a, b = ours(case), theirs(case)
                if a.isfinite().all() and b.isfinite().all():
                    yield same(a, b)

    def agree(self, ours: Way, theirs: Way, cases: Sequence[Case] = ()) -> bool:
        """Whether they agree on all of those, and there is one."""
        found = self.agreement(ours, theirs, cases)
        return next(found, False) and all(found)

    def share_weights(self) -> None:
        """Give the reference the layer's weights, paired in the way that makes them agree best."""
        ours, theirs = self.weights, parameters(self.reference)

        def load(values: tuple[Tensor, ...]) -> None:
            for parameter, value in zip(theirs.values(), values):
                parameter.data = value.contiguous()

        def score(values: tuple[Tensor, ...]) -> float:
            """The share of cases that agree. Near misses agree on some, such as a lone loop."""
            load(values)
            found = [*self.agreement(self.ours, self.theirs)]
            return sum(found) / max(len(found), 1)

        pairings = list(_pairings(ours, theirs))
        if not pairings:
            shapes = [{name: tuple(p.shape) for name, p in ps.items()} for ps in (ours, theirs)]
            raise DGLError(
                f"The layer's parameters, {shapes[0]}, cannot be paired with the reference's, "
                f"{shapes[1]}. Use the same sizes and biases, or give as the reference a function "
                "of (g, x) that reads the layer's own weights."
            )
        if not any(score(values) == 1 for values in pairings):  # or else that one is loaded
            load(max(pairings, key=score))


def _pairings(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[tuple[Tensor, ...]]:
    """Each way to fill their parameters from ours, one to one, by name or else by shape."""
    if {k: p.shape for k, p in ours.items()} == {k: p.shape for k, p in theirs.items()}:
        by_name = tuple(ours[name].data for name in theirs)
        yield by_name
        if all(x.dim() != 2 or x.shape[0] != x.shape[1] for x in by_name):
            return
    whole = {name: p.data for name, p in ours.items()}
    # One Linear on a concatenation is two matrices, and two biases that are added are one.
    derived = {
        f"{name}, half {i} of axis {axis}": half
        for name, x in whole.items()
        for axis in range(x.dim())
        for i, half in enumerate(x.chunk(2, axis) if x.shape[axis] % 2 == 0 else ())
    }
    for (a, x), (b, y) in combinations(whole.items(), 2):
        derived |= {f"{a} + {b}": x + y} if x.dim() == 1 and x.shape == y.shape else {}
    for pool in whole, derived | whole:
        options = [
            [
                (name, x.reshape(p.shape))
                for name, own in pool.items()
                for x in ([own, own.T] if own.dim() == 2 else [own])  # Linear holds Wᵀ
                if x.squeeze().shape == p.squeeze().shape
            ]
            or [(key, p.data + 1)] * (p.dim() == 1)  # a bias that the layer lacks: they will differ
            for key, p in theirs.items()
        ]
        choices = islice(product(*options), 100_000)
        distinct = (choice for choice in choices if len(dict(choice)) == len(choice))
        yield from (tuple(x for _, x in choice) for choice in islice(distinct, 64))
