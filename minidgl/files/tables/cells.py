"""Turn a table's columns into fields."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from minidgl.files.tables import times
from minidgl.files.tables.dialect import NULL, positions
from minidgl.files.tables.table import INTEGER, MISSING, Table, literal, tidy
from minidgl.structure.categories import with_words

NOT_BOOL = "lower(x) NOT IN ('true', 'false')"
FRACTION = re.compile(r"FLOAT|DOUBLE|DECIMAL\(\d+,\s*\d+\)")
# Text that stands for a number, a list or a date, even if it cannot be read: $5, 1,200, 12 kg.
NUMERIC = (
    r"(?is)[^\pL]*\p{Nd}([^\pL]*|[\d.,]*e[-+]?\d+| \S{1,5}|[.,]\d+\pL{1,3})|[\[(].*\d.*[\])]"
    r"|(usd|eur|gbp|chf|\pL{1,2}\$) ?[\d.,]+|\d+([-/.]\d+[-/.]\d+|:\d\d).*"
    r"|\d+[-/. ]+\pL{3,9}[-/., ]+\d+.*"
    r"|(\pL+,? )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*[-. ]+\d+\pL{0,2},? +\d.*"
)
BAND = r"\d{1,3} ?- ?\d{1,3}|\d+\+|[<>]=? ?\d+"  # but 18-24 and 65+ are words


class Rules(NamedTuple):
    """How words and times become numbers. See `from_tables`."""

    categories: Mapping[str, Sequence[str] | None]
    date_format: str | None
    time_unit: str


def field(table: Table, title: str, advice: str, rules: Rules | None = None) -> Tensor:
    """A column as a tensor of bool, int64 or floats. A cell may be a list `[1, 2]`.

    Without `rules` it is read as DGL reads it: `1, 2` is a list too, and words and times are
    errors. `advice` ends the error for a cell that is no number.
    """
    column = table.column(title)
    kind = table.types[column]
    if rules and (named := positions(list(rules.categories), [title])):
        return _codes(table, column, list(rules.categories.values())[named[0]])
    rows, shape = table.cells(column), []
    problem = f"has {{}} as {title!r}, which is not a number. {advice}"
    [sample] = table.first(f"coalesce({column}::VARCHAR, '')") or [""]
    if kind.endswith("]") and kind.count("[") == 1:
        kind, shape = kind.partition("[")[0], [*(table.first(f"len({column})") or [0])]
        ragged = f"x IS NULL OR len(x) <> {shape[0] or 0}"
        table.refuse(ragged, f"has {{}} as {title!r}, unlike the first row's length", "x", rows)
        rows = f"(SELECT nth, unnest(x) AS x FROM {rows})"
    elif re.fullmatch(r"(?is)[\[(].*,.*[\])]|\[(.*\d.*|.*\b(nan|true|false)\b.*|)\]", sample) or (
        not rules and "," in sample
    ):
        rows, shape = _split_lists(table, column, sample, problem)
        kind = "VARCHAR"
    dates = rules and not shape and times.in_digits(table, rows, rules.date_format, MISSING)
    values = None if dates else numbers(table, title, rows, kind)
    if values is not None:
        if values.dtype.kind == "f" and table.sep == ";" and not shape:
            _refuse_thousands(table, column)
        return narrowed(torch.from_numpy(values).reshape(table.rows, *shape))

    # DuckDB 1.3's cast garbles nanoseconds.
    text = "strftime(x, '%Y-%m-%d %H:%M:%S.%n')" if kind == "TIMESTAMP_NS" else "x::VARCHAR"
    rows = f"(SELECT nth, coalesce({text}, '') AS x FROM {rows})"
    filled = f"(FROM {rows} WHERE x NOT IN {MISSING})"
    if not table.first("1", NOT_BOOL, filled):
        table.refuse(NOT_BOOL, f"has {{}} as {title!r}, which is not true or false", "x", rows)
    if rules and not shape:
        if kind.startswith("ENUM"):  # pandas' categories have an order of their own
            return _codes(table, column, table.first(f"enum_range({column})")[0])
        present = ~table.array(f"x IN {MISSING}", rows)
        values = times.ticks(table, title, filled, present, rules.date_format, rules.time_unit)
        if values is not None:
            return torch.from_numpy(values)
        if kind in ("VARCHAR", "UUID") and _holds_words(table, filled):
            return _codes(table, column, None)
        problem += f". If it is a word, pass categories=[{title!r}]; if a date, date_format"
    table.refuse(_not_a_number(table), problem, "x", rows)
    raise AssertionError("numbers() gives up only on a cell that is no number")


def narrowed(x: Tensor) -> Tensor:
    """Floats in the default dtype, unless that would round one by 1 or more, or to 0."""
    if not x.is_floating_point():
        return x
    short, size, limits = x.to(torch.get_default_dtype()), x.abs(), torch.finfo()
    lost = (size > 2 / limits.eps) & (short != x) & ((size < 2**63) | short.isinf())
    return x if lost.any() or ((short == 0) & (x != 0)).any() else short


def numbers(table: Table, title: str, rows: str, kind: str) -> np.ndarray | None:
    """The column `x` of the query `rows` as bool, int64 or float64; None if it holds other text."""
    text = f"(SELECT nth, coalesce(x::VARCHAR, '') AS x FROM {rows})"
    integer = r"regexp_full_match(x, '[+-]?\d+')"
    if kind == "BOOLEAN" or INTEGER.fullmatch(kind) or FRACTION.fullmatch(kind):
        if not FRACTION.fullmatch(kind) and not table.first("1", "x IS NULL", rows):
            return table.array("x" if kind == "BOOLEAN" else "x::BIGINT", rows)
        values = table.array("coalesce(x::DOUBLE, 'nan')", rows)
    elif not table.first("1", f"NOT ({integer} AND try_cast(x AS BIGINT) IS NOT NULL)", text):
        return table.array("x::BIGINT", text)
    elif not table.first("1", NOT_BOOL, text):
        return table.array("x::BOOLEAN", text)
    elif not table.first("1", _not_a_number(table), text):
        values = table.array(f"coalesce({_double(table)}, 'nan')", text)
    else:
        return None
    if kind not in ("FLOAT", "DOUBLE") and (abs(values) >= 2**53).any():
        table.refuse(
            f"{integer} AND try_cast(x AS HUGEINT) <> try_cast(try_cast(x AS DOUBLE) AS HUGEINT)",
            f"has {{}} as {title!r}, which a float would round, and int64 cannot hold the column "
            "as it has empty cells, fractions or larger numbers. Correct those, or leave it out",
            "x",
            text,
        )
    return values


def _double(table: Table) -> str:
    if table.dialect.decimal == "." or not table.text:
        return "try_cast(x AS DOUBLE)"
    return "try_cast(translate(x, ',.', '.,') AS DOUBLE)"  # so a point is refused, not misread


def _not_a_number(table: Table) -> str:
    return f"{_double(table)} IS NULL AND x NOT IN {MISSING}"


def _refuse_thousands(table: Table, column: str) -> None:
    """Spreadsheets that write semicolons also write 1200 as 1.200."""
    grouped = rf"regexp_full_match({column}, '-?(0|[1-9]\d{{0,2}}(\.\d{{3}})?)')"
    if not table.dialect.sep and not table.first("1", f"NOT {grouped}"):
        problem = "has {}, where the point may mark thousands. If it does not, state the separator"
        table.refuse(f"contains({column}, '.')", problem, column)


def _holds_words(table: Table, rows: str) -> bool:
    """Whether under a tenth of the distinct cells look like numbers, as 1984 does among titles."""
    numeric = f"regexp_full_match(x, '{NUMERIC}') AND NOT regexp_full_match(x, '{BAND}')"
    [share] = table.first(f"avg(({numeric})::INT)", rows=f"(SELECT DISTINCT x FROM {rows})")
    return share < 0.1


def _codes(table: Table, column: str, words: Sequence[str] | None) -> Tensor:
    """Each cell's place in `words`, by default all the column's in order; -1 if it is empty."""
    key = f"coalesce(nullif({column}::VARCHAR, '{NULL}'), '')"
    distinct = f"SELECT DISTINCT {{}} AS id FROM {table.name}"
    make = f"CREATE OR REPLACE TABLE words AS {distinct} ORDER BY 1"
    table.db.execute(make.format(key))
    if words is None and table.spelt_twice("words"):
        table.db.execute(make.format(key := tidy(key)))
    found = table.array("id", "words").tolist()
    words = [word for word in found if word] if words is None else list(map(str, words))
    place = {"": -1} | {word: i for i, word in enumerate(words)}
    codes = np.array([place.get(word, -2) for word in found], np.int64)[table.places(key, "words")]
    problem = f"has {{}} as {table.title(column)!r}, which categories does not list"
    table.refuse_rows(codes == -2, problem, column)
    return with_words(torch.from_numpy(codes), words)


def _split_lists(table: Table, column: str, sample: str, problem: str) -> tuple[str, list[int]]:
    """A query with a row for each item of each cell, and the shape that all cells share."""
    title, cell = table.title(column), f"replace(replace({column}::VARCHAR, '(', '['), ')', ']')"
    if re.fullmatch(r"[+-]?[\d.]+,\d+", sample) and table.sep != ",":
        table.refuse("true", problem + ". Write a fraction as 0.5, or a list as [0, 5]", column)
    if "," not in sample:  # NumPy prints [ 1 20], and so pandas writes it
        cell = rf"regexp_replace({cell}, '(\[)\s+|\s+(\])', '\1\2', 'g')"
        cell = rf"regexp_replace({cell}, '\s+', ',', 'g')"
        [sample] = table.first(cell)
    outline = re.sub(r"[^\[\],]", "", sample.replace("(", "[").replace(")", "]"))
    try:
        zeros = re.sub(r"(?<=[\[,])(?=[,\]])", "0", outline if "[" in outline else f"[{outline}]")
        shape = list(np.shape(json.loads(zeros)))
    except ValueError:
        table.refuse("true", problem, column)
    table.refuse(
        rf"regexp_replace({cell}, '[^\[\],]+', '', 'g') IS DISTINCT FROM {literal(outline)}",
        f"has {{}} as {title!r}, but the first row has a list of shape {tuple(shape)}",
        column,
    )
    items = f"string_split(replace(replace({cell}, '[', ''), ']', ''), ',')"
    return f"(SELECT nth, trim(unnest({items})) AS x FROM {table.name})", shape
