"""Small names that only DGL's programs ask for. The alias puts them where DGL has them."""

import warnings

from torch import get_num_threads, set_num_threads

from minidgl.graph import Graph

__all__ = ["DGLBlock", "DGLWarning", "dgl_warning", "get_num_threads", "set_num_threads"]


class _Blocks(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Graph) and value.is_block


class DGLBlock(metaclass=_Blocks):
    """For `isinstance` and annotations. A block is a `Graph` whose `is_block` is true."""


class DGLWarning(UserWarning):
    """The category of `dgl_warning`."""


def dgl_warning(message: str, category: type[Warning] = DGLWarning, stacklevel: int = 2) -> None:
    """`warnings.warn`, on behalf of the caller."""
    warnings.warn(message, category, stacklevel)
