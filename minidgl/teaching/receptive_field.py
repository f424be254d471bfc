"""`follow`: from one node's result back through a model's layers, to the inputs that made it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from minidgl import record
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn import HeteroGraphConv
from minidgl.teaching import naming
from minidgl.teaching.naming import Names
from minidgl.teaching.operator_steps import Dice
from minidgl.teaching.panels import MAX_ROWS, Panel
from minidgl.teaching.replay import sandbox
from minidgl.teaching.text import hanging, numbers, plain, plural, short
from minidgl.teaching.view import View

MAX_LISTED = 500
REST = "biases and curvature"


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
    ntype: str = "_N"
    gradient: Tensor = field(init=False)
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
    node: int | tuple[str, int],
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
    if not isinstance(limit, int) or limit < 1:
        raise DGLError(f"limit is {limit!r}; give an integer of at least 1.")
    graphs = naming.graphs_among([*args, *kwargs.values()])
    sizes = naming.sizes_of(graphs)
    choice = naming.chosen(node, sizes)
    naming.check_names(names, graphs)
    modules = [*model.modules()] if isinstance(model, nn.Module) else []
    cuts = _Cuts(model, sizes)
    with cuts.modes, torch.inference_mode(False), torch.enable_grad(), sandbox(Dice(), modules):
        output = cuts.run(args, kwargs)
        ntype, result = _output_for(choice, output, sizes)
        row = result.detach()[choice.id].flatten()
        column = int(row.argmax()) if column is None else column
        if not isinstance(column, int) or not 0 <= column < len(row):
            raise DGLError(f"column is {column!r}; give an integer from 0 to {len(row) - 1}.")
        layers = cuts.trace(result, ntype, choice.id, column, limit)
    return Trail(layers, choice.id, column, names, len(sizes) > 1)


def _output_for(node: naming.Choice, output: Any, sizes: Mapping[str, int]) -> tuple[str, Tensor]:
    ntype = node.ntype or next(iter(sizes), "_N")
    if isinstance(output, Mapping):
        ntype = next(iter(output)) if len(output) == 1 and node.ntype is None else ntype
        if ntype not in output or (node.ntype is None and len(output) > 1):
            raise DGLError(f"The model returns {list(output)}: give node=(one of these, an id).")
        output = output[ntype]
    output = output[0] if isinstance(output, tuple) and output else output
    if not isinstance(output, Tensor) or not output.is_floating_point() or output.dim() == 0:
        raise DGLError("follow needs a model that returns floats, with a row for each node.")
    naming.chosen(node.id, {ntype: len(output)})
    if not output.requires_grad:
        raise DGLError(
            "The model's output has no gradient, so it cannot be followed. "
            "Does it run under torch.no_grad, or detach its result?"
        )
    return ntype, output


class _Cuts:
    """Runs a model with its autograd graph cut after each layer, so that each can be gone
    through alone. A layer is a module that passes messages, or else one round of them."""

    def __init__(self, model: Any, sizes: Mapping[str, int]) -> None:
        named = model.named_modules() if isinstance(model, nn.Module) else ()
        self.model, self.sizes, self.paths = model, sizes, {m: path for path, m in named}
        self.layers, self.made, self.leaves = list[Layer](), list[Tensor](), list[Tensor]()
        self.running: list[list[Any]] = []  # modules, each with the graph that it passed over
        self.modes = ExitStack()  # puts the modules back in training mode
        self.handed, self.rounds = list[Tensor](), 0

    def cut(self, title: str, x: Any, ntype: str | None = None) -> Any:
        if not isinstance(x, Tensor) or not x.is_floating_point() or x.dim() == 0:
            return x
        leaf = x.detach().to_dense().clone().requires_grad_()
        self.layers.append(Layer(title, leaf.detach(), ntype or next(iter(self.sizes), "_N")))
        self.made.append(x)
        self.leaves.append(leaf)
        self.handed.append(leaf.clone())  # which the model may change in place
        return self.handed[-1]

    def run(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        given: dict[Any, Any] = dict(enumerate(args))
        given |= kwargs
        given |= {key: x.local_var() for key, x in given.items() if isinstance(x, Graph)}
        # The inputs are the first features among the arguments, or else the graph's fields.
        for key, x in given.items():
            if isinstance(x, Mapping):
                given[key] = {t: self.cut("input", y, t) for t, y in x.items()}
            else:
                given[key] = self.cut("input", x)
            if self.layers:
                break
        for g in [] if self.layers else [x for x in given.values() if isinstance(x, Graph)][:1]:
            for ntype in g.srctypes:
                data = g.srcnodes[ntype].data
                data.update({f: self.cut(f"input {f!r}", x, ntype) for f, x in dict(data).items()})
        self.made = [x.detach() for x in self.made]
        with (
            record.watching(self.watch),
            register_module_forward_pre_hook(self.entered),
            register_module_forward_hook(self.returned),
        ):
            args = tuple(given.pop(i) for i in range(len(args)))
            return self.model(*args, **given)

    def entered(self, module: nn.Module, _: Any) -> None:
        for part in module.modules():  # a layer may read the mode of a part that it never calls
            if part.training:
                self.modes.callback(setattr, part, "training", True)
                part.training = False
        self.running.append([module, None])

    def watch(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if function.__name__ in ("multi_update_all", "_update_all"):
            with record.watching(self.watch):  # its relations come by one at a time
                return function(*args, **kwargs)
        result, on = function(*args, **kwargs), args[0] if args else kwargs["graph"]
        if function.__name__ not in ("update_all", "gspmm", "attention", "typed_spmm"):
            return result
        g = getattr(on, "graph", on)
        ntype = getattr(g, "dsttypes", [None])[0]
        if self.running and self.running[-1][0] is not self.model:
            self.running[-1][1] = (ntype,)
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

    def returned(self, module: nn.Module, _: Any, output: Any) -> Any:
        _, passed = self.running.pop()
        if isinstance(module, HeteroGraphConv):  # each relation's layer is one of its own too
            passed = (None,)
        if not passed and not isinstance(module, nn.Embedding):
            return None
        kind, path = type(module).__name__, self.paths.get(module)
        title = f"{path} ({kind})" if path else kind
        if not passed:  # a table of features, if it has a row for each node of one type
            ntypes = [t for t, size in self.sizes.items() if output.shape[:-1] == (size,)]
            return self.cut(title, output, ntypes[0]) if len(ntypes) == 1 else None
        if isinstance(output, Mapping):
            return {t: self.cut(title, x, t) for t, x in output.items()}
        if type(output) is tuple and output:
            return self.cut(title, output[0], *passed), *output[1:]
        return self.cut(title, output, *passed)

    def trace(self, result: Tensor, ntype: str, node: int, column: int, limit: int) -> list[Layer]:
        """The layers on which `result[node, column]` depends, with gradients and senders."""
        # If the output is a layer's own, as it was handed on, that layer is the last.
        last = [i for i, x in enumerate(self.handed) if x is result or x is self.handed[-1]]
        last = [i for i in last if self.leaves[i].equal(result)]
        if last:
            del self.layers[last[0] + 1 :]
        else:
            self.cut("output", result, ntype)
        layers = self.layers
        for layer in layers:
            layer.gradient = torch.zeros_like(layer.value, memory_format=torch.contiguous_format)
        layers[-1].gradient[node : node + 1].view(-1)[column] = 1
        for i in reversed(range(len(layers))):
            layer = layers[i]
            for k, gradient in self._back(i, layer.gradient).items():
                layers[k].gradient += gradient
            if not self.made[i].requires_grad:
                continue
            reached = _rows(layer.gradient.abs()).nonzero()[:, 0]
            order = layer.shares[reached].abs().argsort(descending=True, stable=True)
            for v in reached[order[:limit]].tolist():
                only = torch.zeros_like(layer.gradient)
                only[v] = layer.gradient[v]
                layer.senders[v] = self._senders(self._back(i, only))
        used = [i for i, layer in enumerate(layers) if layer.gradient.any()]
        for layer in layers:
            found = {v: [s for s in x if s.layer in used] for v, x in layer.senders.items()}
            found = {
                v: [s._replace(layer=used.index(s.layer)) for s in x] for v, x in found.items()
            }
            layer.senders = found if any(found.values()) else {}
        return [layers[i] for i in used]

    def _back(self, i: int, gradient: Tensor) -> dict[int, Tensor]:
        """What `gradient`, at layer `i`, gives each earlier layer that it reads directly."""
        if i == 0 or not self.made[i].requires_grad:
            return {}
        found = torch.autograd.grad(
            self.made[i], self.leaves[:i], gradient, retain_graph=True, allow_unused=True
        )
        return {k: x.to_dense() for k, x in enumerate(found) if x is not None}

    def _senders(self, gradients: dict[int, Tensor]) -> list[Share]:
        found = []
        for k, gradient in gradients.items():
            nodes = _rows(gradient.abs()).nonzero()[:, 0]
            shares = _rows(gradient[nodes] * self.layers[k].value[nodes])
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
    names: Names | None = None
    _typed: bool = False

    def _name(self, layer: int, node: int) -> str:
        return naming.name_of_node(self.names, node, self.layers[layer].ntype, "src", self._typed)

    def _headline(self) -> str:
        value = self.layers[-1].value[self.node].flatten()[self.column]
        who = self._name(-1, self.node)
        return f"Node {who} gets {numbers(value)} in column {self.column}. Where does it come from?"

    def _panel(self, index: int, node: int, limit: int) -> tuple[Panel, list[Share]]:
        """The parts of a node's share: its senders, or for an input, its features."""
        layer, who = self.layers[index], self._name(index, node)
        x, gradient = layer.value[node], layer.gradient[node]
        whole, senders = float((x * gradient).sum()), layer.senders.get(node, [])
        caption = f"It holds {numbers(x)}. Its share, by all routes, is "
        caption += f"{_number(whole)}."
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
        panel.rows = [[*row, _number(share)] for row, share in zip(rows, shares)]

        def line(label: str, share: float) -> list[str]:
            return [label, *[""] * (len(panel.head) - 2), _number(share)]

        def rest(start: int) -> list[str]:
            more = shares[start:]
            return line(f"and {len(more):,} more, summed", sum(more)) if more else []

        panel.more, panel.beyond = rest(MAX_ROWS), rest(limit)
        unexplained = whole - sum(shares)
        if abs(unexplained) > 1e-4 * max(abs(whole), sum(map(abs, shares))):
            panel.total.append(line(REST, unexplained))
        panel.total.append(line("in all", whole))
        return panel, senders[:limit]

    def __repr__(self) -> str:
        parts, at = [plain(self._headline())], [(len(self.layers) - 1, self.node)]
        while at:  # down the strongest senders
            panel, senders = self._panel(*at[0], MAX_ROWS)
            title, caption = plain(panel.title), hanging("", panel.caption)
            parts.append("\n".join([title, "=" * len(title), caption, *panel.lines()]))
            at = [sender[:2] for sender in senders[:1]]
        return "\n\n".join(parts)

    def _data(self) -> dict[str, Any]:
        top = len(self.layers) - 1, self.node
        stops, waiting = {}, [top]
        while waiting:
            layer, node = waiting.pop()
            if (key := f"{layer}-{node}") not in stops:
                panel, senders = self._panel(
                    layer, node, MAX_LISTED if self.layers[layer].senders else 50
                )
                links = [[f"{k}-{u}", _number(share)] for k, u, share in senders]
                name, title = self._name(layer, node), self.layers[layer].title
                stops[key] = vars(panel) | {"name": name, "layer": title, "senders": links}
                waiting += [sender[:2] for sender in senders]
        return {
            "headline": self._headline(),
            "top": "{}-{}".format(*top),
            "stops": stops,
            "rows": MAX_ROWS,
        }


def _number(x: float) -> str:
    return numbers(torch.tensor(x))
