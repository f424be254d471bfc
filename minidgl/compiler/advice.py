"""Stops: what kept a call from fusing, where, and what the user can do about it."""

import tomllib
from importlib.resources import files
from typing import Any

from minidgl.record import Call, Stop

_FILE = files(__package__) / "advice.toml"  # a frozen program may have left it out
ADVICE = tomllib.loads(_FILE.read_text("utf-8")) if _FILE.is_file() else {}
_NO_RULE = "no rule fuses it", "it does not fuse with these arguments or axes"


def add_stop(call: Call, reason: str, where: Any, in_reducer: bool = False) -> None:
    """Record a stop at a line or a function. A reason is a cause, perhaps after a call's name."""
    cause = reason.split(": ", 1)[-1]
    advice = ADVICE.get("in a reducer" if in_reducer and cause in _NO_RULE else cause)
    stop = Stop.at(where, reason, advice or ADVICE.get("other", ""))
    if not any((old.file, old.line) == (stop.file, stop.line) for old in call.stops):
        call.stops.append(stop)
