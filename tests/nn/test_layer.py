"""What holds for every convolution and every pooling layer."""

import ast
import gzip
import inspect
import io
import pickle
import textwrap
from pathlib import Path

import pytest
import torch
from torch.nn import Linear

import minidgl
from minidgl import nn
from tests.nn.cases import (
    CASES,
    CORE,
    EVERY,
    WIDTH,
    arguments,
    assert_one_seed_gives_one_model,
    build,
    leaves,
    results,
)

ALL = EVERY | CORE
CONVOLUTIONS = [
    x for x in vars(nn.conv).values() if isinstance(x, type) and x is not nn.EdgeWeightNorm
]


@pytest.mark.parametrize("name", CASES)
def test_one_seed_gives_dgls_parameters(name, dgl):
    assert_one_seed_gives_one_model(CASES[name].make, dgl)


BENT = ["Linear", "TypedLinear", "LeakyReLU", "SiLU", "Dropout", "Sequential"]


@pytest.mark.filterwarnings("ignore:lambda_max is not provided")
@pytest.mark.parametrize("name", [*CASES, *CORE])
def test_a_layer_calls_its_parts_so_that_hooks_and_weight_norms_work(name, dgl, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64 if "pna" in name else torch.float32)
    case = (CASES | CORE)[name]
    kind, args = case.graphs[0], arguments(case, case.graphs[0])
    for bent in BENT:
        ours, theirs = case.make(nn).eval(), case.make(dgl.nn).eval()
        ours.load_state_dict(theirs.state_dict())
        # Tools such as `quantize_dynamic` go by the exact type.
        parts = [[m for m in x.modules() if type(m).__name__ == bent] for x in (ours, theirs)]
        assert all(type(m) is Linear for m in ours.modules() if isinstance(m, Linear))
        assert bent != "Linear" or len(parts[0]) == len(parts[1])
        for part in parts[0] + parts[1]:
            part.register_forward_hook(
                lambda _, args, out: out.tanh() * 2 if torch.is_tensor(out) else out
            )
        found = results(ours, build(minidgl, kind), args), results(theirs, build(dgl, kind), args)
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4, msg=f"{bent}: {{}}".format)


@pytest.mark.filterwarnings("ignore:lambda_max is not provided")
@pytest.mark.parametrize(("name", "kind"), [(n, k) for n in CASES for k in CASES[n].graphs])
def test_outputs_and_gradients_are_dgls(name, kind, dgl, request):
    case = CASES[name]
    if "pna" in name:  # a bias before a batch norm has a gradient of 0, plus float32's rounding
        request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
        torch.set_default_dtype(torch.float64)
    ours, theirs, args = case.make(nn), case.make(dgl.nn), arguments(case, kind)
    with torch.no_grad():
        for parameter in theirs.parameters():  # zero biases would hide mistakes
            parameter.add_(0.3 * torch.randn_like(parameter))
    ours.load_state_dict(theirs.state_dict())
    g, their_g = build(minidgl, kind), build(dgl, kind)
    for training in True, False:
        torch.testing.assert_close(
            results(ours.train(training), g, args),
            results(theirs.train(training), their_g, args),
            rtol=1e-4,
            atol=1e-5,
        )
    assert not (g.srcdata or g.dstdata or g.edata)


@pytest.mark.parametrize("name", EVERY)
def test_survives_pickling_and_runs_in_other_dtypes(name):
    case = EVERY[name]
    layer, g, args = case.make(nn), build(minidgl, case.graphs[0]), arguments(case, case.graphs[0])
    expected = leaves(layer.eval()(g, *args))[0]
    for dtype in torch.float64, torch.bfloat16:
        cast = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda x, to=dtype: x.to(to) if x.is_floating_point() else x, args
        )
        out = leaves(pickle.loads(pickle.dumps(layer)).to(dtype)(g, *cast))[0]
        assert out.dtype == dtype
        assert torch.dist(out.float(), expected) < 0.05 * expected.norm()


@pytest.mark.parametrize("name", [n for n in EVERY if EVERY[n].graphs[0] in ("ordinary", "simple")])
def test_runs_on_a_graph_without_edges(name):
    case, g = EVERY[name], minidgl.graph(([], []), num_nodes=7)
    feat = torch.randn(7, WIDTH, requires_grad=True)
    outs, grads = results(case.make(nn).eval(), g, (feat, *case.extra(g)))
    assert len(outs[0]) in (1, 7)
    assert all(x.isfinite().all() for x in [*outs, *grads])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(n for n in EVERY if n != "set2set"), "gat", "sage"])
def test_compiles_as_one_graph(name):
    case = ALL[name]  # but for `Set2Set`, since torch's LSTM does not
    kind = case.graphs[-1]
    layer, g, args = case.make(nn).eval(), build(minidgl, kind), arguments(case, kind)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(results(compiled, g, args), results(layer, g, args))


def called_in_forward(layer):
    tree = ast.parse(textwrap.dedent(inspect.getsource(layer.forward)))
    calls = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return {call.attr for call in calls if isinstance(call, ast.Attribute)}


def test_three_quarters_of_the_convolutions_are_their_formula_and_nothing_else():
    passing = {x for x in CONVOLUTIONS if "update_all" in called_in_forward(x)}
    assert set(CONVOLUTIONS) - passing == {nn.PNAConv}  # whose towers do
    twins = {x for x in passing if "may_skip(" in inspect.getsource(x)}
    assert twins == {nn.EdgeConv, nn.GatedGraphConv, nn.HGTConv, nn.RelGraphConv}
    assert nn.GATConv in passing and len(passing - twins) >= 0.75 * len(CONVOLUTIONS)


@pytest.mark.parametrize("name", ALL)
def test_the_same_bits_every_time_and_the_same_values_on_the_reference_path(name):
    case = ALL[name]
    kind = case.graphs[0]
    layer, g, args = case.make(nn).eval(), build(minidgl, kind), arguments(case, kind)
    first = results(layer, g, args)
    for _ in range(40):
        layer(g, *args)
    torch.testing.assert_close(results(layer, g, args), first, rtol=0, atol=0)
    with minidgl.config.using(backend="reference"):
        torch.testing.assert_close(results(layer, g, args), first, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_what_a_release_pickled_runs_and_its_state_dict_loads(version):
    """The file holds a layer of each class, with its arguments and its result."""
    packed = Path(__file__).with_name(f"version-{version}.pt.gz").read_bytes()
    saved = torch.load(io.BytesIO(gzip.decompress(packed)), weights_only=False)
    assert len(saved) > 15
    for name, (layer, args, expected) in saved.items():
        assert repr(layer).startswith(type(layer).__name__)
        torch.testing.assert_close(layer(*args), expected)
        if name in ALL:
            fresh = ALL[name].make(nn).eval()
            fresh.load_state_dict(layer.state_dict())
            torch.testing.assert_close(fresh(*args), expected)


@pytest.mark.parametrize(
    ("layer", "shown"),
    [
        (nn.SAGEConv((3, 4), 2, "pool"), "in_feats=(3, 4), out_feats=2, aggregator_type='pool'"),
        (nn.GATConv(3, 2, 4, residual=True), "out_feats=2, num_heads=4, bias=True, allow_zero"),
        (nn.GINConv(None, "max", 0.5, True), "aggregator_type='max', init_eps=0.5, learn_eps=True"),
        (nn.ChebConv(3, 2, 7), "k=7, activation='relu'"),
        (nn.HeteroGraphConv({}, "max"), "aggregate='max'"),
        (nn.RelGraphConv(4, 4, 3, "bdd", 2), "num_types=3, regularizer='bdd', num_bases=2"),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_layer_shows_its_options(layer, shown):
    assert shown in repr(layer)


@pytest.mark.parametrize(
    "name",
    [
        "GraphConv",
        "SGConv",
        "SAGEConv",
        "GATConv",
        "GATv2Conv",
        "GINConv",
        "RelGraphConv",
        "HGTConv",
        "HeteroGraphConv",
    ],
)
def test_the_most_used_layers_explain_each_argument_and_have_an_example(name):
    layer = getattr(nn, name)
    assert ">>>" in layer.__doc__
    for argument in inspect.signature(layer).parameters:
        assert argument in layer.__doc__
