"""Numbers, words and tables as text that any terminal, pipe or log can take."""

import sys
import textwrap
import unicodedata
from dataclasses import dataclass, field

import torch
from torch import Tensor

MAX_WIDTH, MAX_ROWS = 88, 12
_PLAIN = str.maketrans({"→": "->", "∂": "grad", "×": "x", "…": "...", "−": "-", "·": "*"})


def plain(text: str) -> str:
    """`text` with the pages' symbols in ASCII, and `printable`."""
    return printable(text.translate(_PLAIN))


def printable(text: str) -> str:
    """`text`, with a stand-in for each letter that stdout lacks. On Windows, a pipe is cp1252."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def letter(c: str) -> str:
        if c.encode(encoding, "ignore"):
            return c
        similar = unicodedata.normalize("NFKC", c.translate(_PLAIN))
        return similar.encode(encoding, "namereplace").decode(encoding)

    return text if text.isascii() else "".join(map(letter, text))


def numbers(row: Tensor | float, count: int = 4) -> str:
    """One row of a field: its first `count` numbers, flattened."""
    x = torch.as_tensor(row).to_dense()
    found = x.flatten()[: count + 1].tolist()
    words = [f"{v + 0:.{3 + (abs(v) >= 1)}g}" if isinstance(v, float) else str(v) for v in found]
    if x.dim() == 0:
        return words[0]
    return f"[{', '.join(words if len(words) <= count else [*words[:count], '…'])}]"


def short(name: str, most: int = 16) -> str:
    """A name for a table or a legend, where a long one would crowd out the rest."""
    return name if len(name) <= most else name[: most - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def hanging(start: str, text: str) -> str:
    """`start` and then `text`, wrapped to line up after it."""
    indents: dict = {"initial_indent": start, "subsequent_indent": " " * len(start)}
    return textwrap.fill(plain(text), MAX_WIDTH, break_on_hyphens=False, **indents)


@dataclass
class Panel:
    """A captioned table. A row is a label and its cells, or one cell that spans the table."""

    title: str
    caption: str
    head: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    total: list[list[str]] = field(default_factory=list)
    edges: list[int] = field(default_factory=list)
    """The ids of the rows' edges."""
    drawn: int = 0
    """The column that a picture writes on those edges."""
    more: list[str] = field(default_factory=list)
    """A row that stands for all but the first `MAX_ROWS` edges, if there are more."""
    beyond: list[str] = field(default_factory=list)
    """One that stands for the edges past `rows`."""
    part: int | None = None
    """Over several relations, which of them it is about."""

    def __str__(self) -> str:
        return "\n".join([hanging(plain(f"{self.title}: "), self.caption), *self.lines()])

    def lines(self) -> list[str]:
        """The table, as text."""
        table = [[*map(plain, row)] for row in (self.head, *self.rows, self.beyond, *self.total)]
        table = [row for row in table if row]
        columns = zip(*(row for row in table if len(row) > 1))
        widths = [max(map(len, column)) for column in columns] or [0]
        lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        if self.rows and self.total:
            lines.insert(-len(self.total), "  " + "-" * (sum(widths) + 3 * len(widths) - 3))
        return lines
