"""Paths, however they are given; mapped files; and files that appear whole or not at all."""

import mmap
import os
import platform
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from minidgl.base import DGLError
from minidgl.typing import AnyPath

SCRATCH = ".writing-minidgl-"
OWN_SCRATCH = f"{SCRATCH}{zlib.crc32(platform.node().encode()):08x}-"  # this machine's
PATIENCE = 3600  # seconds for which a scratch folder is left alone if its lock proves nothing
WINDOWS = sys.platform == "win32"
_next_sweep: dict[Path, float] = {}

if sys.platform == "win32":
    import _winapi
    import msvcrt

    def mapped(path: Path) -> mmap.mmap:
        """The file's bytes, read when they are used. Changing them leaves the file as it is."""
        # `open` withholds FILE_SHARE_DELETE, and then the file could not be saved over.
        handle = _winapi.CreateFile(
            str(path), _winapi.GENERIC_READ, 7, 0, _winapi.OPEN_EXISTING, 0, 0
        )
        with open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def _lock(file: IO[bytes]) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    # Without it, Linux refuses a private map that is larger than memory. Python names it from 3.13.
    NO_RESERVE = 0x4000 if sys.platform == "linux" else 0

    def mapped(path: Path) -> mmap.mmap:
        """The file's bytes, read when they are used. Changing them leaves the file as it is."""
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | NO_RESERVE)

    def _lock(file: IO[bytes]) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def as_path(path: AnyPath, name: str) -> Path:
    """The argument `name` as a `Path`, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise DGLError(f"{name} must be a path, but is a {type(path).__name__}.")
    return Path(path).expanduser()


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """A free path for a file or a folder, hidden in `parent` or among the temporary files.

    It goes with the block or, if the process is killed, with the next `scratch` in that place.
    """
    parent = parent or Path(tempfile.gettempdir())
    _sweep(parent)
    folder = Path(tempfile.mkdtemp(prefix=OWN_SCRATCH, dir=parent))
    try:
        with (folder / "lock").open("ab", 0) as file:  # the system frees it when the process ends
            with suppress(OSError):  # where files have no locks, `_sweep` gets none either
                _lock(file)
                file.write(b"held")
            yield folder / "new"
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a file that is still mapped


def _sweep(parent: Path) -> None:
    """Remove the scratch folders of processes that have ended."""
    if (start := time.monotonic()) < _next_sweep.get(parent, 0):
        return
    names = []
    with suppress(OSError):
        names = os.listdir(parent)
    if len(names) > 200:  # listing them at every save would take quadratic time to fill a folder
        _next_sweep[parent] = start + 50 * (time.monotonic() - start)
    for folder in (parent / name for name in names if name.startswith(SCRATCH)):
        with suppress(OSError):  # in use, or another user's
            if folder.is_symlink():
                continue
            # An empty folder may be about to be locked, and other machines' locks go unseen.
            inside = [path.lstat() for path in folder.iterdir()]
            locked = folder.name.startswith(OWN_SCRATCH) and any(x.st_size for x in inside)
            if locked or time.time() - max(x.st_mtime for x in [folder.stat(), *inside]) > PATIENCE:
                with suppress(FileNotFoundError), (folder / "lock").open("rb+", 0) as file:
                    _lock(file)
                shutil.rmtree(folder)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file, which takes the place and permissions of `path` if the block ends well."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch(path.parent) as temporary:
        yield temporary
        # The lock shows what the umask allows; safetensors makes private files.
        shutil.copymode(path if path.exists() else temporary.with_name("lock"), temporary)
        try:
            os.replace(temporary, path)
        except PermissionError:
            if not (WINDOWS and path.is_file() and os.access(path, os.W_OK)):
                raise
            old = path.rename(temporary.with_name("old"))  # a mapped file can only step aside
            try:
                os.replace(temporary, path)
            finally:
                if not path.exists():
                    old.rename(path)


@contextmanager
def blamed(before: str, after: str = "") -> Iterator[None]:
    """Report whatever the block raises between these texts. Damaged data can raise anything."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        worded = type(error) in (ValueError, PermissionError) or isinstance(error, DGLError)
        cause = str(error) if worded else repr(error)
        raise DGLError(f"{before}: {cause.rstrip('.')}.{after}") from error
