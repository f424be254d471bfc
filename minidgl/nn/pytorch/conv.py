"""DGL's other path to the convolutions, and to the module of each."""

import sys as _sys

from minidgl.nn import conv as _conv
from minidgl.nn.conv import *  # noqa: F403

for _name, _module in vars(_conv).items():
    if f"{_conv.__name__}.{_name}" in _sys.modules:
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _module
