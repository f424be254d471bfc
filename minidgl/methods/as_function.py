"""DGL has most methods as functions too. Each is made from its method, and shares its manual."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from minidgl.methods.queries import Queries
from minidgl.ops.operands import topology_of

F = TypeVar("F", bound=Callable[..., Any])


def as_function(method: F, module: str, first: str = "g", name: str | None = None) -> F:
    """`method` as a function of `module`, which takes the graph as the argument `first`."""

    def function(*args: Any, **kwargs: Any) -> Any:
        g = args[0] if args else kwargs.pop(first, None)
        if not isinstance(g, Queries):
            topology_of(g)  # raises, and says what `g` is instead
        return getattr(g, method.__name__)(*args[1:], **kwargs)

    signature = inspect.signature(method)
    own, *others = signature.parameters.values()
    function.__name__ = function.__qualname__ = name or method.__name__
    function.__module__, function.__doc__ = module, method.__doc__
    function.__signature__ = signature.replace(parameters=[own.replace(name=first), *others])  # type: ignore[attr-defined]
    return cast(F, function)
