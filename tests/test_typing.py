"""What an editor shows of `Graph`."""

import inspect

import pytest

import minidgl


def test_at_most_ten_methods_have_a_bare_any():
    vague = []
    for name, member in inspect.getmembers(minidgl.Graph):
        function = member.fget if isinstance(member, property) else member
        if not name.startswith("_") and inspect.isfunction(function):
            hints = inspect.unwrap(function).__annotations__.values()
            if any(str(hint) in ("Any", "typing.Any") for hint in hints):
                vague.append(name)
    assert len(vague) <= 10, vague


FUNCTIONS = "graph heterograph batch unbatch mean_nodes sum_nodes save_graphs load_graphs"
FUNCTIONS += " from_networkx from_scipy to_homogeneous"
METHODS = "add_self_loop add_edges in_degrees out_degrees num_nodes subgraph to to_bidirected"
METHODS += " update_all apply_edges apply_nodes num_edges multi_update_all sample_neighbors"
METHODS += " remove_self_loop remove_edges reverse edge_subgraph batch_num_nodes"


@pytest.mark.parametrize(
    "function",
    [getattr(minidgl, name) for name in FUNCTIONS.split()]
    + [getattr(minidgl.Graph, name) for name in METHODS.split()],
)
def test_the_most_used_explain_every_argument(function):
    names = set(inspect.signature(function).parameters) - {"self", "kwargs", "_"}
    text, _, example = function.__doc__.partition(">>>")
    assert example and not [name for name in names if name not in text]
