"""Dates and times as exact integers."""

import re
from itertools import product

import numpy as np

from minidgl.base import DGLError
from minidgl.files.tables.table import Table, literal

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in nanoseconds
CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d{1,9})?)?"
ISO = rf"\d{{4}}[-/]\d\d?[-/]\d\d?([ T]{CLOCK}( ?(Z|UTC|[+-]\d\d(:?\d\d)?))?)?"
FRACTION = r"[.,](\d+)"
DAYS = "%d/%m/%Y|%m/%d/%Y|%d-%m-%Y|%m-%d-%Y|%d.%m.%Y|%Y.%m.%d|%Y-%m-%d|%Y/%m/%d"
DAYS += "|%d %b %Y|%d-%b-%Y|%d %B %Y|%b %d, %Y|%B %d, %Y|%b %d %Y"
HOURS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"


def ticks(
    table: Table, title: str, rows: str, present: np.ndarray, form: str | None, unit: str
) -> np.ndarray | None:
    """The text `x` of `rows` in `unit`s since 1970 in UTC, or since midnight; None if no time.

    `rows` are those of the table that are `present`. If any is not, it is NaN among float64.
    """
    table.db.execute("SET TimeZone = 'UTC'")
    [sample] = table.first("x", rows=rows)
    if (nanoseconds := _reader(table, title, rows, sample, form)) is None:
        return None
    rows = f"(SELECT nth, x, {nanoseconds} AS ns FROM {rows})"
    table.db.execute(f"CREATE OR REPLACE TABLE times AS FROM {rows}")
    count, gaps = f"ns // {UNITS[unit]}", not present.all()
    held = f"({count})::DOUBLE::HUGEINT = {count}" if gaps else f"abs({count}) < {2**63}"
    [like] = table.first("x", "ns IS NOT NULL", "times") or [None]
    for wrong, problem in (
        ("ns IS NULL", "which is not a date or a time" + f" like {like!r}" * (like is not None)),
        (f"ns % {UNITS[unit]} <> 0", f"which time_unit={unit!r} would round. Pass a finer one"),
        (f"NOT ({held})", f"which is too many {unit} to hold exactly. Pass a coarser time_unit"),
    ):
        table.refuse(wrong, f"has {{}} as {title!r}, {problem}", "x", "times")
    if not gaps:
        return table.array(f"({count})::BIGINT", "times")
    values = np.full(len(present), np.nan)
    values[present] = table.array(f"({count})::DOUBLE", "times")
    return values


def in_digits(table: Table, rows: str, form: str | None, missing: str) -> bool:
    """Whether `form` is one like `%Y%m%d`, and all of `x` that looks like numbers is written so."""
    if not form or not re.fullmatch(r"(%[YymdHMS]){2,}", form):
        return False
    filled = f"(SELECT nth, x::VARCHAR AS x FROM {rows} WHERE x::VARCHAR NOT IN {missing})"
    unlike = f"strftime(try_strptime(x, '{form}'), '{form}') IS DISTINCT FROM x"
    return bool(table.first("1", rows=filled)) and not table.first("1", unlike, filled)


def _reader(table: Table, title: str, rows: str, sample: str, form: str | None) -> str | None:
    """SQL for `x` in nanoseconds, if its cells are written like `sample`."""
    if form and table.first("1", f"{_parsed([form])} IS NOT NULL", rows):
        return _parsed([form])
    for pattern, day in (ISO, ""), (CLOCK, "1970-01-01 "):
        if re.fullmatch(pattern, sample):
            # DuckDB would round the fraction to microseconds, and wants seconds before a zone.
            whole = f"regexp_replace('{day}' || x, '{FRACTION}', '')"
            whole = rf"regexp_replace({whole}, '([ T]\d+:\d\d)( ?[-+ZU]|$)', '\1:00\2')"
            whole = rf"try_cast(regexp_replace({whole}, ' ([-+Z])', '\1') AS TIMESTAMPTZ)"
            rest = f"rpad(regexp_extract(x, '{FRACTION}', 1), 9, '0')::BIGINT"
            value = f"epoch_us({whole})::HUGEINT * 1000 + {rest}"
            return f"if(regexp_full_match(x, '{pattern}'), {value}, NULL)"
    if not re.search(r"(?<!\d)\d{4}(?!\d)", sample):  # a year of two digits is in doubt
        return None
    readers = {day: _parsed([day + hour for hour in HOURS]) for day in DAYS.split("|")}
    top = table.first(", ".join(readers.values()), rows=f"(SELECT {literal(sample)} AS x)")
    readers = {day: sql for (day, sql), found in zip(readers.items(), top) if found is not None}
    complete = {
        day: sql for day, sql in readers.items() if not table.first("1", f"{sql} IS NULL", rows)
    }
    for (a, one), (b, other) in product(complete.items(), repeat=2):
        if a < b and (found := table.first("x", f"{one} <> {other}", rows)):
            raise DGLError(
                f"{table.label} has {found[0]!r} as {title!r}, where the day or the month may come "
                f"first. Pass date_format={a!r} or {b!r}, with the time's format if there is one."
            )
    return next(iter((complete or readers).values()), None)


def _parsed(forms: list[str]) -> str:
    moment = f"epoch_us(try_strptime(x, [{', '.join(map(literal, forms))}]))::HUGEINT * 1000"
    return moment if "%Y" not in forms[0] else rf"if(regexp_matches(x, '\d{{4}}'), {moment}, NULL)"
