"""Other import paths to our modules: where they used to be, and where DGL has their names."""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from minidgl.runtime.imports import required

_PATHS = {
    "": "batch generators heterograph propagate subgraph transform",
    "base": "errors _ffi.base",
    "compat.backend": "backend",
    "compat.frame": "frame",
    "compat.multiprocessing": "multiprocessing",
    "core": "passing",
    "core.buckets": "passing.buckets",
    "core.builtins": "passing.builtins",
    "core.engine": "engine",
    "core.formula": "formula kernels.formula",
    "core.frame": "structure.frame",
    "core.messages": "passing.messages",
    "core.reference": "kernels.reference",
    "core.state": "structure.state",
    "core.topology": "structure.topology",
    "core.udf": "udf",
    "data.citation_graph": "data.planetoid",
    "data.utils": "data.graph_serialize",
    "dataloading": "dataloading.base dataloading.dataloader dataloading.neighbor_sampler",
    "dataloading.graph_loader": "dataloading.graphs",
    "dataloading.samplers": "dataloading.fastgcn",
    "dataloading.subgraph_samplers": "dataloading.subgraphs",
    "files": "files.tables.graphs structure.codes",
    "function": "function.message function.reducer",
    "hetero": "methods.across",
    "nn.glob": "nn.glob.attention nn.glob.plain nn.glob.set2set nn.glob.sortpooling"
    " nn.glob.weighted",
    "nn.layer": "nn.linear",
    "nn.typed_linear": "nn.typed",
    "nn.utils": "nn.link nn.utils.jumpingknowledge nn.utils.labelpropagation nn.utils.sequential",
    "ops": "ops.attend ops.dense ops.rows ops.typed",
    "sampling": "sampling.neighbor sampling.randomwalks",
    "structure.typed_state": "structure.typed",
    "teaching.demo": "demo",
    "transforms": "transforms.algebra transforms.bipartite transforms.module transforms.norms",
    "transforms.batching": "batching",
    "transforms.readout": "readout",
    "transforms.traversal": "traversal transforms.searches",
}
HOME = {
    f"minidgl.{path}": f"minidgl.{home}".rstrip(".")
    for home, paths in _PATHS.items()
    for path in paths.split()
}


def register() -> None:
    """Make each path in `HOME` importable, without loading a module that is not loaded yet."""
    for path, home in HOME.items():
        if (module := sys.modules.get(home)) is None:
            module = module_from_spec(ModuleSpec(path, None))
            vars(module)["__getattr__"] = partial(_forward, home)
        sys.modules.setdefault(path, module)


def _forward(home: str, name: str) -> Any:
    # Tools ask every module for `__file__` and the like, which should load nothing.
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    module = required(home, repr(name), AttributeError)
    if name == "__all__":  # for `import *`
        return getattr(module, name, [known for known in vars(module) if known[0] != "_"])
    return getattr(module, name)
