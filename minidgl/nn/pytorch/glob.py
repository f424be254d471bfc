"""DGL's other path to the pooling layers."""

from minidgl.nn.glob import *  # noqa: F403
