"""Message passing on graphs with DGL's API: small enough to read, and faster."""

from typing import TYPE_CHECKING

from minidgl import base, config, data, function, init, nn, ops, random, record, transforms, utils
from minidgl.base import ALL, EID, NID, DGLError
from minidgl.graph import DGLGraph, Graph

# isort: split
# The function `graph` takes the place of the module of that name, so it is bound last.
from minidgl import dataloading
from minidgl.compat import *
from minidgl.convert import (
    from_networkx,
    from_scipy,
    graph,
    heterograph,
    rand_bipartite,
    rand_graph,
)
from minidgl.files import *
from minidgl.random import seed
from minidgl.sampling import *
from minidgl.transforms import *
from minidgl.transforms import batching, readout, traversal
from minidgl.transforms.batching import batch, unbatch
from minidgl.transforms.readout import *
from minidgl.transforms.traversal import *

if TYPE_CHECKING:  # loaded on first use, by the `__getattr__` that `compat` installs
    from minidgl import teaching
    from minidgl.teaching import check_layer, explain

__version__ = "0.1.0"
