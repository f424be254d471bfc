"""The parts of `Graph` other than message passing, each a base class of the next.

`store` holds the state, `queries` reads the structure, and `edits` makes new structure.
"""
