"""Number the ids in tables, whatever they look like."""

from collections.abc import Sequence

import numpy as np

from minidgl.files.tables.dialect import NULL
from minidgl.files.tables.table import INTEGER, MISSING, Table, tidy

Columns = Sequence[tuple[Table, str]]  # each with its name in SQL


def encode(columns: Columns) -> tuple[list[np.ndarray], np.ndarray]:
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
    if as_text and keys[0][0].spelt_twice("seen"):
        keys = [(table, tidy(key)) for table, key in keys]
        db.execute(f"CREATE OR REPLACE TABLE seen AS SELECT DISTINCT {tidy('id')} AS id FROM seen")
    first, integer = keys[0][0].first, r"regexp_full_match(id, '0(\.0)?|-?[1-9]\d*(\.0)?')"
    missing = f"{MISSING[:-1]}, 'NaN', 'nan')"
    if as_text and not first("1", f"id NOT IN {missing} AND NOT ({integer})", "seen"):
        for table, key in keys if first("1", integer, "seen") else ():
            problem = "has {} among ids that are numbers, so its id is missing"
            table.refuse(f"{key} IN {missing}", problem, key)
    numeric = as_text and not first("1", "try_cast(id AS DOUBLE) IS NULL", "seen")
    order = "id::DOUBLE, id" if numeric else "id"
    db.execute(f"CREATE OR REPLACE TABLE ids AS SELECT id FROM seen ORDER BY {order}")
    return [table.places(key, "ids") for table, key in keys], keys[0][0].array("id", "ids")


def _holds_integers(table: Table, key: str) -> bool:
    """Whether all ids are written like 7, or all like 7.0, as from a column of floats."""
    plain = f"try_cast({key} AS BIGINT)::VARCHAR"
    as_in_r = rf"regexp_full_match({key}, '[1-9](\.\d+)?e\+(0\d|1[0-4])')"  # 100000 is 1e+05
    whole = f"try_cast({key} AS DOUBLE) = try_cast({key} AS BIGINT)"
    forms = f"if({as_in_r} AND {whole}, {key}, {plain})", f"{plain} || '.0'"
    return any(not table.first("1", f"{form} IS DISTINCT FROM {key}") for form in forms)


def _key(table: Table, column: str) -> str:
    """SQL for a column of ids, as integers or as text."""
    if column not in table.types:  # a constant
        return column
    kind, title = table.types[column], table.title(column)
    blank = f" OR {column} IN ('', '{NULL}')" if kind == "VARCHAR" else ""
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


def node_rows(
    nodes: Table, own: np.ndarray, columns: Columns, codes: Sequence[np.ndarray], count: int
) -> list[np.ndarray]:
    """For the `codes` of each column of edge ends, the rows of `nodes`, whose codes are `own`."""
    row_of, rows = np.full(count, -1), np.arange(len(own))
    row_of[own[::-1]] = rows[::-1]  # the last write wins, so the first row does
    nodes.refuse_rows(row_of[own] != rows, "repeats the id {}", nodes.keys[0])
    found = [row_of[ends] for ends in codes]
    for (table, column), ends in zip(columns, found):
        table.refuse_rows(ends < 0, f"has the id {{}}, which {nodes.label} does not list", column)
    return found
