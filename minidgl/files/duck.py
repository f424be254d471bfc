"""`Table`: a user's file or data frame, held in DuckDB, with errors that name the line."""

import glob
import gzip
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minidgl.base import DGLError
from minidgl.files.paths import as_path

# Every cell is read as text, so that 007 and NA stay as they are. A short row is padded with
# NULL, and an empty cell is ''. DuckDB's own comments would cut the id C# short.
READ_CSV = """read_csv($path, all_varchar=true, header=false, null_padding=true, parallel=false,
    nullstr=chr(1), comment='', quote='"', escape='"', max_line_size=33554432,
    hive_partitioning=false"""
_numbers = count()


class Dialect(NamedTuple):
    """How text files are written. See `from_tables`."""

    sep: str | None = None
    decimal: str = "."
    comment: str | None = None
    encoding: str = "utf-8"


@contextmanager
def database() -> Iterator[Any]:
    """A private DuckDB in memory, which downloads no extensions."""
    try:
        import duckdb
    except ImportError:
        raise DGLError("Reading tables needs DuckDB: pip install 'minidgl[tables]'.") from None
    with tempfile.TemporaryDirectory() as spill:
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": spill}
        with duckdb.connect(config=config) as db:
            db.execute("SET enable_progress_bar = false")
            yield db


class Table:
    """The SQL table `name`. Its column `nth` counts the rows as they came, from 1.

    `keys` gives, for each column of ids, the names it may have. In a text file, the header is
    the first line with such names, unless `names` stands in for it.
    """

    def __init__(
        self,
        db: Any,
        source: Any,
        argument: str,
        keys: Sequence[Sequence[str]],
        dialect: Dialect,
        names: Sequence[str] | None = None,
    ) -> None:
        self.db, self.dialect, self.name = db, dialect, f"t{next(_numbers)}"
        self.label = f"the table {argument}"
        self.text_file: Path | None = None
        header = self._load(source, argument)
        self.columns = [f"c{i}" for i in range(len(header))]
        self.header = list(names or header)
        if len(self.header) > len(header):
            raise DGLError(
                f"{self.label} has {len(header)} columns, but got the names {self.header}. "
                "If spaces divide them, pass sep=' '."
            )
        if self.text_file:
            self._drop_all_but_data(keys, named=bool(names))
        self.keys = [self.column(*options) for options in keys]
        described = db.execute(f"DESCRIBE {self.name}").fetchall()
        self.types: dict[str, str] = {column: kind for column, kind, *_ in described}
        [self.rows] = self.first("count(*)")

    def _load(self, source: Any, argument: str) -> list[str]:
        """Fill the table, and return the names that the source gives its columns."""
        import duckdb

        call, values = "frame", {}
        if isinstance(source, str | os.PathLike):
            path = as_path(source, argument)
            if not path.is_file():
                raise DGLError(f"Cannot read {path}: there is no such file.")
            self.label, values = str(path), {"path": glob.escape(str(path.absolute()))}
            call = "read_parquet($path, hive_partitioning=false)"
            if path.suffix.lower() not in (".parquet", ".pq"):
                self.text_file, values["encoding"] = path, self.dialect.encoding
                if ".tsv" in path.name.lower() and not self.dialect.sep:
                    self.dialect = self.dialect._replace(sep="\t")
                values |= {"sep": self.dialect.sep} if self.dialect.sep else {}
                call = READ_CSV + "".join(f", {k}=${k}" for k in values if k != "path") + ")"
        elif not hasattr(source, "columns"):
            raise DGLError(f"{argument} must be a path or a data frame, not {type(source)}.")
        try:
            if not values:
                self.db.register("frame", source)
            cells = "trim(COLUMNS(*))" if self.text_file else "*"
            rows = f"SELECT row_number() OVER () AS nth, {cells} FROM {call} AS t(c0)"
            header = [
                name for name, *_ in self.db.execute(f"DESCRIBE FROM {call}", values).fetchall()
            ]
            columns = ", ".join(f"c{i}" for i in range(len(header)))
            self.db.execute(f"CREATE TABLE {self.name}(nth, {columns}) AS {rows}", values)
        except duckdb.Error as error:
            cause = re.split(r"\n\s*(?:Possible|The search space|file =)", str(error))[0].strip()
            hint = (
                "\nCheck that quotes are closed, that all lines end alike, and that the file is "
                f"text in {self.dialect.encoding}."
            )
            raise DGLError(
                f"Cannot read {self.label}: {cause}{hint * bool(self.text_file)}"
            ) from None
        return header

    def _drop_all_but_data(self, keys: Sequence[Sequence[str]], named: bool) -> None:
        """Delete titles, the header, empty rows and comments, and check the other rows' lengths."""
        start = 0 if named else self._find_header(keys)
        while not self.header[-1]:
            self.header.pop()
        width, comment = len(self.header), self.dialect.comment
        beyond = " OR ".join(f"{c} <> ''" for c in self.columns[width:]) or "false"
        misfit = f"({beyond} OR c{width - 1} IS NULL)"
        empty = " AND ".join(f"coalesce({c}, '') = ''" for c in self.columns)
        self.db.execute(f"DELETE FROM {self.name} WHERE nth <= {start} OR ({empty})")
        if comment is None:
            remark = f"c0 = '#' OR c0 ^@ '# ' OR {misfit} OR {self.column(*keys[-1])} = ''"
            self.db.execute(f"DELETE FROM {self.name} WHERE c0 ^@ '#' AND ({remark})")
            self.refuse(
                "c0 ^@ '#'",
                "starts with {}, which may be a comment or an id. Pass comment='#' to skip "
                "such lines, or comment='' to keep them",
                "c0",
            )
        elif comment:
            self.db.execute(f"DELETE FROM {self.name} WHERE c0 ^@ ?", [comment])
        found = f"list_count([{', '.join(self.columns)}])"
        self.refuse(misfit, f"has {{}} fields, but there are {width} columns", found)
        if not named and len(keys) > 1:  # as when files were joined
            ids = [self.column(*options) for options in keys]
            again = " AND ".join(f"{c} = {literal(self.title(c))}" for c in ids)
            self.refuse(again, "repeats the header")

    def _find_header(self, keys: Sequence[Sequence[str]]) -> int:
        top = self.db.execute(f"FROM {self.name} LIMIT 100").fetchall()
        for nth, first, *cells in top:
            self.header = [(first or "").lstrip("# "), *(cell or "" for cell in cells)]
            if all(self.find(*options) for options in keys):
                return nth
        wanted = " and ".join("/".join(options) for options in keys)
        start = [[cell for cell in row[1:] if cell] for row in top[:2]]
        raise DGLError(
            f"{self.label} has no header with the columns {wanted}; it starts with {start}. "
            "Give the names of its columns, or if they are not told apart there, its separator."
        )

    def find(self, *options: str) -> str | None:
        """The SQL name of the column with the first of these names, whatever its letter case."""
        for name in options:
            found = [i for i, title in enumerate(self.header) if title == name]
            found = found or [i for i, title in enumerate(self.header) if _same(title, name)]
            if len(found) > 1:
                raise DGLError(f"{self.label} has {len(found)} columns named {name!r}.")
            if found:
                return f"c{found[0]}"
        return None

    def column(self, *options: str) -> str:
        """`find`, for a column that must exist."""
        if (column := self.find(*options)) is None:
            raise DGLError(f"{self.label} has no column {'/'.join(options)}, only {self.header}.")
        return column

    def title(self, column: str) -> str:
        """The user's name for a column."""
        return self.header[self.columns.index(column)]

    def others(self) -> list[str]:
        """The names of the columns that hold neither ids nor the index that pandas wrote."""
        return [
            title
            for title, column in zip(self.header, self.columns)
            if column not in self.keys
            and not re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", title)
        ]

    def separator(self) -> str:
        """What divides the columns of this text file."""
        sniff = "SELECT Delimiter FROM sniff_csv(?, encoding=?, null_padding=true, comment='')"
        values = glob.escape(os.path.abspath(self.label)), self.dialect.encoding
        return self.dialect.sep or self.db.execute(sniff, values).fetchall()[0][0]

    def first(self, what: str, where: str = "true", rows: str | None = None) -> Any:
        """The first row of a query on this table, or on the query `rows`; None if it has none."""
        query = f"SELECT {what} FROM {rows or self.name} WHERE {where} LIMIT 1"
        found = self.db.execute(query).fetchall()  # an unfinished result would block `register`
        return found[0] if found else None

    def array(self, what: str, rows: str | None = None) -> np.ndarray:
        """A value for every row, in order."""
        return self.db.execute(f"SELECT {what} AS x FROM {rows or self.name}").fetchnumpy()["x"]

    def refuse(self, where: str, problem: str, value: str = "0", rows: str | None = None) -> None:
        """Raise if a row meets the condition. Its `value` takes the place of `{}` in `problem`."""
        if found := self.first(f"nth, {value}", where, rows):
            raise DGLError(
                f"{self._place(found[0])} {problem.replace('{}', repr(found[1])[:80], 1)}."
            )

    def refuse_rows(self, wrong: np.ndarray, problem: str, value: str) -> None:
        """`refuse`, with a mask in place of the condition."""
        if wrong.any():
            self.refuse(f"nth = {self.array('nth')[wrong.argmax()]}", problem, value)

    def _place(self, nth: int) -> str:
        if self.text_file is None:
            return f"Row {nth - 1} (from 0) of {self.label}"
        return f"Line {self._line(self.text_file, nth)} of {self.label}"

    def _line(self, path: Path, nth: int) -> int:
        """DuckDB counts rows: it skips blank lines, and quotes can span lines."""
        number, quoted = 0, False
        opener: Any = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding=self.dialect.encoding, errors="replace") as file:
            for number, line in enumerate(file, 1):
                nth -= not quoted and line.strip("\ufeff\n") != ""
                if nth == 0:
                    return number
                quoted ^= line.count('"') % 2 == 1
        return number


def literal(text: str) -> str:
    """`text` in SQL."""
    return "'" + text.replace("'", "''") + "'"


def _same(a: str, b: str) -> bool:
    return re.sub(r"[\s_-]", "", a).casefold() == re.sub(r"[\s_-]", "", b).casefold()
