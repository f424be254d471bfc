"""Tools for learning message passing."""

__all__: list[str] = []
