"""Edges without features: ids, `Topology`, and algorithms that return index maps."""
