"""`follow`: from one node's result back through a model's layers, to the inputs that made it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minidgl import record
from minidgl.base import DGLError, check_count
from minidgl.graph import Graph
from minidgl.nn import HeteroGraphConv
from minidgl.teaching.naming import Names, Node, Nodes, name_of_module
from minidgl.teaching.sandbox import hooked, sandbox
from minidgl.teaching.showing import View
from minidgl.teaching.text import MAX_ROWS, Panel, hanging, numbers, plain, plural, short

MAX_LISTED = 500


class Share(NamedTuple):
    """How much of the followed number comes from `node` of layer `layer`, by one link."""

    layer: int
    node: int
    share: float


@dataclass(eq=False)
class Layer:
    """A tensor with a row per node, on the way from a model's inputs to its output."""

    title: str
    value: Tensor
    """`(nodes, ...)`."""
    ntype: str
    gradient: Tensor
    """That of the followed number."""
    senders: dict[int, list[Share]] = field(default_factory=dict)
    """For each node that was followed, where its share comes from, the largest part first."""

    @property
    def shares(self) -> Tensor:
        """Each node's share of the followed number: its values times their gradients, summed."""
        return _rows(self.value * self.gradient)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(len(x), x.shape[1:].numel()).sum(1)


def follow(
    model: Callable[..., Any],
    /,
    *args: Any,
    node: Node,
    column: int | None = None,
    names: Names | None = None,
    limit: int = 40,
    **kwargs: Any,
) -> "Trail":
    """Follow one number of `model(*args)` back through each layer to the inputs that made it.

    The number is in row `node` of the output, at `column`, which by default holds the largest.
    A node's share of it is the node's values times their gradients. In each layer, the `limit`
    nodes with the largest shares are followed further. The model runs in eval mode, and is left
    as it was. `node` and `names` are as for `explain`.

    >>> import torch, minidgl
    >>> def two_hops(g, x):
    ...     return minidgl.ops.copy_u_sum(g, minidgl.ops.copy_u_sum(g, x))
    >>> g = minidgl.graph(([0, 1, 2], [2, 2, 3]))
    >>> trail = follow(two_hops, g, torch.tensor([1.0, 2.0, 4.0, 8.0]), node=3)
    >>> [layer.shares.tolist() for layer in trail.layers]
    [[1.0, 2.0, 0.0, 0.0], [0.0, 0.0, 3.0, 0.0], [0.0, 0.0, 0.0, 3.0]]
    """
    if not callable(model):
        raise DGLError(f"follow cannot run a {type(model).__name__}: use follow(model, g, x).")
    check_count("limit", limit, 1)
    nodes = Nodes([*args, *kwargs.values()], names).at(node)
    cuts, v = _Cuts(model, nodes.sizes), nodes.chosen[1]
    with torch.inference_mode(False), torch.enable_grad(), sandbox(model):
        ntype, result = _output_for(nodes, cuts.run(args, kwargs))
        row = result.detach()[v].flatten()
        column = int(row.argmax()) if column is None else column
        if not isinstance(column, int) or not 0 <= column < len(row):
            raise DGLError(f"column is {column!r}; give an integer from 0 to {len(row) - 1}.")
        return Trail(cuts.trace(result, ntype, v, column, limit), v, column, nodes)


def _output_for(nodes: Nodes, output: Any) -> tuple[str, Tensor]:
    """The type of the chosen node, and the output that has a row for it."""
    ntype, node = nodes.chosen
    if isinstance(output, Mapping):
        ntype = next(iter(output)) if len(output) == 1 and ntype is None else ntype
        if ntype not in output:
            raise DGLError(f"The model returns {list(output)}: give node=(one of these, an id).")
        output = output[ntype]
    output = output[0] if isinstance(output, tuple) and output else output
    if not isinstance(output, Tensor) or not output.is_floating_point() or output.dim() == 0:
        raise DGLError("follow needs a model that returns floats, with a row for each node.")
    if node >= len(output):
        raise DGLError(f"node={node} has no output; give an integer from 0 to {len(output) - 1}.")
    if not output.requires_grad:
        raise DGLError("The model's output has no gradient to follow. Look for no_grad or detach.")
    return ntype or next(iter(nodes.sizes), "_N"), output


class _Cut(NamedTuple):
    layer: Layer
    made: Tensor  # by the model, from the leaves of earlier cuts
    leaf: Tensor
    handed: Tensor  # a copy of the leaf, which the model goes on with and may change in place


class _Cuts:
    """Runs a model with its autograd graph cut after each layer, so that each can be gone
    through alone. A layer is a module that passes messages, or else one round of them."""

    def __init__(self, model: Callable[..., Any], sizes: Mapping[str, int]) -> None:
        self.model, self.sizes, self.cuts, self.rounds = model, sizes, list[_Cut](), 0
        self.running: list[nn.Module] = []
        self.passed: dict[nn.Module, str | None] = {}  # the type into which each sent messages

    def cut(self, title: str, x: Any, ntype: str | None = None) -> Any:
        """Note a layer, and return what the model goes on with. A dict has one for each type."""
        if isinstance(x, Mapping):
            return {key: self.cut(title, y, key) for key, y in x.items()}
        if not isinstance(x, Tensor) or not x.is_floating_point() or x.dim() == 0:
            return x
        value, ntype = x.detach().to_dense().clone(), ntype or next(iter(self.sizes), "_N")
        leaf = value.detach().requires_grad_()
        layer = Layer(title, value, ntype, value.new_zeros(value.shape))
        self.cuts.append(_Cut(layer, x, leaf, leaf.clone()))
        return self.cuts[-1].handed

    def run(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        graphs = {key: x.local_var() for key, x in given.items() if isinstance(x, Graph)}
        # The inputs are the first features among the arguments, or else the graph's fields.
        for key, x in given.items():
            given[key] = x if self.cuts else self.cut("input", x)
        for g in [] if self.cuts else [*graphs.values()][:1]:
            for ntype in g.srctypes:
                data = g.srcnodes[ntype].data
                data.update({f: self.cut(f"input {f!r}", x, ntype) for f, x in dict(data).items()})
        given |= graphs
        with hooked(self.watch, self.entered, self.returned):
            return self.model(*[given.pop(i) for i in range(len(args))], **given)

    def entered(self, module: nn.Module, _: object) -> None:
        self.running.append(module.eval())  # the sandbox restores its mode

    def watch(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if function.__name__ in ("multi_update_all", "_update_all"):
            with record.watching(self.watch):  # its relations come by one at a time
                return function(*args, **kwargs)
        result, on = function(*args, **kwargs), args[0] if args else kwargs["graph"]
        if function.__name__ not in ("update_all", "gspmm", "attention", "typed_spmm"):
            return result
        g = getattr(on, "graph", on)
        ntype = getattr(g, "dsttypes", [None])[0]
        if self.running and self.running[-1] is not self.model:
            self.passed[self.running[-1]] = ntype
            return result
        if getattr(on, "dst_ids", None) is not None:  # a `pull` has rows for some nodes only
            return result
        self.rounds += 1
        title = f"round {self.rounds} of messages"
        if len(self.sizes) > 1 and isinstance(g, Graph):
            title = f"messages along {g.etypes[0]!r}"
        if isinstance(result, Tensor):
            return self.cut(title, result, ntype)
        return {name: self.cut(f"{title}, {name!r}", x, ntype) for name, x in result.items()}

    def returned(self, module: nn.Module, _: object, output: Any) -> Any:
        title = name_of_module(self.running.pop(), self.model)
        if isinstance(module, nn.Embedding):  # a layer, if it has a row for each node of one type
            ntypes = [t for t, size in self.sizes.items() if output.shape[:-1] == (size,)]
            return self.cut(title, output, ntypes[0]) if len(ntypes) == 1 else None
        if module not in self.passed and not isinstance(module, HeteroGraphConv):
            return None
        ntype = self.passed.pop(module, None)
        if type(output) is tuple and output:
            return self.cut(title, output[0], ntype), *output[1:]
        return self.cut(title, output, ntype)

    def trace(self, result: Tensor, ntype: str, node: int, column: int, limit: int) -> list[Layer]:
        """The layers on which `result[node, column]` depends, with gradients and senders."""
        # If the output is a layer's own, as it was handed on, that layer is the last.
        same = [cut for cut in self.cuts if cut.handed is result or cut is self.cuts[-1]]
        if not (same := [cut for cut in same if cut.leaf.equal(result)]):
            self.cut("output", result, ntype)
        (same or self.cuts[-1:])[0].layer.gradient[node : node + 1].view(-1)[column] = 1
        for i in reversed(range(len(self.cuts))):
            for k, gradient in self._back(i, self.cuts[i].layer.gradient).items():
                self.cuts[k].layer.gradient += gradient
        self.cuts = [cut for cut in self.cuts if cut.layer.gradient.any()]
        for i, (layer, *_) in enumerate(self.cuts):
            reached = _rows(layer.gradient.abs()).nonzero()[:, 0]
            order = layer.shares[reached].abs().argsort(descending=True, stable=True)
            found = {v: self._senders(i, v) for v in reached[order[:limit]].tolist()}
            layer.senders = found if any(found.values()) else {}
        return [cut.layer for cut in self.cuts]

    def _back(self, i: int, gradient: Tensor) -> dict[int, Tensor]:
        """What `gradient`, at layer `i`, gives each earlier layer that it reads directly."""
        made, leaves = self.cuts[i].made, [cut.leaf for cut in self.cuts[:i]]
        if not leaves or not made.requires_grad or not gradient.any():
            return {}
        found = torch.autograd.grad(made, leaves, gradient, retain_graph=True, allow_unused=True)
        return {k: x.to_dense() for k, x in enumerate(found) if x is not None}

    def _senders(self, i: int, node: int) -> list[Share]:
        only, found = torch.zeros_like(self.cuts[i].layer.gradient), []
        only[node] = self.cuts[i].layer.gradient[node]
        for k, gradient in self._back(i, only).items():
            nodes = _rows(gradient.abs()).nonzero()[:, 0]
            shares = _rows(gradient[nodes] * self.cuts[k].layer.value[nodes])
            found += [Share(k, u, share) for u, share in zip(nodes.tolist(), shares.tolist())]
        return sorted(found, key=lambda sender: -abs(sender.share))


@dataclass(repr=False, eq=False)
class Trail(View):
    """What `follow` found. Print it, leave it as a notebook cell's value, or `save` it."""

    _title, _script = "A result, layer by layer", "follow.js"

    layers: list[Layer]
    """The inputs first and the output last, each with `title`, `value`, `shares` and `senders`."""
    node: int
    column: int
    """Which number of the node's output was followed."""
    _nodes: Nodes

    def _name(self, layer: int, node: int) -> str:
        return self._nodes.name(node, self.layers[layer].ntype, "src", bool(self._nodes.sizes))

    def _headline(self) -> str:
        value = self.layers[-1].value[self.node].flatten()[self.column]
        who = self._name(-1, self.node)
        return f"Node {who} gets {numbers(value)} in column {self.column}. Where does it come from?"

    def _panel(self, index: int, node: int, limit: int) -> tuple[Panel, list[Share]]:
        """The parts of a node's share: its senders, or for an input, its features."""
        layer, who = self.layers[index], self._name(index, node)
        x, gradient = layer.value[node], layer.gradient[node]
        whole, senders = float((x * gradient).sum()), layer.senders.get(node, [])
        caption = f"It holds {numbers(x)}. Its share, by all routes, is {numbers(whole)}."
        panel = Panel(f"{layer.title} at node {who}", caption)
        if not layer.senders:
            x, gradient = x.flatten(), gradient.flatten()
            order = (x * gradient).abs().argsort(descending=True, stable=True)
            order = order[x[order] != 0] if x.any() else order[:1]
            shares = (x * gradient)[order].tolist()
            panel.head = ["feature", "value", "gradient", "share"]
            rows = [[str(i), numbers(x[i]), numbers(gradient[i])] for i in order[:limit].tolist()]
        elif node not in layer.senders:
            panel.caption += " It is not among the nodes that were followed: give a larger limit."
            return panel, []
        else:
            shares = [sender.share for sender in senders]
            panel.caption += f" It reads {plural(len(senders), 'row')} of earlier layers."
            panel.head = ["from node", "in layer", "share"]
            rows = [[short(self._name(k, u)), self.layers[k].title] for k, u, _ in senders[:limit]]
        panel.rows = [[*row, numbers(share)] for row, share in zip(rows, shares)]

        def line(label: str, share: float) -> list[str]:
            return [label, *[""] * (len(panel.head) - 2), numbers(share)]

        def rest(start: int) -> list[str]:
            more = shares[start:]
            return line(f"and {len(more):,} more, summed", sum(more)) if more else []

        panel.more, panel.beyond = rest(MAX_ROWS), rest(limit)
        unexplained = whole - sum(shares)
        if abs(unexplained) > 1e-4 * max(abs(whole), sum(map(abs, shares))):
            panel.total.append(line("biases and curvature", unexplained))
        panel.total.append(line("in all", whole))
        return panel, senders[:limit]

    def __repr__(self) -> str:
        parts, senders = [plain(self._headline())], [Share(len(self.layers) - 1, self.node, 0)]
        while senders:  # down the strongest ones
            panel, senders = self._panel(senders[0].layer, senders[0].node, MAX_ROWS)
            title, caption = plain(panel.title), hanging("", panel.caption)
            parts.append("\n".join([title, "=" * len(title), caption, *panel.lines()]))
        return "\n\n".join(parts)

    def _stop(self, layer: int, node: int) -> dict[str, Any]:
        panel, senders = self._panel(layer, node, MAX_LISTED if self.layers[layer].senders else 50)
        links = [[f"{k}-{u}", numbers(share)] for k, u, share in senders]
        name, title = self._name(layer, node), self.layers[layer].title
        return vars(panel) | {"name": name, "layer": title, "senders": links}

    def _data(self) -> dict[str, Any]:
        top = len(self.layers) - 1, self.node
        listed = [found[:MAX_LISTED] for layer in self.layers for found in layer.senders.values()]
        places = sorted({top, *(sender[:2] for found in listed for sender in found)})
        stops = {f"{layer}-{node}": self._stop(layer, node) for layer, node in places}
        return {"headline": self._headline(), "top": "{}-{}".format(*top), "stops": stops}
