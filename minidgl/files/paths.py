"""Paths, however they are given, and files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minidgl.base import DGLError

AnyPath = str | os.PathLike[str]


def as_path(path: AnyPath, name: str) -> Path:
    """The argument `name` as a `Path`, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise DGLError(f"{name} must be a path, but is a {type(path).__name__}.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file, which takes the place and permissions of `path` if the block ends well."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        temporary, fresh = Path(folder, "new"), Path(folder, "fresh")
        yield temporary
        if not path.exists():
            fresh.touch()  # shows what the umask allows; safetensors makes private files
        shutil.copymode(fresh if fresh.exists() else path, temporary)
        os.replace(temporary, path)
