"""`lowering = "check"`: run each call both ways, and raise if values or gradients differ."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.compiler.tracer.effects import Effects
from minidgl.core.udf import Fields, Selection
from minidgl.record import Call


def both_ways(
    lowered: Callable, generic: Callable, on: Selection, functions: tuple[Any, ...], call: Call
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
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        found, wanted = (f"{x.dtype} {tuple(x.shape)}" for x in (actual, expected))
        _fail(call, f"{what} is {found}, not {wanted}")
    actual, expected = actual.detach(), expected.detach()
    tolerance = 0.0
    if expected.is_floating_point() and expected.numel():
        largest = float(expected.nan_to_num(0, 0, 0).abs().max())
        tolerance = torch.finfo(expected.dtype).eps ** 0.5 * largest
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
