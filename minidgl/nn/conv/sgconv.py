"""The simplified graph convolution of Wu et al. (2019), which is part of the core."""

from minidgl.core.layers import SGConv as SGConv
