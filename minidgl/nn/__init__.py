"""Layers, with DGL's arguments and `state_dict` keys."""

from typing import TYPE_CHECKING

from minidgl.nn import conv as conv
from minidgl.nn import functional as functional
from minidgl.nn import glob as glob
from minidgl.nn import pytorch as pytorch
from minidgl.nn import utils as utils
from minidgl.nn.conv import *
from minidgl.nn.explain import *
from minidgl.nn.factory import *
from minidgl.nn.functional import edge_softmax as edge_softmax
from minidgl.nn.glob import *
from minidgl.nn.hetero import *
from minidgl.nn.typed_linear import *
from minidgl.nn.utils import *
from minidgl.utils import expand_as_pair as expand_as_pair

if not TYPE_CHECKING:  # `import *` gives no modules, which would hide `explain`, `glob` or `utils`
    __all__ = [name for name, x in globals().items() if callable(x) and name[0] != "_"]
