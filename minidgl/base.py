"""The exceptions for bad input, and the reserved names."""

from collections.abc import Collection
from typing import Any, Final

ALL: Final = "__ALL__"  # DGL's default for "every node" and "every edge"
NID = EID = "_ID"  # the field in which a derived graph keeps its parent's ids
NTYPE = ETYPE = "_TYPE"  # the field in which `to_homogeneous` keeps each row's type


class DGLError(Exception):
    """Bad input to a graph, an operator or a layer. The call has changed nothing."""


class FieldError(DGLError, KeyError):
    """A field that does not exist. Being a `KeyError` too, it suits code written for dicts."""

    __str__ = DGLError.__str__


def check_option(name: str, value: object, allowed: Collection[object]) -> None:
    """Raise unless the argument `name` has one of the `allowed` values."""
    if value not in tuple(allowed):
        options = ", ".join(map(repr, allowed))
        raise DGLError(f"{name}={value!r} is not an option; use one of {options}.")


def check_count(name: str, value: Any, least: int) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if not hasattr(value, "__index__") or value < least:
        raise DGLError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return value.__index__()


def is_all(ids: object) -> bool:
    """Whether `ids` is the default that selects everything."""
    return isinstance(ids, str) and ids == ALL
