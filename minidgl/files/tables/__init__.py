"""Graphs from tables: `text` and `source` read one; `ids`, `cells` and `times` make numbers."""

from minidgl.files.tables.reader import from_tables

__all__ = ["from_tables"]
