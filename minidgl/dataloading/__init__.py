"""Loaders of mini-batches."""

__all__: list[str] = []
