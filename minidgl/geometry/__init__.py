"""Algorithms on point clouds."""

from minidgl.geometry.farthest import farthest_point_sampler as farthest_point_sampler
