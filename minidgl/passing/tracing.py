"""Which route a custom function takes while torch traces."""

from typing import Any

import torch

from minidgl import config
from minidgl.base import DGLError
from minidgl.core.builtins import Message, Reduce
from minidgl.core.udf import Selection
from minidgl.runtime import private
from minidgl.runtime.imports import optional

LARGE = 50_000  # edges from which lowering a message beats compiling it as it is written


def leaves_out(on: Selection, message: Any, reduce: Any) -> bool:
    """Whether `torch.compile` should stop before this call, and go on after it."""
    if not torch.compiler.is_dynamo_compiling():
        return False
    if reduce is not None and not isinstance(reduce, Reduce):
        return True  # its buckets change with every graph
    if isinstance(message, Message) or config.lowering == "off" or not private.may_break_graph():
        return False
    return on.topology.num_edges >= LARGE


def lowering_for(reduce: Any) -> Any:
    """Lowering, if this is a custom reducer to export, since there are no buckets; else None."""
    if reduce is None or isinstance(reduce, Reduce) or not torch.compiler.is_exporting():
        return None
    if not private.has("lowering") or not (lowering := optional("minidgl.lowering")):
        raise DGLError("Exporting a custom reducer needs lowering, which is not available here.")
    return lowering
