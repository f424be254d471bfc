"""`Frame`: named tensors that share a number of rows."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.base import FieldError
from minidgl.init import Initializer
from minidgl.structure.categories import with_words, words_of
from minidgl.structure.checks import check_field


class Scheme(NamedTuple):
    """The shape of one row of a field, and its dtype."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class Frame(MutableMapping[str, Tensor]):
    """A dict of tensors with `rows` rows each, on one device. `name` is for error messages.

    No method changes a tensor in place, so copies of a frame can share their tensors.
    """

    def __init__(self, name: str, rows: int, device: torch.device) -> None:
        self.name, self.rows, self.device = name, rows, device
        self.columns: dict[str, Any] = {}  # a tensor, or a function that makes it when first read
        self.initializers: dict[str | None, Initializer] = {}  # None is the key of the default
        self.depth = 0  # how many such functions may have to call one another

    def __getitem__(self, field: str) -> Tensor:
        if field not in self.columns:
            raise FieldError(
                f"There is no field {field!r} in {self.name}, which has {list(self.columns)}."
            )
        column = self.columns[field]
        if not isinstance(column, Tensor):
            column = self.columns[field] = column()
        return column

    def __setitem__(self, field: str, value: Tensor) -> None:
        self.check(field, value, self.rows)
        self.columns[field] = value

    def __delitem__(self, field: str) -> None:
        if field not in self.columns:
            self[field]  # raises, with the list of fields
        del self.columns[field]

    def __contains__(self, field: object) -> bool:
        return field in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __repr__(self) -> str:
        return repr(dict(self))

    check = check_field

    def schemes(self) -> dict[str, Scheme]:
        """The scheme of each field."""
        return {field: Scheme(tuple(x.shape[1:]), x.dtype) for field, x in self.items()}

    # Frames made from this one

    def empty(self, rows: int, name: str | None = None) -> "Frame":
        """A frame with this one's initialisers and no fields."""
        other = Frame(name or self.name, rows, self.device)
        other.initializers = self.initializers
        return other

    def copy(self, name: str | None = None) -> "Frame":
        """The same tensors in a frame of their own."""
        other = self.empty(self.rows, name)
        other.columns, other.depth = dict(self.columns), self.depth
        return other

    def named(self, name: str) -> "Frame":
        """This very frame under another name: a write to either is a write to both."""
        other = self.empty(self.rows, name)
        other.columns, other.depth = self.columns, self.depth
        return other

    def mapped(
        self, convert: Callable[[Tensor], Tensor], rows: int, name: str | None = None
    ) -> "Frame":
        """`convert(x)` for each field `x`, computed only if it is read."""
        if self.depth == 16:  # a loop of edits would pile them up until the stack overflows
            self.columns.update(dict(self))
            self.depth = 0
        other, source, tracked = self.empty(rows, name), self.copy(), torch.is_grad_enabled()
        other.depth = self.depth + 1
        other.columns = {
            field: partial(_convert, convert, source, field, tracked) for field in self.columns
        }
        return other

    def select(self, ids: Tensor, name: str | None = None) -> "Frame":
        """The rows `ids` of each field, gathered only if it is read."""
        return self.mapped(partial(_rows, ids), ids.shape[0], name)

    def write(self, values: Mapping[str, Tensor]) -> None:
        """Store all of `values`, or none if one is bad."""
        for field, value in values.items():
            self.check(field, value, self.rows)
        self.columns.update(values)


def _rows(ids: Tensor, x: Tensor) -> Tensor:
    return with_words(x.index_select(0, ids), words_of(x))


def _convert(
    convert: Callable[[Tensor], Tensor], source: Frame, field: str, tracked: bool
) -> Tensor:
    if not tracked or torch.is_grad_enabled():
        return convert(source[field])
    # The result is kept, so a first look under no_grad must not cut it off from its gradient.
    with torch.inference_mode(False), torch.enable_grad():
        return convert(source[field])
