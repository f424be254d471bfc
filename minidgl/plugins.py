"""What the rest of minidgl plugs into the core's `hooks`. `install` is the whole list."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from minidgl import config, kernels, ops, record
from minidgl.base import DGLError
from minidgl.core import engine, formula, hooks
from minidgl.core.builtins import Message, Reduce
from minidgl.core.topology import Topology
from minidgl.core.udf import Fields, Selection
from minidgl.diagnostics import memory_limits, user_functions
from minidgl.distributed.engine_call import on_part
from minidgl.distributed.split import Pooled, Split, refuse
from minidgl.kernels.operators import ELEMENTWISE
from minidgl.nn.cache import LastResult
from minidgl.nn.input_checks import check_layer
from minidgl.ops import operands, softmax, traced, transformed
from minidgl.runtime import memory, private
from minidgl.runtime.imports import optional
from minidgl.structure import sorting
from minidgl.structure.traced_topology import Traced

COMPILER = "minidgl.compiler"
LARGE = 50_000  # edges from which fusing a message beats torch.compile of it as it is written


def install() -> None:
    """Replace the core's plain defaults."""
    formula.OPERATORS.update(ELEMENTWISE)
    hooks.kernel = kernels.choose
    hooks.compiler = _compiler
    hooks.sort_edges = sorting.sort_edges
    hooks.softmax_derivative = softmax.softmax_derivative
    hooks.sparse_matmul = ops.sparse_matmul
    hooks.result_cache = LastResult

    hooks.tracing = private.tracing
    hooks.transforming = private.transforming
    hooks.runner = _runner
    hooks.degrees = traced.degrees
    hooks.lasting = memory.lasting
    hooks.own_ids = memory.own_ids
    hooks.share_scope = private.share_scope
    hooks.unshare_scope = private.unshare_scope
    hooks.shared_scope = private.shared_scope

    hooks.supervise = _supervise
    hooks.call_function = user_functions.call_function
    hooks.describe = user_functions.describe
    hooks.check_names = user_functions.check_names
    hooks.check_buckets = user_functions.check_buckets
    hooks.check_operand = operands.check_operand
    hooks.check_gather = memory_limits.check_gather
    hooks.check_layer = check_layer


def _runner(topology: Topology) -> Callable[..., torch.Tensor] | None:
    if isinstance(topology, (Split, Pooled)):  # torch.compile of 2.9 cannot trace `Split | Pooled`
        return topology.run  # it exchanges rows, and runs on the rank's own edges
    if type(topology) is Traced or private.tracing() or not private.has("kernels"):
        return traced.run
    return transformed.run if private.transforming() else None


def _compiler(on: Selection, reduce: object) -> Any:
    if not private.tracing():
        compiler = config.backend != "reference" and optional(COMPILER)
        return compiler if compiler and compiler.applies(on) else None
    if reduce is None or isinstance(reduce, Reduce) or not private.in_export():
        return None
    # An exported model has no buckets, so a custom reducer must fuse.
    if not private.has("lowering") or not (compiler := optional(COMPILER)):
        raise DGLError("Exporting a custom reducer needs lowering, which is not available here.")
    return compiler


def _supervise(route: Callable[..., Fields], on: Selection, message: Any, *rest: Any) -> Fields:
    """Make a call of the engine: watched by `explain`, checked, recorded, and all or nothing."""
    if record.is_watched():
        return record.watch(getattr(engine, route.__name__), on, message, *rest)
    if rest:
        user_functions.check_pair(message, rest[0])
    else:
        user_functions.check_role("func", message, wrong=Reduce)
    if private.in_dynamo() and _breaks_graph(on, message, *rest):
        return torch.compiler.disable(_supervise)(route, on, message, *rest)
    if config.lowering == "check" and isinstance(on.topology, Split):
        refuse('lowering="check"')
    call = record.Call(record.name_of(message), record.name_of(rest[0]) if rest else None)
    before = on.edges.columns.copy()
    route = partial(on_part, route) if isinstance(on.topology, Split) else route
    try:
        fields = route(on, message, *rest, call)
    except BaseException as error:
        on.edges.columns = before  # as in DGL a function may write there, but not if it fails
        user_functions.add_shapes(error)
        raise
    if type(message) is not Message:
        user_functions.warn_of_outer_product(on, message, fields)
    record.add(call)
    return fields


def _breaks_graph(on: Selection, message: object, reduce: object = None, _: object = None) -> bool:
    """Whether `torch.compile` should stop before this call, and go on after it."""
    if isinstance(on.topology, Split):
        return True
    if reduce is not None and not isinstance(reduce, Reduce):
        return True  # its buckets change with every graph
    if isinstance(message, Message) or config.lowering == "off" or not private.may_break_graph():
        return False
    return on.topology.num_edges >= LARGE
