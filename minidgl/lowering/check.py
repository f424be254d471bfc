"""`lowering = "check"`: run a call both ways, and raise if values or gradients differ."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.record import Call
from minidgl.udf import Fields, Selection


def both_ways(
    lowered: Callable, generic: Callable, on: Selection, functions: tuple[Any, ...], call: Call
) -> Fields:
    """The lowered result. Both runs draw the same random numbers."""
    device = on.topology.device
    with torch.random.fork_rng(
        [] if device.type == "cpu" else [device],
        device_type="cuda" if device.type == "cpu" else device.type,
    ):
        expected = dict(generic(on, *functions, Call(call.message, call.reduce)))
    actual = lowered(on, *functions, call)
    if list(actual) != list(expected):
        _fail(call, f"its fields are {list(actual)}, not {list(expected)}")
    for name, x in actual.items():
        _compare(call, f"field {name!r}", x, expected[name])
    inputs = [
        x
        for frame in (on.src, on.dst, on.edges)
        for x in frame.columns.values()
        if isinstance(x, Tensor) and x.requires_grad
    ]
    generator = torch.Generator(device).manual_seed(0)
    for name, x in actual.items():
        if inputs and x.requires_grad and expected[name].requires_grad:
            upstream = torch.randn(x.shape, generator=generator, device=device, dtype=x.dtype)
            grads = [
                torch.autograd.grad(
                    out, inputs, upstream, retain_graph=True, materialize_grads=True
                )
                for out in (x, expected[name])
            ]
            _compare(
                call,
                f"the gradient of {name!r}",
                *[torch.cat([g.flatten() for g in each]) for each in grads],
            )
    return actual


def _compare(call: Call, what: str, actual: Tensor, expected: Tensor) -> None:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        _fail(
            call,
            f"{what} is {actual.dtype} {tuple(actual.shape)}, not {expected.dtype} "
            f"{tuple(expected.shape)}",
        )
    actual, expected = actual.detach(), expected.detach()
    tolerance = 0.0
    if expected.is_floating_point() and expected.numel():
        tolerance = torch.finfo(expected.dtype).eps ** 0.5 * float(
            expected.nan_to_num(0, 0, 0).abs().max()
        )
    differs = ~torch.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
    if differs.any():
        at = tuple(differs.nonzero()[0].tolist())
        _fail(call, f"{what} at {list(at)} is {actual[at].item()}, not {expected[at].item()}")


def _fail(call: Call, difference: str) -> None:
    raise DGLError(
        f"Lowering changed the result of {call.message!r}: {difference}. If the functions give the "
        "same result each time they are called, this is a bug in minidgl; please report it, and "
        "meanwhile set minidgl.config.lowering = 'off'."
    )
