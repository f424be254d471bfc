"""Machine code kept between runs. The cache is optional: whatever goes wrong, code is compiled.

What is read here gets run, so it must be whole, and no other user may have been able to write it.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from platformdirs import user_cache_path

_NO_CACHE = (OSError, RuntimeError, KeyError)  # the last two come from a missing home folder


def name_of(sources: Iterable[Path], *facts: object) -> str | None:
    """A file name for the code that these Python files make from `facts`.

    None in an installation without sources, where one version could not be told from another.
    """
    digests = [_digest(path) for path in sources]
    if not digests or None in digests:
        return None
    return hashlib.sha256(repr((digests, facts)).encode()).hexdigest()[:32]


def load(name: str | None) -> bytes | None:
    """What was saved under `name`, if it can be trusted."""
    with suppress(*_NO_CACHE):
        if name and _is_private((folder := _folder()).stat()):
            with open(folder / name, "rb") as file:
                data = file.read() if _is_private(os.fstat(file.fileno())) else b""
            if data[:32] == _checksum(name, data[32:]):
                return data[32:]
    return None


def save(name: str | None, code: bytes) -> None:
    """Keep `code` for `load`. Given the checksum, the write need not be atomic."""
    with suppress(*_NO_CACHE):
        if name:
            (folder := _folder()).mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(folder.stat()):
                (folder / name).unlink(missing_ok=True)
                with open(folder / name, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.write(_checksum(name, code) + code)


def _folder() -> Path:
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folder = Path(chosen, "minidgl") if chosen else user_cache_path("minidgl") / "compiled"
    if folder.parts[0] == "~":  # older platformdirs leaves it unexpanded
        raise FileNotFoundError(folder)
    return folder


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user, or root, can write it. Windows keeps a user's profile private."""
    return os.name == "nt" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _digest(source: Path) -> str | None:
    readable = source.suffix == ".py" and source.is_file()
    return hashlib.sha256(source.read_bytes()).hexdigest() if readable else None
