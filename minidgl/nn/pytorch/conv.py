"""DGL's other path to the convolutions."""

from minidgl.nn.conv import *  # noqa: F403
