"""What DGL's `frame` holds."""

from minidgl.init import zero_initializer as zero_initializer
from minidgl.structure.frame import Frame as Frame
