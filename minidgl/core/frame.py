"""`Frame`: named tensors that share a number of rows."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.base import DGLError, FieldError

Initializer = Callable[[tuple[int, ...], torch.dtype, torch.device, slice], Tensor]


class Scheme(NamedTuple):
    """The shape of one row of a field, and its dtype."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class Frame(MutableMapping[str, Tensor]):
    """A dict of tensors with `rows` rows each. None is changed in place, so copies share them."""

    def __init__(self, name: str, rows: int, device: torch.device) -> None:
        self.name, self.rows, self.device = name, rows, device  # `name` is for error messages
        self.columns: dict[str, Any] = {}  # a tensor, or a function that makes it when first read
        self.initializers: dict[str | None, Initializer] = {}  # None is the key of the default
        self.categories: dict[str, tuple[str, ...]] = {}  # the words that a field's codes stand for
        self.depth = 0  # how many such functions may have to call one another

    def __getitem__(self, field: str) -> Tensor:
        if field not in self.columns:
            raise FieldError(f"There is no field {field!r} in {self.name}, which has {list(self)}.")
        column = self.columns[field]
        if not isinstance(column, Tensor):
            column = self.columns[field] = column()
        if field in self.categories:  # for `minidgl.categories`, and for a frame that stores it
            column._categories = self.categories[field]
        return column

    def __setitem__(self, field: str, value: Tensor) -> None:
        self.write({field: value})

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

    def check(self, field: str, value: object, rows: int) -> None:
        """Raise unless `value` is a tensor of `rows` rows on this frame's device."""
        if not isinstance(value, Tensor):
            problem = f"must be a tensor, but is a {type(value).__name__}; use torch.as_tensor()"
        elif value.dim() == 0 or value.shape[0] != rows:
            each = "graph of the batch" if self.name == "gdata" else "node or edge"
            problem = f"needs {rows} rows, one per {each}, but has shape {tuple(value.shape)}"
        elif value.device != self.device:
            problem = f"is on {value.device}, but the graph is on {self.device}; use .to()"
        else:
            return
        raise DGLError(f"Field {field!r} of {self.name} {problem}.")

    def write(self, values: Mapping[str, Tensor]) -> None:
        """Store all of `values`, or none if one is bad."""
        for field, value in values.items():
            self.check(field, value, self.rows)
        self.columns.update(values)
        for field, value in values.items():
            if words := getattr(value, "_categories", None):
                self.categories[field] = words
            elif field in self.categories:
                del self.categories[field]

    def initial(self, field: str, like: Tensor, start: int, stop: int) -> Tensor:
        """The rows `start` to `stop` of a field such as `like`, before anything writes them."""
        shape = (stop - start, *like.shape[1:])
        if not (initializer := self.initializers.get(field) or self.initializers.get(None)):
            return torch.zeros(shape, dtype=like.dtype, device=like.device)
        value = initializer(shape, like.dtype, self.device, slice(start, stop))
        if not isinstance(value, Tensor) or value.shape != shape:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise DGLError(
                f"The initialiser of {field!r} must return a tensor of shape {shape}, not {found}."
            )
        return value.to(like.device, like.dtype)

    def schemes(self) -> dict[str, Scheme]:
        """The scheme of each field."""
        return {field: Scheme(tuple(x.shape[1:]), x.dtype) for field, x in self.items()}

    def empty(self, rows: int, name: str | None = None) -> "Frame":
        """A frame with this one's initialisers and no fields."""
        other = Frame(name or self.name, rows, self.device)
        other.initializers = self.initializers
        return other

    def copy(self, name: str | None = None) -> "Frame":
        """The same tensors in a frame of their own."""
        other = self.named(name or self.name)
        other.columns, other.categories = dict(self.columns), dict(self.categories)
        return other

    def named(self, name: str) -> "Frame":
        """This very frame under another name: a write to either is a write to both."""
        other = self.empty(self.rows, name)
        other.columns, other.categories, other.depth = self.columns, self.categories, self.depth
        return other

    def mapped(
        self, convert: Callable[[Tensor], Tensor], rows: int, name: str | None = None
    ) -> "Frame":
        """`convert(x)` for each field `x`, computed only if it is read."""
        if self.depth == 16:  # a loop of edits would pile them up until the stack overflows
            self.columns.update(dict(self))
            self.depth = 0
        other, source, tracked = self.empty(rows, name), self.copy(), torch.is_grad_enabled()
        other.depth, other.categories = self.depth + 1, dict(self.categories)
        other.columns = {
            field: partial(_convert, convert, source, field, tracked) for field in self.columns
        }
        return other

    def select(self, ids: Tensor, name: str | None = None) -> "Frame":
        """The rows `ids` of each field, gathered only if it is read."""
        return self.mapped(partial(torch.index_select, dim=0, index=ids), ids.shape[0], name)


def _convert(
    convert: Callable[[Tensor], Tensor], source: Frame, field: str, tracked: bool
) -> Tensor:
    if not tracked or torch.is_grad_enabled():
        return convert(source[field])
    # The result is kept, so a first look under no_grad must not cut it off from its gradient.
    with torch.inference_mode(False), torch.enable_grad():
        return convert(source[field])
