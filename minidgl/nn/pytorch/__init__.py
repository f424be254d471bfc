"""DGL's other path to the layers."""

from minidgl.nn.explain import *
from minidgl.nn.functional import edge_softmax as edge_softmax
from minidgl.nn.hetero import *
from minidgl.nn.pytorch import conv as conv
from minidgl.nn.pytorch import factory as factory
from minidgl.nn.pytorch import glob as glob
from minidgl.nn.pytorch import softmax as softmax
from minidgl.nn.pytorch import utils as utils
from minidgl.nn.pytorch.conv import *
from minidgl.nn.pytorch.factory import *
from minidgl.nn.pytorch.glob import *
from minidgl.nn.pytorch.utils import *
from minidgl.nn.typed_linear import *
