"""Pictures of small graphs. They need matplotlib, which loads on first use."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.base import DGLError, check_count
from minidgl.core.frame import Frame
from minidgl.graph import Graph, checked_graph, ordinary, typed_state
from minidgl.structure.typed_state import DST
from minidgl.teaching.naming import Names, Nodes
from minidgl.teaching.placement import TINTS, Looks, positions
from minidgl.teaching.text import plural, short
from minidgl.transforms.distances import shortest_dist

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_NODES, MAX_LABELLED, MAX_CELLS = 3000, 60, 24
GREY, LINE, OUTLINE = "#e3e6ed", "#9aa2b3", "#5b6478"
WIDTH = 4.4  # inches: at this width, a figure's type is still legible on a phone


def _pyplot_for(g: Graph, limit: int = MAX_NODES) -> Any:
    """matplotlib's pyplot, if it is installed and `g` has at most `limit` nodes."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise DGLError("Pictures need matplotlib: pip install matplotlib") from error
    if g.num_nodes() > limit:
        raise DGLError(
            f"g has {g.num_nodes():,} nodes, but this picture is legible up to {limit:,}. "
            "Draw a part of it, such as g.subgraph(nodes)."
        )
    return pyplot


def draw(
    g: Graph,
    color: str | Tensor | Mapping[str, Tensor] | None = None,
    *,
    names: Names | None = None,
    title: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw `g`. Each type of node and each relation has the look that `explain` gives it.

    Args:
        g: A graph of up to 3,000 nodes. If every edge has its opposite, none has an arrow.
        color: A node field's name, or a tensor with one number per node; with several types, a
            dict of such tensors. Integers and bools are classes, with a colour each. Floats get
            a scale, which is centred on 0 if they have both signs; what is not finite is grey.
        names: A label for each node, in place of its id; with several types, a dict of lists.
        title: By default, the name of the field.
        ax: The matplotlib axes to draw on; by default, those of a new figure.

    >>> import minidgl
    >>> ax = draw(minidgl.data.KarateClubDataset()[0], "label")  # then plt.show()
    """
    plt = _pyplot_for(checked_graph(g))
    whole, looks, called = typed_state(g), Looks(g), Nodes([g], names).name
    nodes = [(key, v) for key, frame in whole.nodes.items() for v in range(frame.rows)]
    ntypes = {key: key.removeprefix(DST) for key in whole.nodes}
    values = None if color is None else _values(color, whole.nodes)
    ax, legend = ax or _axes(g), []
    fills = {ntype: looks.fill(ntype) or GREY for ntype in ntypes.values()}
    colors: Any = [fills[ntypes[key]] for key, _ in nodes]
    if len(fills) > 1:
        shown = fills if values is None else dict.fromkeys(fills, GREY)
        legend += [(ntype, fill, looks.marker(ntype)) for ntype, fill in shown.items()]
    if values is not None and values.is_floating_point():
        finite = values[values.isfinite()]
        signed = bool((finite < 0).any() and (finite > 0).any())
        scale = plt.cm.ScalarMappable(
            plt.matplotlib.colors.CenteredNorm() if signed else None,
            plt.get_cmap("RdBu" if signed else "viridis").with_extremes(bad=GREY),
        )
        scale.set_array(values.double().numpy())
        colors = scale.to_rgba(scale.get_array())
        side = "right" if looks.typed else "bottom"  # the legend is at the bottom
        ax.figure.colorbar(scale, ax=ax, location=side, shrink=0.7, aspect=30, pad=0.02)
    elif values is not None:
        classes, index = values.unique(return_inverse=True)
        palette = plt.get_cmap("tab10" if len(classes) <= 10 else "turbo", max(len(classes), 10))
        colors = palette(index.numpy())
        if len(classes) <= 10:
            legend += [(str(c), palette(i), "o") for i, c in enumerate(classes.tolist())]

    edges, row = [], {node: i for i, node in enumerate(nodes)}
    for etype, state in whole.relations.items():
        (src, dst), tint = whole.ends(etype), TINTS[looks.tint(etype)] if looks.typed else LINE
        pairs = zip(state.topology.src.tolist(), state.topology.dst.tolist())
        edges += [(row[src, u], row[dst, v], tint) for u, v in pairs]
        legend += [(etype[1], tint, "-")] * bool(looks.typed and state.edges.rows)
    sides = {key: "src" if i == 0 else "dst" for i, key in enumerate(ntypes)}
    labels = [called(v, ntypes[key], sides[key], False) for key, v in nodes]
    _graph(ax, edges, colors, labels, [looks.marker(ntypes[key]) for key, _ in nodes])
    if legend:
        _legend(ax, legend[:MAX_CELLS])
    ax.set_title(title or (color if isinstance(color, str) else ""), parse_math=False)
    return ax


def _values(color: Any, frames: Mapping[str, Frame]) -> Tensor:
    """One number for each node, with the types end to end."""
    parts = []
    for key, frame in frames.items():
        x = color.get(key.removeprefix(DST), ()) if isinstance(color, Mapping) else color
        x = torch.as_tensor(frame[x] if isinstance(x, str) else x)
        if x.shape not in ((frame.rows,), (frame.rows, 1)):
            raise DGLError(
                f"color has shape {tuple(x.shape)}, but needs one value for each of the "
                f"{frame.rows} nodes: choose a column, x[:, 0]. For several types, give a dict."
            )
        parts.append(x.detach().cpu().flatten())
    return torch.cat(parts)


def _axes(g: Graph) -> Any:
    return _pyplot_for(g).subplots(figsize=figure_size(g), layout="constrained")[1]


def figure_size(g: Graph) -> tuple[float, float]:
    return WIDTH, 3.2 if g.num_nodes() <= 12 else 4.6


def _legend(ax: Any, entries: Sequence[tuple[str, Any, str]]) -> None:
    """Each entry is a label, a colour and a matplotlib marker or line style."""
    handles = [ax.plot([], [], style, c=c, mec=OUTLINE, mew=0.6)[0] for _, c, style in entries]
    labels = [short(label, 20) for label, _, _ in entries]
    columns = 5 if max(map(len, labels)) <= 3 else 3 if max(map(len, labels)) <= 12 else 2
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "columnspacing": 0.8}
    legend = ax.legend(handles, labels, frameon=False, ncols=columns, handletextpad=0.3, **below)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _graph(
    ax: Any,
    edges: Iterable[tuple[int, int, Any]],
    colors: Any,
    names: Sequence[str] = (),
    markers: Sequence[str] = (),
) -> None:
    """Draw a node for each of `colors`. An edge is its source, its destination and its colour."""
    import networkx as nx
    from matplotlib.colors import to_rgb

    n, edges = len(colors), dict.fromkeys(edges)
    ax.set_axis_off()
    if n == 0:
        return
    pairs = [(u, v) for u, v, _ in edges]
    at, size = positions(range(n), pairs), 520 if n <= 12 else 230 if n <= MAX_LABELLED else 14
    arrows = n <= MAX_LABELLED and any((v, u, color) not in edges for u, v, color in edges)
    between, lines = defaultdict[Any, list](list), defaultdict[Any, list](list)
    for u, v, color in edges:
        between[u, v].append(color)
    for (u, v), found in between.items():
        for i, color in enumerate(found if u != v else ()):
            # Edges of different colours between two nodes bend apart, so that none hides another.
            lines[color, 0.3 * i + 0.15 * (between.get((v, u), found[:1]) != [color])] += [(u, v)]
    for (color, bend), ends in lines.items():
        width = 0.3 if n > 200 else 1 if color == LINE else 1.6
        style = {"connectionstyle": f"arc3,rad={bend}", "node_size": 1.2 * size} if arrows else {}
        part = nx.DiGraph(ends)
        nx.draw_networkx_edges(part, at, ends, width, [color], arrows=arrows, ax=ax, **style)
    markers = markers or ["o"] * n
    for marker in dict.fromkeys(markers):
        x, y, c = zip(*((*at[v], colors[v]) for v in range(n) if markers[v] == marker))
        ax.scatter(x, y, size, c=c, marker=marker, edgecolors=OUTLINE, linewidths=0.6, zorder=3)
    for v in range(n if n <= MAX_LABELLED else 0):
        for i, color in enumerate(between.get((v, v), ())):  # a ring that peeps out from behind
            ring = {"boxstyle": f"circle,pad={size**0.5 / 3 + 3 * i}", "fc": "none", "ec": color}
            offset = {"xytext": (0, size**0.5 * 0.6), "textcoords": "offset points"}
            ax.annotate(" ", at[v], size=1, bbox=ring, zorder=2, **offset)
        red, green, blue = to_rgb(colors[v])
        ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
        text = {"ha": "center", "va": "center_baseline", "size": 10 if n <= 12 else 9}
        ax.text(*at[v], names[v] if names else str(v), c=ink, parse_math=False, **text)
    ax.margins(0.12 if n <= 12 else 0.04)


def draw_formats(g: Graph) -> "Figure":
    """Draw `g`, its adjacency matrix, and its COO, CSR and CSC arrays. An edge keeps its colour."""
    plt = _pyplot_for(ordinary(g, "draw_formats"), MAX_CELLS - 1)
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
    tints = [plt.get_cmap("tab10")(eid % 10) for eid in range(len(src))]
    _graph(axes["graph"], zip(src, dst, tints), [GREY] * n)

    def cell(ax: Any, x: float, y: float, text: Any, eid: int | None) -> None:
        color = "white" if eid is None else [0.45 + 0.55 * c for c in tints[eid][:3]]
        ax.add_patch(plt.Rectangle((x - 0.5, y - 0.5), 1, 1, fc=color, ec=LINE, lw=0.8))
        ax.text(x, y, str(text), ha="center", va="center", c="black" if text != "·" else "grey")

    ax = axes["matrix"]
    for v in range(n):
        for u in range(n):
            eids = [e for e, pair in enumerate(zip(src, dst)) if pair == (u, v)]
            cell(ax, v, u, len(eids) or "·", eids[0] if eids else None)
    ax.set(xticks=range(n), yticks=range(n), xlim=(-0.6, n - 0.4), ylim=(n - 0.4, -0.6))
    ax.set(xlabel="destination", ylabel="source", title="adjacency matrix")
    ax.set(aspect=1, frame_on=False)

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


def draw_influence(g: Graph, node: int, hops: int = 2, *, ax: "Axes | None" = None) -> "Axes":
    """Draw which nodes can influence `node` in `hops` rounds of messages, coloured by depth."""
    plt = _pyplot_for(ordinary(g, "draw_influence"))
    node, hops = Nodes([g], None).at(node).chosen[1], check_count("hops", hops, 0)
    ax = ax or _axes(g)
    depth = [d if d <= hops else -1 for d in shortest_dist(g.reverse(), node).tolist()]
    shades = {d: plt.get_cmap("plasma")(0.9 * d / max(max(depth), 1)) for d in sorted({*depth})}
    shades.pop(-1, None)
    edges = [(u, v, LINE) for u, v in zip(*(ids.tolist() for ids in g.edges()))]
    _graph(ax, edges, [shades.get(d, GREY) for d in depth])
    key = {f"{plural(d, 'hop')}: {depth.count(d)}": c for d, c in shades.items() if d}
    out_of_reach = {f"out of reach: {depth.count(-1)}": GREY} if -1 in depth else {}
    key = {f"node {node}": shades[0]} | key | out_of_reach
    _legend(ax, [(label, color, "o") for label, color in key.items()])
    ax.set_title(f"Who can influence node {node} in {plural(hops, 'round')}")
    return ax
