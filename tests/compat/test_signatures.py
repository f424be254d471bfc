"""Any call that DGL's signature accepts, ours accepts too, and with the same defaults."""

import inspect
from inspect import Parameter
from types import MethodType

import pytest
import torch

import minidgl

PUBLIC = [
    *("", "function", "nn", "ops", "data", "dataloading", "sampling", "transforms", "utils"),
    *("base", "convert", "init", "random", "udf", "frame", "geometry", "readout", "traversal"),
    *("data.citation_graph", "data.utils", "dataloading.negative_sampler", "nn.functional"),
]

# Signatures that differ on purpose.
DIFFERENT = {
    # They take DGL's three keywords through `**`, beside our own.
    *(f"DGLGraph.{name}" for name in ("update_all", "pull", "push", "send_and_recv")),
    # DGL makes these from its internals. Programs call `DGLGraph(data)` alone.
    *("DGLGraph", "EdgeBatch", "NodeBatch", "Frame"),
    # Without DistDGL's private flag, the last two arguments move up.
    *("sample_neighbors", "DGLGraph.sample_neighbors"),
    "DataLoader.enable_cpu_affinity",  # a hint, whose arguments are all ignored
    "extract_archive",  # it overwrites by default, as in DGL 2
    "DGLGraph.inc",  # its matrix is on the graph's device by default, like that of `adj`
    *("prop_nodes", "prop_edges"),  # DGL's default for their functions is a word that it refuses
    "is_all",  # its one argument has another name
}

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def attribute(root, path):
    for name in filter(None, path.split(".")):
        root = getattr(root, name, None)
    return root


def members(ours, theirs):
    """The public functions and classes that both have. What is torch's or Python's is left out."""
    for name in dir(theirs):
        a, b = getattr(ours, name, None), getattr(theirs, name, None)
        origin = getattr(a, "__module__", None) or ""
        if not name.startswith("_") and callable(b) and origin.startswith("minidgl"):
            yield name, a, b


def shared(dgl):
    found = {}
    for path in PUBLIC:
        for name, ours, theirs in members(attribute(minidgl, path), attribute(dgl, path)):
            if not (inspect.isclass(ours) and issubclass(ours, Exception)):
                found.setdefault((ours, theirs), name)
            if inspect.isclass(ours):
                for method, a, b in members(ours, theirs):
                    if inspect.isfunction(a) and inspect.isfunction(b):  # bound, to drop `self`
                        a, b = MethodType(a, ours), MethodType(b, theirs)
                    found.setdefault((a, b), f"{name}.{method}")
    return found


def default(parameter):
    value = parameter.default
    if isinstance(value, torch.device):
        return str(value)
    return value.__name__ if inspect.isfunction(value) else value


def faults(ours, theirs):
    """How a call that suits `theirs` could fail, or mean something else, in `ours`."""
    mine, wanted = (inspect.signature(f).parameters for f in (ours, theirs))
    kinds, names = {p.kind for p in mine.values()}, list(mine)
    for position, (name, parameter) in enumerate(wanted.items()):
        if parameter.kind in VARIADIC:
            if parameter.kind not in kinds:
                yield f"takes no {parameter}"
        elif name not in mine:
            yield f"lacks {name}"
        elif parameter.kind is not Parameter.KEYWORD_ONLY and (
            names.index(name) != position or mine[name].kind is not parameter.kind
        ):
            yield f"has {name} in another place"
        elif parameter.default is not Parameter.empty and default(mine[name]) != default(parameter):
            yield f"has {mine[name].default!r} for {name}, not {parameter.default!r}"
    for name, parameter in mine.items():
        optional = parameter.default is not Parameter.empty or parameter.kind in VARIADIC
        if name not in wanted and not optional:
            yield f"needs {name}"


def test_every_shared_name_takes_dgls_arguments(dgl):
    import dgl.geometry  # DGL does not import these by itself
    import dgl.nn

    pairs = shared(dgl)
    assert {"graph", "DGLGraph.update_all", "GINConv.forward", "TUDataset"} <= {*pairs.values()}
    found = {name: found for pair, name in pairs.items() if (found := list(faults(*pair)))}
    assert {name: found[name] for name in found.keys() - DIFFERENT} == {}
    assert DIFFERENT - found.keys() == set()


@pytest.mark.parametrize(
    "ours",
    [
        lambda g, n=1: 0,
        lambda k=1, g=None: 0,
        lambda g, k=2: 0,
        lambda g, k: 0,
        lambda g, *, k=1: 0,
        lambda g, k=1, *, more: 0,
    ],
)
def test_the_comparison_sees_a_difference(ours):
    assert list(faults(ours, lambda g, k=1: 0))
    assert not list(faults(lambda g, k=1, more=None: 0, lambda g, k=1: 0))
