"""The exceptions that minidgl raises for bad input."""

from collections.abc import Collection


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
