"""Marks the homeworks: `pytest -k hw1` in this folder. Each reference is a dense matrix formula."""

import torch
import torch.nn.functional as F

import minidgl


def check(answer, reference, **options):
    return minidgl.check_layer(answer, 3, reference, forbid=minidgl.nn, **options)


def adjacency(g):
    """A[v, u] counts the edges u -> v."""
    zeros = torch.zeros(g.num_nodes(), g.num_nodes())
    return zeros.index_put(g.edges()[::-1], torch.ones(()), accumulate=True)


def symmetric(g):
    A = adjacency(g) + torch.eye(g.num_nodes())
    return A / (A.sum(1, keepdim=True) * A.sum(0)).sqrt()


def on_any_graph(answer):
    """The checker lets a layer refuse nodes without in-edges, but these tasks give them 0."""

    def layer(g, x):
        try:
            return answer(g, x)
        except minidgl.DGLError as error:
            raise minidgl.DGLError(str(error).replace("0-in-degree", "isolated")) from error

    return layer


def test_hw1_neighbour_mean(answers, mark):
    answer = on_any_graph(answers["neighbour_mean"])
    mark(check(answer, lambda g, x: F.normalize(adjacency(g), p=1) @ x))


def test_hw1_largest_rise(answers, mark):
    def reference(g, x):
        rises = (x - x.unsqueeze(1)).masked_fill(adjacency(g).unsqueeze(2) == 0, -torch.inf)
        return rises.amax(1).nan_to_num(neginf=0)

    mark(check(on_any_graph(answers["largest_rise"]), reference))


def test_hw1_squared_length(answers, mark):
    def reference(g, x):
        return (x - x.unsqueeze(1)).square().sum(2)[g.edges()]

    mark(check(answers["squared_length"], reference))


def test_hw2_smooth(answers, mark):
    mark(check(answers["smooth"], lambda g, x: symmetric(g) @ x))


def test_hw2_gcn(answers, mark):
    layer = answers["GCN"](3, 4)
    mark(check(layer, lambda g, x: layer.linear(symmetric(g) @ x).relu()))


def test_hw2_sgc(answers, mark):
    layer = answers["SGC"](3, 2, k=3)
    mark(check(layer, lambda g, x: layer.linear(symmetric(g).matrix_power(3) @ x), hops=3))


def test_hw3_gatv2(answers, mark):
    layer = answers["GATv2"](3, 4)

    def reference(g, x):
        score = layer.a(F.leaky_relu(layer.send(x) + layer.hear(x).unsqueeze(1), 0.2)).squeeze(2)
        return (score + adjacency(g).log()).softmax(1).nan_to_num() @ layer.send(x)

    mark(check(layer, reference))


def test_hw3_readout(answers, mark):
    layer = answers["Readout"](3)

    def reference(g, x):
        graphs = x.split(g.batch_num_nodes().tolist())
        return torch.cat([layer.gate(rows).softmax(0).T @ rows for rows in graphs])

    mark(check(layer, reference))
