"""Message passing on graphs with DGL's API: small enough to read, and faster."""

from typing import TYPE_CHECKING

from minidgl import base as base
from minidgl import config, data, distributed, function, init, nn, ops, record, sparse, utils
from minidgl import random as random
from minidgl import transforms as transforms
from minidgl import typing as typing
from minidgl.base import ALL, EID, NID, DGLError
from minidgl.graph import DGLGraph, Graph

# isort: split
# The function `graph` takes the place of the module of that name, so it is bound last.
from minidgl import convert, dataloading, files, geometry, hetero, plugins, sampling, serving
from minidgl.convert import *
from minidgl.files import *
from minidgl.hetero import *
from minidgl.random import seed
from minidgl.runtime import imports as _imports
from minidgl.runtime import moved as _moved
from minidgl.sampling import *
from minidgl.transforms import *
from minidgl.transforms import batching, readout, traversal
from minidgl.transforms.batching import batch, unbatch
from minidgl.transforms.readout import *
from minidgl.transforms.traversal import *

__version__ = "0.3.0"
DGLHeteroGraph = Graph
backend_name = "pytorch"
_moved.register()
plugins.install()

__all__ = ["ALL", "EID", "NID", "DGLError", "DGLGraph", "DGLHeteroGraph", "Graph", "backend_name"]
__all__ += ["batch", "seed", "unbatch"]
__all__ += ["base", "batching", "config", "convert", "data", "dataloading", "files", "function"]
__all__ += ["geometry", "hetero", "init", "nn", "ops", "random", "readout", "record", "sampling"]
__all__ += ["distributed", "serving", "sparse", "transforms", "traversal", "utils"]
for _module in convert, files, hetero, readout, sampling, transforms, traversal:
    __all__ += sorted(set(vars(_module)["__all__"]) - set(__all__))

if TYPE_CHECKING:  # these are not in `__all__`, so that `import *` loads neither folder
    from minidgl import compat as compat
    from minidgl import teaching as teaching
    from minidgl.compat import alias_as_dgl as alias_as_dgl
    from minidgl.compat import backend as backend
    from minidgl.compat import frame as frame
    from minidgl.compat import multiprocessing as multiprocessing
    from minidgl.teaching import check_layer as check_layer
    from minidgl.teaching import explain as explain
else:
    _LATER = {"alias_as_dgl": "compat", "check_layer": "teaching", "explain": "teaching"}

    def __getattr__(name: str) -> object:
        """Load compat/ and teaching/ on first use. Either may have been removed."""
        path = f"minidgl.{_LATER.get(name, name)}"
        if path in ("minidgl.compat", "minidgl.teaching", *_moved.HOME):
            module = _imports.required(_moved.HOME.get(path, path), repr(name), AttributeError)
            return getattr(module, name) if name in _LATER else module
        if not name.startswith("_") and (advice := _imports.optional("minidgl.compat.advice")):
            raise AttributeError(advice.no_name("", name), name=name, obj=None)
        raise AttributeError(f"module 'minidgl' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *_LATER]
