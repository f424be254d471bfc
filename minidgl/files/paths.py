"""Paths, however they are given."""

import os
from pathlib import Path

from minidgl.errors import DGLError

AnyPath = str | os.PathLike[str]


def as_path(path: AnyPath, name: str) -> Path:
    """The argument `name` as a `Path`, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise DGLError(f"{name} must be a path, but is a {type(path).__name__}.")
    return Path(path).expanduser()
