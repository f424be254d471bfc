"""Edges without features: ids, `Topology`, and algorithms that return index maps."""

from numpy import ndarray

Array = ndarray  # of ids: see `numpy_view`
