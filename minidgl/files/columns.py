"""Turn a table's columns into numbers: ids into codes, and other cells into fields."""

import json
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from minidgl.files.duck import Table, literal

MISSING = "('', 'NA', 'N/A', '#N/A', 'n/a', 'NULL', 'null', 'None', '<NA>')"
NOT_BOOL = "lower(x) NOT IN ('true', 'false')"
INTEGER = re.compile(r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT")  # the types that int64 holds
FRACTION = re.compile(r"FLOAT|DOUBLE|DECIMAL\(\d+,\s*\d+\)")


def encode(columns: Sequence[tuple[Table, str]]) -> tuple[list[np.ndarray], np.ndarray]:
    """Number the ids in all these columns together. Returns each column's codes, and the ids.

    Ids are sorted, by value if all are numbers. They are int64 if that loses nothing.
    """
    keys = [(table, _key(table, column)) for table, column in columns]
    texts = [(table, key) for table, key in keys if key.endswith("VARCHAR")]
    as_text = not all(_holds_integers(table, key) for table, key in texts)
    for table, key in texts if as_text else ():
        rounded = rf"contains({key}, 'E+') AND regexp_full_match({key}, '\d\.\d+E\+\d+')"
        table.refuse(rounded, "has the id {}, which a spreadsheet has probably rounded", key)
    keys = [(table, f"{key}::{'VARCHAR' if as_text else 'BIGINT'}") for table, key in keys]
    db = keys[0][0].db
    every = " UNION ALL ".join(f"SELECT {key} AS id FROM {table.name}" for table, key in keys)
    db.execute(f"CREATE OR REPLACE TABLE seen AS SELECT DISTINCT id FROM ({every})")
    numeric = as_text and not keys[0][0].first("1", "try_cast(id AS DOUBLE) IS NULL", "seen")
    order = "id::DOUBLE, id" if numeric else "id"
    db.execute(f"CREATE OR REPLACE TABLE ids AS SELECT id FROM seen ORDER BY {order}")
    codes = []
    for table, key in keys:
        query = f"SELECT nth, ids.rowid AS code FROM {table.name} JOIN ids ON id = {key}"
        nth, code = db.execute(query).fetchnumpy().values()
        by_row = np.full(nth.max(initial=0) + 1, -1)  # a join keeps no order
        by_row[nth] = code
        codes.append(by_row[by_row >= 0])
    return codes, keys[0][0].array("id", "ids")


def _holds_integers(table: Table, key: str) -> bool:
    """Whether all ids are written like 7, or all like 7.0, as from a column of floats."""
    plain = f"try_cast({key} AS BIGINT)::VARCHAR"
    forms = plain, f"{plain} || '.0'"
    return any(not table.first("1", f"{form} IS DISTINCT FROM {key}") for form in forms)


def _key(table: Table, column: str) -> str:
    """SQL for a column of ids, as integers or as text."""
    if column not in table.types:  # a constant
        return column
    kind, title = table.types[column], table.title(column)
    blank = f" OR {column} = ''" if kind == "VARCHAR" else ""
    table.refuse(f"{column} IS NULL{blank}", f"has no {title!r}")
    if kind in ("FLOAT", "DOUBLE"):
        exact = 2**24 if kind == "FLOAT" else 2**53
        table.refuse(
            f"NOT (abs({column}) < {exact} AND {column} = round({column}))",
            f"has the float {{}} as {title!r}, which is no exact id. Store ids as text or integers",
            column,
        )
        return f"{column}::BIGINT"
    return column if INTEGER.fullmatch(kind) else f"{column}::VARCHAR"


def field(table: Table, title: str, advice: str, bare_lists: bool = False) -> Tensor:
    """A column as a tensor of bool, int64 or the default float. A cell may be a list `[1, 2]`.

    With `bare_lists`, `1, 2` is one too. `advice` ends the error for a cell that is no number.
    """
    column = table.column(title)
    kind = table.types[column]
    rows, shape = f"(SELECT nth, {column} AS x FROM {table.name})", []
    problem = f"has {{}} as {title!r}, which is not a number. {advice}"
    [sample] = table.first(f"coalesce({column}::VARCHAR, '')") or [""]
    if kind.endswith("]") and kind.count("[") == 1:
        kind, shape = kind.partition("[")[0], [*(table.first(f"len({column})") or [0])]
        ragged = f"x IS NULL OR len(x) <> {shape[0] or 0}"
        table.refuse(ragged, f"has {{}} as {title!r}, unlike the first row's length", "x", rows)
        rows = f"(SELECT nth, unnest(x) AS x FROM {rows})"
    elif re.fullmatch(r"(?s)[\[(].*,.*[\])]|\[.*\]", sample) or (bare_lists and "," in sample):
        rows, shape = _split_lists(table, column, sample, problem)
        kind = "VARCHAR"
    values = numbers(table, rows, kind)
    if values is None:
        rows = f"(SELECT nth, coalesce(x::VARCHAR, '') AS x FROM {rows})"
        if sample.lower() in ("true", "false"):
            table.refuse(NOT_BOOL, f"has {{}} as {title!r}, which is not true or false", "x", rows)
        table.refuse(_not_a_number(table), problem, "x", rows)
    assert values is not None
    if values.dtype.kind == "f" and table.text_file and not shape:
        _refuse_thousands(table, column)
    x = torch.from_numpy(values).reshape(table.rows, *shape)
    return x.to(torch.get_default_dtype()) if x.is_floating_point() else x


def _refuse_thousands(table: Table, column: str) -> None:
    """Spreadsheets that write semicolons also write 1200 as 1.200."""
    grouped = rf"regexp_full_match({column}, '-?(0|[1-9]\d{{0,2}}(\.\d{{3}})?)')"
    if table.dialect.sep or table.first("1", f"NOT {grouped}"):
        return
    if table.separator() == ";":
        problem = "has {}, where the point may mark thousands. If it does not, state the separator"
        table.refuse(f"contains({column}, '.')", problem, column)


def numbers(table: Table, rows: str, kind: str) -> np.ndarray | None:
    """The column `x` of the query `rows` as bool, int64 or float64; None if it holds other text."""
    if kind == "BOOLEAN" or INTEGER.fullmatch(kind) or FRACTION.fullmatch(kind):
        if FRACTION.fullmatch(kind) or table.first("1", "x IS NULL", rows):
            return table.array("coalesce(x::DOUBLE, 'nan')", rows)
        return table.array("x" if kind == "BOOLEAN" else "x::BIGINT", rows)
    rows = f"(SELECT coalesce(x::VARCHAR, '') AS x FROM {rows})"
    integer = r"regexp_full_match(x, '[+-]?\d+') AND try_cast(x AS BIGINT) IS NOT NULL"
    if not table.first("1", f"NOT ({integer})", rows):
        return table.array("x::BIGINT", rows)
    if not table.first("1", NOT_BOOL, rows):
        return table.array("x::BOOLEAN", rows)
    if not table.first("1", _not_a_number(table), rows):
        return table.array(f"coalesce({_double(table)}, 'nan')", rows)
    return None


def _double(table: Table) -> str:
    if table.dialect.decimal == "." or not table.text_file:
        return "try_cast(x AS DOUBLE)"
    return "try_cast(translate(x, ',.', '.,') AS DOUBLE)"  # so a point is refused, not misread


def _not_a_number(table: Table) -> str:
    return f"{_double(table)} IS NULL AND x NOT IN {MISSING}"


def _split_lists(table: Table, column: str, sample: str, problem: str) -> tuple[str, list[int]]:
    """A query with a row for each item of each cell, and the shape that all cells share."""
    title, cell = table.title(column), f"replace(replace({column}::VARCHAR, '(', '['), ')', ']')"
    if re.fullmatch(r"[+-]?[\d.]+,\d+", sample) and table.separator() != ",":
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
