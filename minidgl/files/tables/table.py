"""`Table`: a user's file or data frame, held in DuckDB, with errors that name the line."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from minidgl.base import DGLError
from minidgl.files.paths import as_path, scratch
from minidgl.files.tables.dialect import END, NULL, Dialect, Keys, Text, arguments, positions

# Every cell is read as text, so that 007 and NA stay as they are. A short row is padded with
# NULL, and an empty cell is ''. DuckDB's own comments would cut the id C# short.
READ_CSV = """read_csv($path, columns=$columns, sep=$sep, auto_detect=false, header=false,
    null_padding=true, parallel=false, nullstr=chr(1), comment='', quote='"', escape='"',
    max_line_size=33554432, hive_partitioning=false)"""
INTEGER = re.compile(r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT")  # the types that int64 holds
MISSING = f"('', '{NULL}', 'NA', 'N/A', '#N/A', 'n/a', 'NULL', 'null', 'None', '<NA>', 'NaT')"
_numbers = count()


@contextmanager
def database() -> Iterator[tuple[Any, Path]]:
    """A private DuckDB in memory, which downloads no extensions, and a folder for its files."""
    try:
        import duckdb
    except ImportError:
        raise DGLError("Reading tables needs DuckDB: pip install duckdb.") from None
    with scratch() as folder:
        folder.mkdir()
        config: Any = {"autoinstall_known_extensions": False, "temp_directory": str(folder)}
        with duckdb.connect(config=config) as db:
            db.execute("SET enable_progress_bar = false")
            db.execute(f"SET pandas_analyze_sample = {2**40}")  # or it casts what a sample missed
            yield db, folder


class Table:
    """The SQL table `name`. Its column `nth` counts the rows as they came, from 1.

    `keys` gives, for each column of ids, the names it may have. In a text file, the header is
    the first line with such names, unless `names` stands in for it. One of those may start with
    `*`: it takes the columns that are left over, as a list, or if it is just `*` one by one.
    """

    def __init__(
        self,
        database: tuple[Any, Path],
        source: Any,
        argument: str,
        keys: Keys,
        dialect: Dialect,
        names: Sequence[str] | None = None,
    ) -> None:
        (self.db, folder), self.dialect, self.name = database, dialect, f"t{next(_numbers)}"
        self.label, self.sep = f"the table {argument}", ""
        self.text: Text | None = None
        if isinstance(source, str | os.PathLike):
            path = as_path(source, argument)
            if not path.is_file():
                raise DGLError(f"Cannot read {path}: there is no such file.")
            self.label = str(path)
            if path.suffix.lower() in (".parquet", ".pq"):
                self._load("read_parquet($path, hive_partitioning=false)", path=_literally(path))
            else:
                self.text = Text(path, folder / self.name, dialect)
                self._load_text(self.text, keys, names)
        elif hasattr(source, "columns"):
            self._load("frame", source)
        else:
            raise DGLError(f"{argument} must be a path or a data frame, not {type(source)}.")
        if names and not self.text:
            self._name(names, len(self.columns))
        for title in (title for title in names or () if title.startswith("*") and title != "*"):
            self._gather(title)
        self.keys = self._key_columns(keys)
        described = self.db.execute(f"DESCRIBE {self.name}").fetchall()
        self.types: dict[str, str] = {column: kind for column, kind, *_ in described}
        [self.rows] = self.first("count(*)")

    def _load(self, call: str, frame: Any = None, **values: Any) -> None:
        """Fill the table from a call in SQL."""
        import duckdb

        try:
            if hasattr(frame, "select_dtypes"):
                frame = frame.copy(deep=False)
                for i in range(frame.shape[1]):
                    frame.isetitem(i, _exactly(frame.iloc[:, i]))
            if frame is not None:
                self.db.register("frame", frame)
            header = values.get("columns") or [
                name for name, *_ in self.db.execute(f"DESCRIBE FROM {call}", values).fetchall()
            ]
            self.header, self.columns = list(header), [f"c{i}" for i in range(len(header))]
            cells = "trim(COLUMNS(*))" if self.text else "*"
            rows = f"SELECT row_number() OVER () AS nth, {cells} FROM {call} AS t(c0)"
            columns = ", ".join(self.columns)
            self.db.execute(f"CREATE TABLE {self.name}(nth, {columns}) AS {rows}", values)
        except duckdb.Error as error:
            cause = re.split(r"\n\s*(?:Possible|The search space|file =)", str(error))[0].strip()
            hint = "\nCheck that quotes are closed." * bool(self.text)
            raise DGLError(f"Cannot read {self.label}: {cause}{hint}") from None

    def _load_text(self, text: Text, keys: Keys, names: Sequence[str] | None) -> None:
        if names:
            starred = any(name.startswith("*") for name in names)
            self.sep, width = text.separator(None if starred else len(names))
            start, header = 0, [""] * width
        else:
            self.sep, start, header = text.header(keys)
        most = max(map(len, [header, *text.tops[self.sep]]))
        columns = {f"c{i}": "VARCHAR" for i in range(most + 1)}  # one more, to find longer rows
        self._load(READ_CSV, path=_literally(text.copy), columns=columns, sep=self.sep)
        [last] = self.first("coalesce(max(nth), 0)")
        if not self.first("1", f"nth = {last} AND c0 = {literal(END)}"):
            raise DGLError(f"{self._place(last + 1)} has a quote. Check that quotes are closed.")
        self.header = header
        if names:
            self._name(names, min(width, max(map(len, text.tops[self.sep]), default=width)))
        self._drop_all_but_data(keys, start)

    def _name(self, names: Sequence[str], width: int) -> None:
        """Put `names` in the place of the header."""
        stars = [i for i, name in enumerate(names) if name.startswith("*")]
        if len(names) - names.count("*") > width or len(stars) > 1:
            raise DGLError(
                f"{self.label} has {width} columns, but got the names {list(names)}, of which one "
                "may start with *. If spaces divide the columns, pass sep=' '."
            )
        self.header = list(names)
        for i in stars:
            spots = range(i, i + 1 + width - len(names))
            self.header[i : i + 1] = [f"column{j}" if names[i] == "*" else names[i] for j in spots]

    def _gather(self, title: str) -> None:
        """Make one column of lists out of those of that title."""
        first, width = self.header.index(title), self.header.count(title)
        parts = self.columns[first : first + width]
        cells = f"* EXCLUDE ({', '.join(parts)}), [{', '.join(parts)}] AS {parts[0]}"
        self.db.execute(f"CREATE OR REPLACE TABLE {self.name} AS SELECT {cells} FROM {self.name}")
        self.header[first : first + width] = [title[1:]]
        del self.columns[first + 1 : first + width]

    def _drop_all_but_data(self, keys: Keys, start: int) -> None:
        """Delete titles, the header, empty rows and comments, and check the other rows' lengths."""
        while not self.header[-1] and start:
            self.header.pop()
        width, comment = len(self.header), self.dialect.comment
        spare = ", ".join(self.columns[width:])
        misfit = f"(c{width - 1} IS NULL OR (c{width} IS NOT NULL AND concat({spare}) <> ''))"
        empty = f"coalesce(c0, '') = '' AND concat({', '.join(self.columns)}) = ''"
        ids = self._key_columns(keys)
        again = " AND ".join(f"lower({c}) = lower({literal(self.title(c))})" for c in ids)
        top = f"nth <= {start}" if start else f"nth = 1 AND {again}"
        self._delete(f"({top}) OR ({empty}) OR c0 = {literal(END)}")
        if comment is None:
            remark = f"c0 = '#' OR c0 ^@ '# ' OR {misfit} OR {ids[-1]} = ''"
            self._delete(f"c0 ^@ '#' AND ({remark})")
            self.refuse(
                "c0 ^@ '#'",
                "starts with {}, which may be a comment or an id. Pass comment='#' to skip "
                "such lines, or comment='' to keep them",
                "c0",
            )
        elif comment:
            self._delete(f"c0 ^@ {literal(comment)}")
        found = f"list_count([{', '.join(self.columns)}])"
        self.refuse(misfit, f"has {{}} fields, but there are {width} columns", found)
        if len(keys) > 1:  # as when files were joined
            self.refuse(again, "repeats the header")

    def _delete(self, where: str) -> None:
        self.db.execute(f"DELETE FROM {self.name} WHERE {where}")

    def find(self, name: str) -> str | None:
        """The SQL name of the column of this name, whatever its letter case."""
        if len(found := positions(self.header, [name])) > 1:
            raise DGLError(f"{self.label} has {len(found)} columns named {name!r}.")
        return self.columns[found[0]] if found else None

    def column(self, name: str) -> str:
        """`find`, for a column that must exist."""
        if (column := self.find(name)) is None:
            raise DGLError(f"{self.label} has no column {name}, only {self.header}.")
        return column

    def _key_columns(self, keys: Keys) -> list[str]:
        """Names that go together win: in `from,to,source` the last is a field."""
        for names in zip(*keys):
            if all(found := [self.find(name) for name in names]):
                return found  # type: ignore[return-value]
        columns = []
        for options in keys:
            columns += (rivals := sorted({c for name in options if (c := self.find(name))}))
            if len(rivals) != 1:
                problem = (
                    f"the columns {sorted(map(self.title, rivals))}, which could each hold the ids"
                    if rivals
                    else f"no column {'/'.join(dict.fromkeys(options))}, only {self.header}"
                )
                raise DGLError(f"{self.label} has {problem}. Name them with {arguments(keys)}.")
        return columns

    def title(self, column: str) -> str:
        """The user's name for a column."""
        return self.header[self.columns.index(column)]

    def others(self) -> list[str]:
        """The names of the columns that hold neither ids nor the index that pandas wrote."""
        titles = [t for t, column in zip(self.header, self.columns) if column not in self.keys]
        return [t for t in titles if not re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", t)]

    def cells(self, column: str) -> str:
        """A query with the columns `nth` and, for this column, `x`."""
        return f"(SELECT nth, {column} AS x FROM {self.name})"

    def first(self, what: str, where: str = "true", rows: str | None = None) -> Any:
        """The first row of a query on this table, or on the query `rows`; None if it has none."""
        query = f"SELECT {what} FROM {rows or self.name} WHERE {where} LIMIT 1"
        found = self.db.execute(query).fetchall()  # an unfinished result would block `register`
        return found[0] if found else None

    def array(self, what: str, rows: str | None = None) -> np.ndarray:
        """A value for every row, in order."""
        return self.db.execute(f"SELECT {what} AS x FROM {rows or self.name}").fetchnumpy()["x"]

    def spelt_twice(self, among: str) -> bool:
        """Whether two of the column `id` of the SQL table `among` differ only as `tidy` undoes."""
        odd = f"{tidy('id')} <> id"
        twice = f"count(DISTINCT {tidy('id')}) < count(*)"
        return bool(self.first("1", odd, among)) and self.first(twice, rows=among)[0]

    def places(self, key: str, among: str) -> np.ndarray:
        """For every row, where its `key` stands in the column `id` of the SQL table `among`."""
        query = f"SELECT nth, {among}.rowid AS place FROM {self.name} JOIN {among} ON id = {key}"
        nth, place = self.db.execute(query).fetchnumpy().values()
        by_row = np.full(nth.max(initial=0) + 1, -1)  # a join keeps no order
        by_row[nth] = place
        return by_row[by_row >= 0]

    def refuse(self, where: str, problem: str, value: str = "0", rows: str | None = None) -> None:
        """Raise if a row meets the condition. Its `value` takes the place of `{}` in `problem`."""
        if found := self.first(f"nth, {value}", where, rows):
            problem = problem.replace("{}", repr(found[1])[:80], 1)
            raise DGLError(f"{self._place(found[0])} {problem}.")

    def refuse_rows(self, wrong: np.ndarray, problem: str, value: str) -> None:
        """`refuse`, with a mask in place of the condition."""
        if wrong.any():
            self.refuse(f"nth = {self.array('nth')[wrong.argmax()]}", problem, value)

    def _place(self, nth: int) -> str:
        if self.text is None:
            return f"Row {nth - 1} (from 0) of {self.label}"
        return f"Line {self.text.line(nth)} of {self.label}"


def _exactly(column: Any) -> Any:
    """A column of pandas', in a form of which DuckDB rounds nothing."""
    if getattr(column.dtype, "tz", None):
        return column.dt.tz_convert(None)
    if column.dtype.kind == "m":  # a duration is the time that long after 1970
        return column + np.datetime64(0, "s")
    if column.dtype == object:
        kinds = set(map(type, column)) - {type(None)}
        if len(kinds) > 1 and any(issubclass(kind, Integral) for kind in kinds):
            return column.map(str, na_action="ignore").astype(object)
    return column.astype(object) if column.dtype.name == "str" else column  # for DuckDB 1.3


def literal(text: str) -> str:
    """`text` in SQL."""
    return "'" + text.replace("'", "''") + "'"


def tidy(text: str) -> str:
    """SQL for one spelling of what looks the same: accents joined to letters, and plain spaces."""
    return f"nfc_normalize(replace({text}, chr(160), ' '))"


def _literally(path: Path) -> str:
    """DuckDB takes a path as a pattern."""
    return glob.escape(str(path.absolute()))
