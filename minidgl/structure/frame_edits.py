"""Change some rows of a frame, or add rows to it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.runtime import private
from minidgl.structure.categories import shared_words, with_words


def write_rows(frame: Frame, values: Mapping[str, Tensor], ids: Tensor | None) -> None:
    """`frame.write`, for the rows `ids` or for all. Of repeated ids, the last write wins."""
    if ids is None:
        return frame.write(values)
    for field, value in values.items():
        frame.check(field, value, ids.shape[0])
    (ids, last), whole = _last_occurrences(ids), {}
    for field, value in values.items():
        old = frame[field] if field in frame else frame.initial(field, value, 0, frame.rows)
        words = shared_words([old, value], field)
        old, value = _matched(frame, field, old, value if last is None else value[last])
        whole[field] = with_words(old.index_copy(0, ids, value), words)
    frame.write(whole)


def extended(frame: Frame, count: int, values: Mapping[str, Tensor] | None = None) -> Frame:
    """A frame with `count` more rows, from `values` or else from the initialisers."""
    values, rows, other = values or {}, frame.rows, frame.empty(frame.rows + count)
    for field, value in values.items():
        frame.check(field, value, count)
    for field in {**frame.columns, **values}:
        old = frame[field] if field in frame else frame.initial(field, values[field], 0, rows)
        new = values[field] if field in values else frame.initial(field, old, rows, other.rows)
        words = shared_words([old, new], field)
        other[field] = with_words(torch.cat(_matched(frame, field, old, new)), words)
    return other


def _matched(frame: Frame, field: str, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    """The old and the new rows of a field in one dtype, which rounds neither."""
    if old.shape[1:] != new.shape[1:]:
        raise DGLError(
            f"Rows of field {field!r} in {frame.name} have shape {tuple(old.shape[1:])}, but "
            f"the new ones have {tuple(new.shape[1:])}. Use another field, or replace it whole."
        )
    for dtype in torch.promote_types(old.dtype, new.dtype), old.dtype:
        if _fits(old, dtype) and _fits(new, dtype):
            return old.to(dtype), new.to(dtype)
    raise DGLError(
        f"Field {field!r} in {frame.name} is {old.dtype} and the new rows are {new.dtype}, and "
        "neither dtype holds both without rounding. Convert one of them first, with .to(dtype)."
    )


def _fits(x: Tensor, dtype: torch.dtype) -> bool:
    """Whether `dtype` holds the values of `x`, if one is of integers and one of floats."""
    real = dtype.to_real()  # a complex dtype holds what its parts do
    if (
        x.dtype in (torch.bool, dtype)
        or x.dtype.to_real().is_floating_point == real.is_floating_point
    ):
        return True
    exact = (x.real.to(real).to(x.dtype) == x).all()
    if private.exporting():  # an exported program cannot branch on values
        private.assert_when_run(exact, "New rows of another dtype would round a field.")
        return True
    return bool(exact)


def _last_occurrences(ids: Tensor) -> tuple[Tensor, Tensor | None]:
    """The distinct `ids`, and where each occurs last; None if they are in rising order."""
    if (ids[1:] > ids[:-1]).all():
        return ids, None
    ids, order = ids.sort(stable=True)
    last = torch.cat([ids[1:] != ids[:-1], ids.new_ones(1, dtype=torch.bool)])
    return ids[last], order[last]
