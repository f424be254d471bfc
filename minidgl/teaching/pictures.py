"""Pictures of small graphs. They need matplotlib, which loads on first use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.teaching.layout import positions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_NODES, MAX_LABELLED, MAX_CELLS = 3000, 60, 24
GREY = "#e3e6ed"
WIDTH = 4.4  # inches: at this width, a figure's type is still legible on a phone


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise DGLError("Pictures need matplotlib: pip install matplotlib") from error
    return pyplot


def _check(g: Any, limit: int) -> None:
    if not isinstance(g, Graph) or g.state.src is not g.state.dst:
        raise DGLError(f"g must be a graph with one set of nodes, but is {g!r}.")
    if g.num_nodes() > limit:
        raise DGLError(
            f"g has {g.num_nodes():,} nodes, but this picture is legible up to {limit:,}. "
            "Draw a part of it, such as g.subgraph(nodes)."
        )


def draw(
    g: Graph,
    color: str | Tensor | None = None,
    *,
    names: Sequence[Any] | None = None,
    title: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw `g`, coloured by a node field's name or a tensor with one number per node.

    Integers and bools are classes, with a colour each; floats get a scale, on which what is
    not finite is grey. `names` replace the ids.
    If every edge has its opposite, none has an arrow.
    """
    plt = _pyplot()
    _check(g, MAX_NODES)
    values = g.ndata[color] if isinstance(color, str) else color
    for what, x in ("color", values), ("names", names):
        shape = None if x is None else tuple(getattr(x, "shape", [len(x)]))
        if shape not in (None, (g.num_nodes(),), (g.num_nodes(), 1)):
            raise DGLError(
                f"{what} has shape {shape}, but needs one value for each of the "
                f"{g.num_nodes()} nodes. Of a wider field, choose a column: x[:, 0]."
            )
    ax = ax or _axes(g)
    colors: Any = [GREY] * g.num_nodes()
    if values is not None:
        values = torch.as_tensor(values).detach().cpu().flatten()
        if values.is_floating_point():
            scale = plt.cm.ScalarMappable(cmap=plt.get_cmap("viridis").with_extremes(bad=GREY))
            scale.set_array(values.double().numpy())
            colors = scale.to_rgba(scale.get_array())
            ax.figure.colorbar(scale, ax=ax, location="bottom", shrink=0.7, aspect=30, pad=0.02)
        else:
            classes, index = values.unique(return_inverse=True)
            palette = plt.get_cmap(
                "tab10" if len(classes) <= 10 else "turbo", max(len(classes), 10)
            )
            colors = palette(index.numpy())
            if len(classes) <= 10:
                _legend(ax, {str(c): palette(i) for i, c in enumerate(classes.tolist())})
    _graph(ax, g, colors, names)
    ax.set_title(title or (color if isinstance(color, str) else ""), parse_math=False)
    return ax


def _axes(g: Graph) -> Any:
    size = WIDTH, 3.2 if g.num_nodes() <= 12 else 4.6
    return _pyplot().subplots(figsize=size, layout="constrained")[1]


def _legend(ax: Any, colors: dict[str, Any]) -> None:
    dots = [ax.plot([], [], "o", color=color, label=label)[0] for label, color in colors.items()]
    columns = 5 if max(map(len, colors)) <= 3 else 3
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "columnspacing": 0.8}
    ax.legend(handles=dots, frameon=False, ncols=columns, handletextpad=0.1, **below)


def _graph(ax: Any, g: Graph, colors: Any, names: Sequence[Any] | None = None) -> None:
    import networkx as nx
    from matplotlib.colors import to_rgb

    n, pairs = g.num_nodes(), dict.fromkeys(zip(*(ids.tolist() for ids in g.edges())))
    ax.set_axis_off()
    if n == 0:
        return
    at, size = positions(range(n), pairs), 520 if n <= 12 else 230 if n <= MAX_LABELLED else 14
    shape = nx.DiGraph(list(pairs))
    style = {"ax": ax, "edge_color": "#9aa2b3", "node_size": size, "width": 1 if n <= 200 else 0.3}
    arrows = n <= MAX_LABELLED and any((v, u) not in pairs for u, v in pairs)
    nx.draw_networkx_edges(shape, at, [(u, v) for u, v in pairs if u != v], arrows=arrows, **style)
    x, y = zip(*(at[v] for v in range(n)))
    ax.scatter(x, y, size, c=colors, edgecolors="#5b6478", linewidths=0.6, zorder=3)
    for v in range(n if n <= MAX_LABELLED else 0):
        if (v, v) in pairs:  # a loop is a ring that peeps out from behind its node
            ring = {"boxstyle": f"circle,pad={size**0.5 / 3}", "fc": "none", "ec": "#9aa2b3"}
            offset = {"xytext": (0, size**0.5 * 0.6), "textcoords": "offset points"}
            ax.annotate(" ", at[v], size=1, bbox=ring, zorder=2, **offset)
        red, green, blue = to_rgb(colors[v])
        ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
        text = {"ha": "center", "va": "center_baseline", "size": 10 if n <= 12 else 9}
        ax.text(*at[v], str(v if names is None else names[v]), c=ink, parse_math=False, **text)
    ax.margins(0.12 if n <= 12 else 0.04)


def draw_formats(g: Graph) -> "Figure":
    """Draw `g`, its adjacency matrix, and its COO, CSR and CSC arrays. An edge keeps its colour."""
    plt = _pyplot()
    _check(g, MAX_CELLS - 1)
    if g.num_edges() > MAX_CELLS:
        raise DGLError(f"g has {g.num_edges():,} edges; the arrays fit up to {MAX_CELLS}.")
    n, (src, dst) = g.num_nodes(), (ids.tolist() for ids in g.edges())
    cells = max(n + 1, len(src))
    figure, axes = plt.subplot_mosaic(
        [["graph", "matrix"], ["arrays", "arrays"]],
        figsize=(max(WIDTH, 0.33 * (cells + 3), 0.4 * n), max(2.3, 0.22 * n) + 3.7),
        height_ratios=[max(2.3, 0.22 * n) - 0.5, 3.7],
        layout="constrained",
    )
    _graph(axes["graph"], g, [GREY] * n)

    def cell(ax: Any, x: float, y: float, text: Any, eid: int | None) -> None:
        color = "white" if eid is None else plt.get_cmap("tab10")(eid % 10, 0.5)
        ax.add_patch(plt.Rectangle((x - 0.5, y - 0.5), 1, 1, fc=color, ec="#9aa2b3", lw=0.8))
        ax.text(x, y, str(text), ha="center", va="center", c="black" if text != "·" else "grey")

    ax = axes["matrix"]
    for v in range(n):
        for u in range(n):
            eids = [e for e, pair in enumerate(zip(src, dst)) if pair == (u, v)]
            cell(ax, v, u, len(eids) or "·", eids[0] if eids else None)
    ax.set(xticks=range(n), yticks=range(n), xlim=(-0.6, n - 0.4), ylim=(n - 0.4, -0.6))
    ax.set(
        xlabel="destination", ylabel="source", title="adjacency matrix", aspect=1, frame_on=False
    )

    ax, y = axes["arrays"], 0.0
    for fmt, title, labels in (
        ("coo", "COO: in order of edge id", ("src", "dst")),
        ("csr", "CSR: grouped by source", ("indptr", "dst", "edge id")),
        ("csc", "CSC: grouped by destination", ("indptr", "src", "edge id")),
    ):
        arrays = [x.tolist() for x in g.adj_tensors(fmt)]
        order = range(len(src)) if fmt == "coo" else arrays[2]
        ax.text(-0.5, y, title, weight="bold", va="center")
        for label, values in zip(labels, arrays):
            y += 1
            ax.text(-0.8, y, label, ha="right", va="center")
            for i, value in enumerate(values):
                cell(ax, i, y, value, None if label == "indptr" else order[i])
        for start in [] if fmt == "coo" else arrays[0]:  # where each node's group begins
            ax.plot([start - 0.5] * 2, [y - 1.5, y + 0.5], c=plt.rcParams["text.color"], lw=2)
        y += 1.6
    ax.set(xlim=(-2.4, cells - 0.3), ylim=(y - 0.8, -0.6))
    ax.set_axis_off()
    return figure


def depths(g: Graph, node: int, hops: int) -> Tensor:
    """For each node, the fewest edges on a path from it to `node`; -1 if more than `hops`."""
    src, dst = g.edges()
    depth = torch.full((g.num_nodes(),), -1, device=g.device)
    depth[node] = 0
    for hop in range(hops):
        senders = src[depth[dst] == hop]
        depth[senders[depth[senders] < 0]] = hop + 1
    return depth


def draw_influence(g: Graph, node: int, hops: int = 2, *, ax: "Axes | None" = None) -> "Axes":
    """Draw which nodes can influence `node` in `hops` rounds of messages, coloured by depth."""
    plt = _pyplot()
    _check(g, MAX_NODES)
    if not 0 <= node < g.num_nodes() or hops < 0:
        raise DGLError(
            f"node must be from 0 to {g.num_nodes() - 1} and hops at least 0, "
            f"but they are {node} and {hops}."
        )
    ax, depth = ax or _axes(g), depths(g, node, hops).tolist()
    shades = {d: plt.get_cmap("plasma")(0.9 * d / max(max(depth), 1)) for d in sorted({*depth})}
    shades.pop(-1, None)
    _graph(ax, g, [shades.get(d, GREY) for d in depth])
    key = {f"{d} hop{'s' * (d > 1)}: {depth.count(d)}": c for d, c in shades.items() if d}
    out_of_reach = {f"out of reach: {depth.count(-1)}": GREY} if -1 in depth else {}
    _legend(ax, {f"node {node}": shades[0]} | key | out_of_reach)
    ax.set_title(f"Who can influence node {node} in {hops} round{'s' * (hops != 1)}")
    return ax
