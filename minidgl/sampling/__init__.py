"""Blocks, and the samplers that make them."""

__all__: list[str] = []
