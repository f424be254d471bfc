"""DGL's other path to the remaining layers."""

from minidgl.nn.utils import *  # noqa: F403
