"""A layer on trial: how it is run, compared, and given a reference's weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.teaching.cases import Case, Cases

Layer = Callable[..., Any]


class Refused(Exception):
    """The layer declines a graph that has nodes without in-edges, as it may."""


class Crashed(Exception):
    """The layer raised, or returned something other than a row for each node."""


def call(layer: Layer, g: Graph, x: Tensor, w: Tensor | None) -> tuple[Any, ...]:
    """The layer's outputs, of which the first is the nodes'."""
    refusable = g.has_zero_in_degree
    try:
        out = layer(g, x) if w is None else layer(g, x, w)
    except Exception as error:
        if refusable and isinstance(error, DGLError) and "0-in-degree" in str(error):
            raise Refused from error
        raise Crashed(f"{type(error).__name__}: {error}") from error
    out, *others = out if isinstance(out, tuple) else (out,)
    if not isinstance(out, Tensor) or out.shape[:1] != x.shape[:1]:
        found = f"shape {tuple(out.shape)}" if isinstance(out, Tensor) else repr(out)
        raise Crashed(f"The layer returned {found}, not a tensor with a row for each node.")
    return out, *others


def run_all(layer: Layer, case: Case) -> tuple[Any, ...]:
    """The layer's outputs, on a graph and tensors that are its own to spoil."""
    w = None if case.w is None else case.w.clone()
    return call(layer, case.graph(), case.x.clone(), w)


def run(layer: Layer, case: Case) -> Tensor:
    return run_all(layer, case)[0]


def differing(a: Tensor, b: Tensor) -> list[int]:
    """The rows in which two outputs of one shape differ by more than rounding."""
    a, b = (x.detach().double().reshape(len(x), -1) for x in (a, b))
    scale = float(b.nan_to_num(0, 0, 0).abs().max())
    close = torch.isclose(a, b, rtol=1e-4, atol=2e-5 * scale + 1e-7, equal_nan=True)
    return (~close).any(1).nonzero()[:, 0].tolist()


def same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not differing(a, b)


def parameters(layer: Layer | None) -> dict[str, nn.Parameter]:
    return dict(layer.named_parameters()) if isinstance(layer, nn.Module) else {}


@dataclass
class Trial:
    layer: Layer
    reference: Layer | None
    hops: int | None
    cases: Cases

    def agree(self, ours: Callable[[Case], Tensor], theirs: Callable[[Case], Tensor]) -> bool:
        """Whether two ways to compute an output agree, wherever both give a finite one."""
        return self.agreements(ours, theirs, 0) > 0

    def agreements(
        self, ours: Callable[[Case], Tensor], theirs: Callable[[Case], Tensor], misses: int
    ) -> int:
        """On how many cases they agree; 0 once they have differed more than `misses` times."""
        count = 0
        for case in self.cases.all:
            try:
                a, b = ours(case), theirs(case)
            except (Refused, Crashed):
                continue
            if a.isfinite().all() and b.isfinite().all():
                count, misses = (count + 1, misses) if same(a, b) else (count, misses - 1)
            if misses < 0:
                return 0
        return count

    def share_weights(self) -> None:
        """Give the reference the layer's weights, paired in the way that makes them agree best."""
        ours, theirs = parameters(self.layer), parameters(self.reference)
        reference = self.reference
        if reference is None or not theirs:
            return

        def load(values: tuple[Tensor, ...]) -> None:
            for parameter, value in zip(theirs.values(), values):
                parameter.data = value.contiguous()

        def score(values: tuple[Tensor, ...]) -> int:
            load(values)
            layers = (lambda c: run(self.layer, c)), (lambda c: run(reference, c))
            return self.agreements(*layers, misses=len(self.cases.all))

        pairings = list(islice(_pairings(ours, theirs), 64))
        if not pairings:
            shapes = [{name: tuple(p.shape) for name, p in ps.items()} for ps in (ours, theirs)]
            raise DGLError(
                f"The layer's parameters, {shapes[0]}, cannot be paired with the reference's, "
                f"{shapes[1]}. Use the same sizes and biases, or give as the reference a function "
                "of (g, x) that reads the layer's own weights."
            )
        load(pairings[0] if len(pairings) == 1 else max(pairings, key=score))


def _pairings(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[tuple[Tensor, ...]]:
    """Each way to fill their parameters from ours, one to one, by name or else by shape."""
    if {k: p.shape for k, p in ours.items()} == {k: p.shape for k, p in theirs.items()}:
        by_name = tuple(ours[name].data for name in theirs)
        yield by_name
        if all(x.dim() != 2 or x.shape[0] != x.shape[1] for x in by_name):
            return
    options = [
        [
            (name, x.reshape(p.shape))
            for name, own in ours.items()
            for x in ([own.data, own.data.T] if own.dim() == 2 else [own.data])  # Linear holds Wᵀ
            if x.squeeze().shape == p.squeeze().shape
        ]
        for p in theirs.values()
    ]
    for choice in islice(product(*options), 100_000):
        if len({name for name, _ in choice}) == len(choice):
            yield tuple(x for _, x in choice)
