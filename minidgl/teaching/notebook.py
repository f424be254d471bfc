"""How a graph shows itself in a notebook."""

import base64
import io
import warnings
from html import escape
from importlib.util import find_spec

from minidgl.core.udf import Fields
from minidgl.graph import Graph, typed_state
from minidgl.structure.typed_state import DST
from minidgl.teaching import pictures
from minidgl.teaching.placement import RELATION
from minidgl.teaching.text import plural

MAX_ROWS, MAX_NODES, MAX_EDGES = 60, 40, 200


def graph_html(g: Graph) -> str:
    """A table of the fields of `g`; and a picture, if it is small and matplotlib is installed."""
    whole, rows = typed_state(g), list[tuple]()
    frames = [(key.replace(DST, "destination "), "node", x) for key, x in whole.nodes.items()]
    frames += [(RELATION.format(*e), "edge", x.edges) for e, x in whole.relations.items()]
    places = {plural(x.rows, noun) + f" ({k})" * (not g.is_homogeneous): x for k, noun, x in frames}
    everywhere: dict[str, Fields] = {**places, "each graph": g.state.gdata or {}}
    for place, fields in everywhere.items():
        found: list[tuple] = [(place, f, tuple(x.shape), x.dtype) for f, x in fields.items()]
        rows += found or [(place, "no fields", "", "")] * (place in places)
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS:] = [(f"and {len(rows) - MAX_ROWS:,} more", "", "", "")]
    body = "</tr><tr>".join("".join(f"<td>{escape(str(x))}</td>" for x in row) for row in rows)
    title = "Block" if g.is_block else "Graph"
    title += f", a batch of {g.batch_size:,}" * (g.batch_size != 1)
    head = "<tr><th>on</th><th>field</th><th>shape</th><th>dtype</th></tr>"
    table = f"<table><caption>{title}, on {g.device}</caption>{head}<tr>{body}</tr></table>"
    small = 0 < g.num_nodes() <= MAX_NODES and g.num_edges() <= MAX_EDGES and len(frames) <= 12
    return table + (_picture(g) if small and find_spec("matplotlib") else "")


def _picture(g: Graph) -> str:
    from matplotlib.figure import Figure

    # Not pyplot's figure, which the notebook would show a second time.
    figure, png = Figure(pictures.figure_size(g), layout="constrained"), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        pictures.draw(g, ax=figure.subplots())
        figure.savefig(png, format="png", dpi=150)
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="The graph" width="440" src="data:image/png;base64,{data}">'
