"""The error for a value that cannot be a field."""

from typing import Any

from torch import Tensor

from minidgl.base import DGLError


def check_field(frame: Any, field: str, value: Any, rows: int) -> None:
    """Raise unless `value` is a tensor of `rows` rows on the frame's device."""
    if not isinstance(value, Tensor):
        problem = f"must be a tensor, but is a {type(value).__name__}; use torch.as_tensor()"
    elif value.dim() == 0 or value.shape[0] != rows:
        problem = f"needs {rows} rows, one per node or edge, but has shape {tuple(value.shape)}"
    elif value.device != frame.device:
        problem = f"is on {value.device}, but the graph is on {frame.device}; move one with .to()"
    else:
        return
    raise DGLError(f"Field {field!r} of {frame.name} {problem}.")
