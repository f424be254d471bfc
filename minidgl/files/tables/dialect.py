"""The shape of a text file: its separator, its header and its lines."""

import csv
import gzip
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from minidgl.base import DGLError

SEPARATORS = ",", "\t", ";", "|"
END = "\x03"  # the last row of a copy. DuckDB does not object to a quote that stays open
NULL = "\\N"  # as MySQL and PostgreSQL write it
Keys = Sequence[Sequence[str]]  # for each column of ids, the names that it may have


class Dialect(NamedTuple):
    """How text files are written. See `from_tables`."""

    sep: str | None = None
    decimal: str = "."
    comment: str | None = None
    encoding: str = "utf-8"


class NoHeader(DGLError):
    """No line near the top names the columns of ids."""

    starts: dict[str, str]  # under each separator, the first cell of the first row of data


def positions(header: Sequence[str], options: Sequence[str]) -> list[int]:
    """Where the first of these names stands in `header`, whatever its letter case."""
    for name in options:
        found = [i for i, title in enumerate(header) if title == name]
        if found := found or [i for i, title in enumerate(header) if _bare(title) == _bare(name)]:
            return found
    return []


def arguments(keys: Keys) -> str:
    """The arguments of `from_tables` that name these columns of ids."""
    return "node_id=" if len(keys) == 1 else "src= and dst="


def _bare(name: str) -> str:
    return re.sub(r"^#+|[\s_-]", "", name).casefold()


class Text:
    """The file `path`, and a `copy` of it in UTF-8 whose lines all end alike."""

    def __init__(self, path: Path, copy: Path, dialect: Dialect) -> None:
        self.path, self.copy, self.dialect = path, copy, dialect
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        try:
            with (
                opener(path, "rt", encoding=dialect.encoding) as old,
                copy.open("w", encoding="utf-8", newline="") as new,
            ):
                while piece := old.read(2**20):  # joined files have a byte-order mark for each
                    new.write(piece.replace("\ufeff", ""))
                new.write(f"\n{END}\n")
        except UnicodeError:
            raise DGLError(
                f"{path} is not text in {dialect.encoding}. Pass its encoding, such as 'cp1252' or "
                "'utf-16', or save it as CSV in UTF-8."
            ) from None
        except Exception as error:  # of the disk, of gzip, or an unknown encoding
            raise DGLError(f"Cannot read {path}: {error}.") from None
        self.tops = {sep: self._top(sep) for sep in ([dialect.sep] if dialect.sep else SEPARATORS)}
        if ".tsv" in path.name.lower() and any(row[1:] for row in self.tops.get("\t", ())):
            self.tops = {"\t": self.tops["\t"]}

    def _top(self, sep: str) -> list[list[str]]:
        """The first rows that are not blank, if `sep` divides them."""
        rows = []
        with self.copy.open(encoding="utf-8") as file, suppress(csv.Error):  # a very long cell
            lines = (line.replace(sep, "\x1f") for line in islice(file, 500))
            for row in csv.reader(lines, delimiter="\x1f", skipinitialspace=True):
                if row not in ([], [END]):
                    rows.append([cell.replace("\x1f", sep).strip(" ") for cell in row])
        return rows

    def header(self, keys: Keys) -> tuple[str, int, list[str]]:
        """The separator under which a row names the ids, that row's number from 1, and the row."""
        for nth in range(1, 101):
            found = []
            for sep, rows in self.tops.items():
                for first, *rest in rows[nth - 1 : nth]:
                    header = [first.lstrip("# "), *rest]
                    if all(positions(header, options) for options in keys):
                        # Where there is one column, no separator should cut its cells.
                        fit = sum(not any(row[len(header) :]) for row in rows)
                        found.append((len(header), fit, sep, header))
            if found:
                _, _, sep, header = max(found, key=lambda x: x[:2])
                return sep, nth, header
        wanted = " and ".join("/".join(dict.fromkeys(options)) for options in keys)
        start = max((rows[:2] for rows in self.tops.values()), key=lambda x: sum(map(len, x)))
        error = NoHeader(
            f"{self.path} has no header with the columns {wanted}; it starts with "
            f"{start!s:.200}. If that is a header, say which columns hold the ids, with "
            f"{arguments(keys)}. If there is none, give the names of its columns, as names= or "
            "node_names=. If they are not told apart there, give its separator, as sep=."
        )
        error.starts = {sep: row[0] for sep in self.tops for row in self._data(sep)[:1]}
        raise error

    def _data(self, sep: str) -> list[list[str]]:
        mark = "#" if self.dialect.comment is None else self.dialect.comment
        rows = filter(any, self.tops[sep])
        return [row for row in rows if not (mark and row[0].startswith(mark))]

    def separator(self, width: int | None) -> tuple[str, int]:
        """Without a header: what divides the rows into `width` cells, or any count; the count."""
        fits, splits = {}, {}
        for sep in self.tops:
            rows = self._data(sep)
            count = width or max((len(row) for row in rows[:1]), default=1)
            share = sum(len(r) >= count and not any(r[count:]) for r in rows) / max(len(rows), 1)
            fits[sep] = share * (1 if width or count > 1 else 0.5), count
            splits[sep] = bool(rows) and all(len(row) > 1 for row in rows)
        best = max(fits, key=lambda sep: (fits[sep][0], sep != self.dialect.decimal))
        rivals = [
            sep
            for sep in fits
            if splits[sep] and sep not in (best, self.dialect.decimal)
            if sep == "\t" or fits[sep][0] == fits[best][0]  # a tab is hardly ever part of a cell
        ]
        if rivals and splits[best]:
            raise DGLError(
                f"The separator of {self.path} is ambiguous: {best!r} and {rivals[0]!r} both "
                "divide its lines. Pass the right one as sep."
            )
        return best, fits[best][1]

    def line(self, nth: int) -> int:
        """The line on which a row starts: blank lines are no rows, and quotes can span lines."""
        start, quoted = 0, False
        with self.copy.open(encoding="utf-8") as file:
            for number, line in enumerate(file, 1):
                if not quoted and line != "\n":
                    start, nth = number, nth - 1
                if nth == 0:
                    break
                quoted ^= line.count('"') % 2 == 1
        return start
