"""DGL's other path to the modules that make graphs."""

from minidgl.nn.factory import *  # noqa: F403
