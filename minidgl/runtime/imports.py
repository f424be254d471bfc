"""Slow imports and compilations, one at a time, and never across a fork."""

import os
import threading
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

lock = threading.RLock()
"""Held while importing or compiling. A child forked meanwhile would hang on their locks."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


@cache
def optional(name: str) -> ModuleType | None:
    """The part of minidgl called `name`, imported on first use, or None if it was removed."""
    with lock:
        try:
            return import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            return None


def required(name: str, user: str, error: type[BaseException]) -> ModuleType:
    """`optional(name)`, or an `error` which says that `user` needs it."""
    if (module := optional(name)) is None:
        raise error(f"{user} needs {name}, which was removed from this installation.")
    return module


def export_definitions(namespace: dict[str, Any], *but: str) -> None:
    """Set `__all__` to a module's own functions and classes, or all of ours in a package.

    Names that are private, or listed in `but`, stay out. Type checkers see a module without one.
    """
    home = "minidgl." if "__path__" in namespace else f"{namespace['__name__']}."
    own = [k for k, x in namespace.items() if f"{getattr(x, '__module__', '')}.".startswith(home)]
    namespace["__all__"] = sorted({k for k in own if k[0] != "_"} - {"export_definitions", *but})
