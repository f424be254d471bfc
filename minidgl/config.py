"""Process-wide switches. Assign to them, or use `using` for one block.

They choose how a result is computed, never what it is, so the defaults suit nearly everyone.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from minidgl.base import check_option

OPTIONS = {
    "backend": ("auto", "reference", "torch", "numba", "triton"),
    "lowering": ("on", "off", "check"),
}

backend: str = os.environ.get("MINIDGL_BACKEND", "auto")
"""Which kernels run: `"auto"` chooses by the size of the job; the others insist.

`"numba"` applies to CPU tensors and `"triton"` to CUDA tensors; other tensors get `"auto"`.
`"reference"` sends every call down the reading path, to the ten lines in `core/reference.py`.
"""

lowering: str = os.environ.get("MINIDGL_LOWERING", "on")
"""Whether custom functions run on the fused kernels: `"on"`, `"off"`, or `"check"` for both."""


@contextmanager
def using(**settings: str) -> Iterator[None]:
    """Change settings, for all threads, until the block ends.

    >>> with using(backend="torch"):
    ...     pass
    """
    for name, value in settings.items():
        check_option("setting", name, OPTIONS)
        check_option(name, value, OPTIONS[name])
    before = {name: globals()[name] for name in settings}
    globals().update(settings)
    try:
        yield
    finally:
        globals().update(before)
