"""What DGL's `frame` holds."""

from minidgl.core.frame import Frame as Frame
from minidgl.init import zero_initializer as zero_initializer
