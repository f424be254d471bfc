"""The names that people use most explain every argument, and have an example."""

import inspect
import re
from operator import attrgetter

import pytest

import minidgl

MOST_USED = """
graph heterograph from_networkx from_scipy batch unbatch add_self_loop remove_self_loop
to_bidirected node_subgraph to_homogeneous sum_nodes mean_nodes save_graphs load_graphs
Graph.update_all Graph.apply_edges Graph.apply_nodes Graph.multi_update_all Graph.local_scope
Graph.num_nodes Graph.num_edges Graph.edges Graph.in_degrees Graph.out_degrees Graph.add_edges
Graph.to function.copy_u function.u_mul_e function.sum function.mean function.max ops.edge_softmax
nn.GraphConv nn.SGConv nn.GATConv nn.SAGEConv nn.GINConv nn.HeteroGraphConv
dataloading.DataLoader dataloading.NeighborSampler dataloading.GraphDataLoader
data.CoraGraphDataset explain check_layer
""".split()  # noqa: SIM905


def unexplained(function, doc):
    """The arguments that the prose of `doc` gives neither as `code` nor under "Args:"."""
    prose = doc.partition(">>>")[0]
    named = re.findall(r"`[^`]*`|^ +[\w, *]+:", prose, flags=re.MULTILINE)
    words = set(re.findall(r"\w+", " ".join(named)))
    parameters = inspect.signature(function).parameters.values()
    wanted = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [name for name in wanted if name not in words and name != "self"]


@pytest.mark.parametrize("name", MOST_USED)
def test_every_argument_is_explained_and_there_is_an_example(name):
    x = attrgetter(name)(minidgl)
    x = x.fget if isinstance(x, property) else x
    doc = inspect.getdoc(x)
    missing = unexplained(x, doc)
    if hasattr(minidgl.Graph, name.removeprefix("node_")):  # a method, whose graph is `self`
        missing = [a for a in missing if a != next(iter(inspect.signature(x).parameters))]
    if hasattr(x, "forward"):  # every layer takes a graph and features, and gives their shapes
        call = f"{inspect.getdoc(x.forward)}\n{doc}"
        missing += [a for a in unexplained(x.forward, call) if a not in ("g", "graph", "feat")]
    assert not missing + ["an example"] * (">>>" not in doc)


def test_a_word_in_the_prose_or_the_example_is_no_explanation():
    doc = "Takes k and `x`.\n\nArgs:\n    u, v: Ids.\n\n>>> f(y=1)  # `y`"
    assert unexplained(lambda x, k, u, v, y, **more: None, doc) == ["k", "y"]


def test_update_all_gives_the_shape_of_the_mailbox():
    assert re.search(r"mailbox.*?\(nodes, ", minidgl.Graph.update_all.__doc__, re.DOTALL)
