"""The old name of `operands`, until nothing imports it."""

from minidgl.ops.operands import *  # noqa: F403
