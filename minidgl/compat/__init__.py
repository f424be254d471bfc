"""Run programs that were written for DGL. Nothing here acts until `alias_as_dgl` is called."""

from minidgl.compat import backend
from minidgl.compat.alias import alias_as_dgl

__all__ = ["alias_as_dgl", "backend"]
