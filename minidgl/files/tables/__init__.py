"""Graphs from tables: `dialect` and `table` read one; the others turn its cells into numbers."""

from minidgl.files.tables.reader import from_tables as from_tables
