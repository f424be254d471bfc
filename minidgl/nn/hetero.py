"""Layers for graphs with several types of node and edge."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from minidgl.base import DGLError, check_option
from minidgl.graph import Graph, checked_graph
from minidgl.hetero import CrossReducer
from minidgl.nn.batched_relations import Call, run_together

__all__ = ["HeteroEmbedding", "HeteroGraphConv", "HeteroLinear"]


class HeteroGraphConv(nn.Module):
    """Run a layer on each relation, and combine the results that each type of node gets.

    `mods` holds the layers, by triple or by the bare name, which serves every relation that has
    it. They are made to allow nodes without in-edges. `aggregate` is `sum`, `mean`, `max`, `min`,
    `stack` (on axis 1), or a function of the list of results and the node type.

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
        mods: Mapping[Any, nn.Module],
        aggregate: str | Callable[[list[Tensor], str], Tensor] = "sum",
    ) -> None:
        super().__init__()
        if not callable(aggregate):
            check_option("aggregate", aggregate, ("sum", "mean", "max", "min", "stack"))
        self.mods = nn.ModuleDict({_key(etype): module for etype, module in mods.items()})
        self.aggregate, self._keys = aggregate, {etype: _key(etype) for etype in mods}
        for module in self.mods.values():
            if callable(allow := getattr(module, "set_allow_zero_in_degree", None)):
                allow(True)

    @property
    def mod_dict(self) -> dict[Any, nn.Module]:
        """The layers, under the keys that they were given with."""
        return {etype: self.mods[key] for etype, key in self._keys.items()}

    def forward(
        self,
        g: Graph,
        inputs: Any,
        mod_args: Mapping[Any, tuple] | None = None,
        mod_kwargs: Mapping[Any, dict] | None = None,
    ) -> dict[str, Tensor]:
        """A dict of features by node type, or a (source, destination) pair of them, to a dict.

        A relation is skipped if either of its types has no input. `mod_args` and `mod_kwargs`,
        keyed as `mods` is, hold each layer's further arguments.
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

    def _calls(self, g: Graph, inputs: Any, args: Mapping, kwargs: Mapping) -> list[Call]:
        sources, destinations = inputs if isinstance(inputs, tuple) else (inputs, inputs)
        if not (isinstance(sources, Mapping) and isinstance(destinations, Mapping)):
            raise DGLError(
                f"inputs must be a dict of features by node type, of {g.ntypes}, but is a "
                f"{type(inputs).__name__}."
            )
        if sources and not any(ntype in sources for ntype in g.ntypes):
            raise DGLError(f"inputs has {list(sources)}, but the node types are {g.ntypes}.")
        if g.is_block and not isinstance(inputs, tuple):
            destinations = {t: inputs[t][: g.num_dst_nodes(t)] for t in g.dsttypes if t in inputs}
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


class HeteroLinear(nn.Module):
    """A linear layer for each type, from its own `in_size[type]` to one `out_size`."""

    def __init__(self, in_size: Mapping[Any, int], out_size: int, bias: bool = True) -> None:
        super().__init__()
        self.linears = nn.ModuleDict(
            {_key(kind): nn.Linear(size, out_size, bias) for kind, size in in_size.items()}
        )

    def forward(self, feat: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        """A dict of `(rows, in_size[type])`, for any of the types, to one of `(rows, out_size)`."""
        return _each(self.linears, feat, "feat")


class HeteroEmbedding(nn.Module):
    """A table for each type, of `num_embeddings[type]` rows and `embedding_dim` columns."""

    def __init__(self, num_embeddings: Mapping[Any, int], embedding_dim: int) -> None:
        super().__init__()
        self.raw_keys = {_key(kind): kind for kind in num_embeddings}
        self.embeds = nn.ModuleDict(
            {_key(kind): nn.Embedding(rows, embedding_dim) for kind, rows in num_embeddings.items()}
        )

    @property
    def weight(self) -> dict[Any, Any]:
        """The whole tables, by type."""
        return {kind: self.embeds[key].weight for key, kind in self.raw_keys.items()}

    def reset_parameters(self) -> None:
        """Glorot weights. At first they are standard normal, as in `torch.nn.Embedding`."""
        for table in self.weight.values():
            nn.init.xavier_uniform_(table)

    def forward(self, input_ids: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        """A dict of ids, for any of the types, to one of their rows."""
        return _each(self.embeds, input_ids, "input_ids")


def _key(kind: Any) -> str:
    """A type's name in a `ModuleDict`, which refuses dots, and its own attributes such as `to`."""
    key = str(kind).replace(".", "%2E")
    return f"{key}%" if key in ("", "training") or hasattr(nn.ModuleDict, key) else key


def _each(modules: nn.ModuleDict, inputs: Any, name: str) -> dict[Any, Tensor]:
    if not isinstance(inputs, Mapping) or any(_key(kind) not in modules for kind in inputs):
        found = f"has {list(inputs)}" if isinstance(inputs, Mapping) else "is no dict"
        raise DGLError(f"{name} must be a dict by type, of {list(modules)}, but {found}.")
    return {kind: modules[_key(kind)](x) for kind, x in inputs.items()}
