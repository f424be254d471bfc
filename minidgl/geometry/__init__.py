"""Algorithms on point clouds."""

from minidgl.geometry.farthest import farthest_point_sampler

__all__ = ["farthest_point_sampler"]
