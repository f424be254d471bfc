"""Graphs to and from files, tables and other libraries."""

__all__: list[str] = []
