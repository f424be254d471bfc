"""DGL's path to its error type and reserved field names."""

from minidgl.errors import DGLError as DGLError
from minidgl.structure.ids import ALL as ALL
from minidgl.structure.ids import EID as EID
from minidgl.structure.ids import NID as NID
from minidgl.structure.ids import is_all as is_all
