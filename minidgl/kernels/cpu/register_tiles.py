"""Cut a row of features, of any shape, into `(heads, width)` tiles that fit in registers."""

from collections.abc import Sequence
from itertools import groupby, product
from math import prod

import torch
from torch import Tensor

from minidgl.core.formula import Shape

Tile = tuple[int, int]

# Columns of the table, which has a row per tile. From OFFSETS on: where the tile starts in
# a row of each tensor.
SKIP, ENDS, OFFSETS = range(3)


def tile(full: Shape, shapes: Sequence[Shape], lanes: int) -> tuple[Tile, list[Tile], Tensor]:
    """The tile of `full`, the tiles of `shapes` (the result first), and the table.

    Tiles are all one size, so the last one of an axis overlaps the one before it. Unless
    only other axes are summed, SKIP says how many lanes were counted already. ENDS marks the last
    of the tiles that are summed into one tile of the result.
    """
    sizes, present = _merge_axes(full, shapes)
    heads, width = sizes[-2:]
    if width <= lanes:
        cut, steps = -2, (_even_step(heads, lanes // width, 1), width)
    else:
        cut, steps = -1, (1, _even_step(width, lanes, 16))
    all_steps = [1] * (len(sizes) - 2) + list(steps)
    held = [[size if h else 1 for size, h in zip(sizes, has)] for has in present]
    strides = [[(n > 1) * prod(own[a + 1 :]) for a, n in enumerate(own)] for own in held]
    rows = []
    for corner in product(*(range(0, size, step) for size, step in zip(sizes, all_steps))):
        start = [min(at, size - step) for at, size, step in zip(corner, sizes, all_steps)]
        overlap = (corner[cut] - start[cut]) * (width if cut == -2 else 1)
        offsets = [sum(at * stride for at, stride in zip(start, s)) for s in strides]
        rows.append([0 if present[0][cut] and not all(present[0]) else overlap, 1, *offsets])
    rows.sort(key=lambda row: row[OFFSETS])
    for row, following in zip(rows, rows[1:]):  # noqa: RUF007
        row[ENDS] = row[OFFSETS] != following[OFFSETS]
    tiles = [(steps[0] if has[-2] else 1, steps[1] if has[-1] else 1) for has in present]
    return steps, tiles, torch.tensor(rows, dtype=torch.int64, device="cpu")


def _merge_axes(full: Shape, shapes: Sequence[Shape]) -> tuple[list[int], list[tuple[bool, ...]]]:
    """Merge neighbouring axes that broadcast alike: their sizes, and which each tensor has."""
    padded = [(1,) * (len(full) - len(shape)) + tuple(shape) for shape in shapes]
    axes = [(size, tuple(s[a] > 1 for s in padded)) for a, size in enumerate(full) if size > 1]
    merged = [(prod(size for size, _ in run), has) for has, run in groupby(axes, lambda a: a[1])]
    merged = [(1, (True,) * len(shapes))] * (2 - len(merged)) + merged
    return [size for size, _ in merged], list(zip(*(has for _, has in merged)))


def _even_step(size: int, most: int, multiple: int) -> int:
    """The smallest step, a multiple of `multiple`, that needs no more tiles than `most` does."""
    count = -(-size // most)
    return -(-size // (count * multiple)) * multiple
