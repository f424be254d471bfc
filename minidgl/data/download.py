"""Find a data set's files on disk, and download those that are missing."""

import os
from collections.abc import Mapping
from pathlib import Path

from minidgl.base import DGLError
from minidgl.files.paths import AnyPath


def fetch(
    url: str, folder: str, checksums: Mapping[str, str | None], raw_dir: AnyPath | None = None
) -> dict[str, Path]:
    """Return the path of each file in `checksums`, a map from names to SHA-256 where known.

    A file is taken from `$MINIDGL_DATA/folder`, which is never written to. Failing that it is
    kept in `raw_dir/folder`, by default in the user's cache, and comes once from `url/name`.
    """
    import pooch

    cache = Path(raw_dir or pooch.os_cache("minidgl"), folder).expanduser().absolute()
    paths = {name: cache / name for name in checksums}
    if root := os.environ.get("MINIDGL_DATA"):
        local = Path(root, folder).expanduser().absolute()
        paths |= {name: local / name for name in checksums if (local / name).is_file()}

    missing = [name for name, path in paths.items() if not path.is_file()]
    for i, name in enumerate(missing):
        try:
            # pooch writes to a temporary file, which gets its name only once whole and checked.
            pooch.retrieve(f"{url}/{name}", checksums[name], name, cache, progressbar=True)
        except (OSError, ValueError) as error:  # network or disk; wrong checksum
            files = "".join(f"    {name}\n" for name in missing[i:])
            raise DGLError(
                f"Could not download {name}. To go on without a download, get\n{files}"
                f"from {url}/\nand put them in {cache}\n"
                f"or in $MINIDGL_DATA/{folder} (MINIDGL_DATA is {root or 'not set'}).\n"
                f"The cause: {error}"
            ) from error
    return paths
