"""Layers for graphs with several types of node and edge."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch import Tensor, nn

from minidgl.base import DGLError, FieldError, check_option
from minidgl.graph import Graph, checked_graph
from minidgl.hetero import CrossReducer
from minidgl.nn.batched_relations import Call, run_together
from minidgl.nn.input_checks import check_input, width_of
from minidgl.nn.layer import Layer
from minidgl.runtime import private
from minidgl.utils import is_mapping

__all__ = ["HeteroEmbedding", "HeteroGraphConv", "HeteroLinear"]

Key = TypeVar("Key", bound=Hashable)  # a node type, a relation's name or its triple
ByType: TypeAlias = Mapping[str, Tensor] | nn.ParameterDict


class HeteroGraphConv(Layer):
    """Run a layer on each relation, and combine the results that each type of node gets.

    Args:
        mods: A layer for each relation, by triple or by the bare name, which serves every relation
            that has it. Each is called as `layer(g[relation], (sources, destinations))`, and is
            made to allow nodes without in-edges.
        aggregate: `sum`, `mean`, `max`, `min`, `stack` (on axis 1), or a function of the list of
            results and the node type.

    >>> import minidgl, torch
    >>> from minidgl.nn import GraphConv
    >>> g = minidgl.heterograph({
    ...     ("user", "buys", "item"): ([0, 1], [2, 2]), ("user", "views", "item"): ([1], [0])
    ... })
    >>> layer = HeteroGraphConv({"buys": GraphConv(4, 8), "views": GraphConv(4, 8)})
    >>> layer(g, {"user": torch.ones(2, 4), "item": torch.ones(3, 4)})["item"].shape
    torch.Size([3, 8])
    """

    def __init__(
        self,
        mods: Mapping[Key, nn.Module],
        aggregate: str | Callable[[list[Tensor], str], Tensor] = "sum",
    ) -> None:
        super().__init__()
        if not callable(aggregate):
            check_option("aggregate", aggregate, ("sum", "mean", "max", "min", "stack"))
        self.mods = nn.ModuleDict({_key(etype): module for etype, module in mods.items()})
        self.aggregate = aggregate
        self._keys: dict[Hashable, str] = {etype: _key(etype) for etype in mods}
        for module in self.mods.values():
            if callable(allow := getattr(module, "set_allow_zero_in_degree", None)):
                allow(True)

    @property
    def mod_dict(self) -> dict[Hashable, nn.Module]:
        """The layers, under the keys that they were given with."""
        return {etype: self.mods[key] for etype, key in self._keys.items()}

    def forward(
        self,
        g: Graph,
        inputs: ByType | tuple[ByType, ByType],
        mod_args: Mapping[Key, tuple] | None = None,
        mod_kwargs: Mapping[Key, dict] | None = None,
    ) -> dict[str, Tensor]:
        """`inputs`, features by node type or a (source, destination) pair of them, to a dict.

        Any mapping will do, such as a `ParameterDict`. A relation is skipped if its source type
        has no input. So it is if its destination type has none, given a block or a pair; on a
        whole graph with one dict, that is an error. `mod_args` and `mod_kwargs`, keyed as `mods`
        is, hold each layer's further positional and keyword arguments.
        """
        calls = self._calls(checked_graph(g), inputs, mod_args or {}, mod_kwargs or {})
        how, counts = self.aggregate, Counter(call.etype[2] for call in calls)
        if callable(how):
            results: dict[str, list[Tensor]] = {ntype: [] for ntype in g.dsttypes}
            for call in calls:
                results[call.etype[2]].append(call.run(g))
            return {ntype: how(found, ntype) for ntype, found in results.items() if found}
        cross = CrossReducer("sum" if how == "mean" else how)
        if how in ("sum", "mean"):
            calls = run_together(g, calls, cross.add)
        for call in calls:
            cross.add(call.etype[2], call.run(g))
        out = cross.results()
        return {t: out[t] / counts[t] if how == "mean" else out[t] for t in g.dsttypes if t in out}

    def _calls(
        self, g: Graph, inputs: ByType | tuple[ByType, ByType], args: Mapping, kwargs: Mapping
    ) -> list[Call]:
        sources, destinations = _by_end(g, inputs)
        calls, mods = [], self.mods
        for key in [*args, *kwargs]:
            if key not in self._keys and key not in g.etypes and key not in g.canonical_etypes:
                raise DGLError(
                    f"mod_args or mod_kwargs names {key!r}, but the relations are {g.etypes}."
                )
        for etype in g.canonical_etypes:
            src, name, dst = etype
            if src in sources and dst in destinations:
                key = self._keys.get(etype) or self._keys.get(name) or _key(name)
                if key not in mods:
                    raise DGLError(
                        f"HeteroGraphConv has no module for the relation {etype}, only for "
                        f"{list(self._keys)}. Add one, or drop it with edge_type_subgraph."
                    )
                more = args.get(etype, args.get(name, ())), kwargs.get(etype, kwargs.get(name, {}))
                calls.append(Call(etype, mods[key], (sources[src], destinations[dst]), *more))
        return calls


class HeteroLinear(Layer):
    """A linear layer for each type, from its own `in_size[type]` to one `out_size`."""

    def __init__(self, in_size: Mapping[Key, int], out_size: int, bias: bool = True) -> None:
        super().__init__()
        linears = {_key(kind): nn.Linear(size, out_size, bias) for kind, size in in_size.items()}
        self.linears = nn.ModuleDict(linears)

    def forward(self, feat: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        """A dict of `(rows, in_size[type])`, for any of the types, to one of `(rows, out_size)`."""
        return _each(self.linears, feat, "feat")


class HeteroEmbedding(Layer):
    """A table for each type, of `num_embeddings[type]` rows and `embedding_dim` columns."""

    def __init__(self, num_embeddings: Mapping[Key, int], embedding_dim: int) -> None:
        super().__init__()
        self.raw_keys = {_key(kind): kind for kind in num_embeddings}
        tables = {_key(kind): nn.Embedding(n, embedding_dim) for kind, n in num_embeddings.items()}
        self.embeds = nn.ModuleDict(tables)

    @property
    def weight(self) -> dict[Any, Tensor]:
        """The whole tables, by type."""
        return {kind: cast(Tensor, self.embeds[key].weight) for key, kind in self.raw_keys.items()}

    def reset_parameters(self) -> None:
        """Glorot weights. At first they are standard normal, as in `torch.nn.Embedding`."""
        for table in self.weight.values():
            nn.init.xavier_uniform_(table)

    def forward(self, input_ids: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        """A dict of ids, for any of the types, to one of their rows."""
        return _each(self.embeds, input_ids, "input_ids")


def _by_end(g: Graph, inputs: ByType | tuple[ByType, ByType]) -> tuple[dict, dict]:
    """The inputs of the sources and of the destinations, checked against the graph's types."""
    pair = inputs if isinstance(inputs, tuple) else (inputs, inputs)
    if not all(map(is_mapping, pair)):
        raise DGLError(
            f"inputs must be a dict of features by node type, of {g.ntypes}, but is a "
            f"{type(inputs).__name__}."
        )
    src, dst = (dict(x.items()) for x in pair)
    skipped = [r for r in g.canonical_etypes if r[0] not in src or r[2] not in dst]
    if unknown := [ntype for ntype in src | dst if ntype not in g.ntypes]:
        found = f"inputs has {unknown}, but the node types are {g.ntypes}"
        if skipped:
            raise DGLError(f"{found}, so the relation {skipped[0]} has no input.")
        if not private.tracing():  # every relation runs: these may be a larger graph's inputs
            warnings.warn(f"{found}. They are ignored.", stacklevel=1)
    if isinstance(inputs, tuple):
        return src, dst
    if g.is_block:
        return src, {t: dst[t][: g.num_dst_nodes(t)] for t in g.dsttypes if t in dst}
    if lost := [r for r in skipped if r[0] in src]:
        raise FieldError(
            f"inputs has no {lost[0][2]!r}, the destination of {lost[0]}. Add it; or to skip such "
            "relations, give a pair: layer(g, (inputs, inputs))."
        )
    return src, dst


def _key(kind: Hashable) -> str:
    """A type's name in a `ModuleDict`, which refuses dots, and its own attributes such as `to`."""
    key = str(kind).replace(".", "%2E")
    return f"{key}%" if key in ("", "training") or hasattr(nn.ModuleDict, key) else key


def _each(modules: nn.ModuleDict, inputs: Mapping[Key, Tensor], name: str) -> dict[Key, Tensor]:
    if not is_mapping(inputs) or any(_key(kind) not in modules for kind in inputs):
        found = f"has {list(inputs)}" if is_mapping(inputs) else "is no dict"
        raise DGLError(f"{name} must be a dict by type, of {list(modules)}, but {found}.")
    for kind, x in inputs.items():
        module = modules[_key(kind)]
        check_input(module, torch.atleast_2d(x), f"{name}[{kind!r}]", width_of(module))
    return {kind: modules[_key(kind)](x) for kind, x in inputs.items()}
