"""Find a data set's files on disk, and download those that are missing."""

import hashlib
import os
import time
from functools import cache
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

from minidgl.base import DGLError
from minidgl.files.paths import as_path, replacing
from minidgl.typing import AnyPath

PAUSE = 0.25  # seconds before the second try; each later one waits twice as long, up to 8 s
PASSING = 408, 425, 429  # the only refusals of a request that may end by themselves


@cache
def checksums() -> dict[str, str]:
    """The SHA-256 of the files that the data sets download, by name."""
    lines = files(__package__).joinpath("checksums.txt").read_text("ascii").splitlines()
    return {name: sha256 for sha256, name in map(str.split, lines)}


def download(
    url: str,
    path: AnyPath | None = None,
    overwrite: bool = True,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
    log: bool = True,
) -> str:
    """Fetch `url` to the file `path`, or into it if it is a folder, and return the file's path.

    Without `overwrite`, a file that is there and matches `sha1_hash` is kept. A download that
    fails `retries` times leaves the old file, or none.
    """
    target = as_path("." if path is None else path, "path")
    if target.is_dir():
        target /= urlsplit(url).path.rpartition("/")[2]
    if target.is_dir():
        raise DGLError(f"{url} ends in no file name; give one in path.")
    if overwrite or not target.exists() or (sha1_hash and not check_sha1(target, sha1_hash)):
        try:
            _retrieve(url, target, "sha1", sha1_hash, retries, verify=verify_ssl, progressbar=log)
        except OSError as error:
            raise DGLError(f"Could not download {url} to {target}: {error}") from error
    return str(target)


def check_sha1(filename: AnyPath, sha1_hash: str) -> bool:
    """Whether the file has that SHA-1, in hexadecimal."""
    return digest(as_path(filename, "filename")) == sha1_hash.lower()


def digest(path: Path, algorithm: str = "sha1") -> str:
    """A file's checksum, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _retrieve(
    url: str, path: Path, algorithm: str, expected: str | None, tries: int = 5, **options: bool
) -> None:
    """Put the whole and checked file at `path`, or raise the last try's `OSError`."""
    import pooch

    with replacing(path) as temporary:
        for attempt in range(max(tries, 1)):
            try:
                pooch.HTTPDownloader(**options)(url, temporary, None)
                if expected and digest(temporary, algorithm) != expected.lower():
                    raise OSError(f"its {algorithm.upper()} is not {expected}")
                return
            except OSError as error:  # of the network too
                status = getattr(getattr(error, "response", None), "status_code", 0)
                if attempt + 1 >= tries or (400 <= status < 500 and status not in PASSING):
                    raise
            time.sleep(PAUSE * 2 ** min(attempt, 5))


def fetch(url: str, folder: str, names: list[str], raw_dir: AnyPath | None) -> dict[str, Path]:
    """Return the path of each of the files `names`. A download must match `checksums`.

    A file is taken from `$MINIDGL_DATA/folder`, which is never written to. Failing that it is
    kept in `raw_dir/folder`, by default in the user's cache, and comes once from `url/name`.
    """
    import pooch

    store = Path(raw_dir or pooch.os_cache("minidgl"), folder).expanduser().absolute()
    paths = {name: store / name for name in names}
    if root := os.environ.get("MINIDGL_DATA"):
        local = Path(root, folder).expanduser().absolute()
        paths |= {name: local / name for name in names if (local / name).is_file()}

    missing = [name for name, path in paths.items() if not path.is_file()]
    for i, name in enumerate(missing):
        sha256 = checksums().get(name)
        try:
            _retrieve(f"{url}/{name}", store / name, "sha256", sha256, progressbar=True)
        except OSError as error:
            wanted = "".join(f"    {name}\n" for name in missing[i:])
            raise DGLError(
                f"Could not download {name}. To go on without a download, get\n{wanted}"
                f"from {url}/\nand put them in {store}\n"
                f"or in $MINIDGL_DATA/{folder} (MINIDGL_DATA is {root or 'not set'}).\n"
                f"The cause: {error}"
            ) from error
    return paths
