"""Exported programs give the model's result on graphs of other sizes, in torch and in ONNX."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minidgl
import minidgl.function as fn
from minidgl import DGLError, nn, ops
from minidgl.serving import TensorModel, export
from tests.conftest import needed
from tests.reference import awkward_graph

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
Linear, ZERO = torch.nn.Linear, {"allow_zero_in_degree": True}


class Model(torch.nn.Module):
    """`call(layer, g, x)`, on a batch with the edge fields `w`, `e` and `kind`."""

    def __init__(self, layer, call=lambda layer, g, x: layer(g, x)):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, g, x):
        with g.local_scope():
            g.ndata["x"] = x
            return self.call(self.layer, g, x)


def plain(call):
    return lambda: Model(None, lambda _, g, x: call(g, x))


def passing(message, reduce):
    def call(layer, g, x):
        g.update_all(lambda edges: message(layer, edges), reduce)
        return g.ndata["o"]

    return lambda: Model(Linear(10, 4), call)


def layer(make, *fields):
    return lambda: Model(make(), lambda layer, g, x: layer(g, x, *[g.edata[f] for f in fields]))


def dense(linear, edges):
    joined = torch.cat([edges.src["x"], edges.dst["x"], edges.data["e"]], 1)
    return {"m": F.gelu(linear(joined)), "s": edges.data["w"][:, None]}


def attend(nodes):
    return {"o": (nodes.mailbox["s"].softmax(1) * nodes.mailbox["m"]).sum(1) + nodes.data["x"]}


def scaled(nodes):
    m = nodes.mailbox["m"]
    parts = [m.max(1)[0], m.amin(1), m.mean(1) * np.log(m.shape[1] + 1), m.sum(1) / m.size(1)]
    return {"o": torch.cat([*parts, m.mean(1) ** 2], 1)}


QUICK = {
    "sum": plain(ops.copy_u_sum),
    "max": plain(lambda g, x: ops.u_mul_e_max(g, x, g.edata["w"])),
    "readouts": plain(lambda g, x: minidgl.mean_nodes(g, "x") + minidgl.max_nodes(g, "x")),
    "GraphConv": layer(lambda: nn.GraphConv(4, 3, **ZERO)),
    "message": passing(dense, fn.mean("m", "o")),
    "attention": passing(dense, attend),
}
MORE = {
    "min, integers": plain(lambda g, x: ops.copy_e_min(g, g.edata["kind"])),
    "mean": plain(ops.copy_u_mean),
    "softmax": plain(lambda g, x: ops.edge_softmax(g, ops.u_dot_v(g, x, x), norm_by="src")),
    "degrees": plain(lambda g, x: g.in_degrees() + 2 * g.out_degrees()),
    "edge readouts": plain(lambda g, x: minidgl.sum_edges(g, "e", "w")),
    "broadcast": plain(
        lambda g, x: (
            minidgl.broadcast_nodes(g, minidgl.sum_nodes(g, "x")) * minidgl.softmax_nodes(g, "x")
        )
    ),
    "segments": plain(lambda g, x: ops.segment_reduce(g.batch_num_nodes(), x, "max")),
    "scalers": passing(dense, scaled),
    "loops": lambda: Model(nn.GATConv(4, 3, 2), lambda layer, g, x: layer(g.add_self_loop(), x)),
    "reverse": plain(lambda g, x: ops.copy_u_sum(g.reverse(), x)),
    "AGNNConv": layer(lambda: nn.AGNNConv(**ZERO)),
    "APPNPConv": layer(lambda: nn.APPNPConv(2, 0.1), "w"),
    "CFConv": layer(lambda: nn.CFConv(4, 2, 5, 3), "e"),
    "ChebConv": lambda: Model(
        nn.ChebConv(4, 3, 3), lambda layer, g, x: layer(g, x, 2.0 + 0 * g.batch_num_nodes())
    ),
    "DotGatConv": layer(lambda: nn.DotGatConv(4, 3, 2, **ZERO)),
    "EdgeConv": layer(lambda: nn.EdgeConv(4, 3, **ZERO)),
    "EGATConv": lambda: Model(
        nn.EGATConv(4, 2, 3, 3, 2),
        lambda layer, g, x: layer(h := g.add_self_loop(), x, h.edata["e"])[0],
    ),
    "EGNNConv": lambda: Model(nn.EGNNConv(4, 5, 3), lambda layer, g, x: layer(g, x, x[:, :3])[0]),
    "GATConv": layer(lambda: nn.GATConv(4, 3, 2, residual=True, **ZERO), "w"),
    "GATv2Conv": layer(lambda: nn.GATv2Conv(4, 3, 2, **ZERO)),
    "GatedGCNConv": lambda: Model(
        nn.GatedGCNConv(4, 2, 4), lambda layer, g, x: layer(g, x, g.edata["e"])[0]
    ),
    "GatedGraphConv": layer(lambda: nn.GatedGraphConv(4, 5, 2, 3), "kind"),
    "GCN2Conv": lambda: Model(nn.GCN2Conv(4, 1, **ZERO), lambda layer, g, x: layer(g, x, x)),
    "GINConv": layer(lambda: nn.GINConv(Linear(4, 3), "max")),
    "GINEConv": lambda: Model(nn.GINEConv(), lambda layer, g, x: layer(g, x[:, :2], g.edata["e"])),
    "GMMConv": layer(lambda: nn.GMMConv(4, 3, 2, 2, **ZERO), "e"),
    "HGTConv": lambda: Model(
        nn.HGTConv(4, 2, 2, 2, 3),
        lambda layer, g, x: layer(g, x, (x[:, 0] > 0).long(), g.edata["kind"]),
    ),
    "LightGCN": layer(lambda: nn.LightGCN(2)),
    "NNConv": layer(lambda: nn.NNConv(4, 3, Linear(2, 12)), "e"),
    "PNAConv": layer(lambda: nn.PNAConv(4, 4, ["mean", "max", "var"], ["amplification"], 1.5)),
    "RelGraphConv": layer(lambda: nn.RelGraphConv(4, 6, 3), "kind"),
    "RelGraphConv, blocks": layer(lambda: nn.RelGraphConv(4, 6, 3, "bdd", 2), "kind"),
    "SAGEConv": layer(lambda: nn.SAGEConv(4, 3, "pool")),
    "SAGEConv, gcn": layer(lambda: nn.SAGEConv(4, 3, "gcn")),
    "SGConv": layer(lambda: nn.SGConv(4, 3, k=2, cached=True, **ZERO)),
    "TAGConv": layer(lambda: nn.TAGConv(4, 3)),
    "AvgPooling": layer(nn.AvgPooling),
    "GlobalAttentionPooling": layer(lambda: nn.GlobalAttentionPooling(Linear(4, 1))),
    "Set2Set": layer(lambda: nn.Set2Set(4, 2, 1)),
    "SortPooling": layer(lambda: nn.SortPooling(2)),
    "top k": plain(lambda g, x: minidgl.topk_nodes(g, "x", 4, sortby=1)[0]),
    "WeightAndSum": layer(lambda: nn.WeightAndSum(4)),
}
FIELDS = ["w", "e", "kind"]


def example(*sizes):
    g = minidgl.batch([awkward_graph(n, n, num_edges=edges) for n, edges in sizes])
    count = g.num_edges()
    g.edata.update(w=torch.rand(count) + 1, e=torch.randn(count, 2), kind=torch.arange(count) % 3)
    return g, torch.randn(g.num_nodes(), 4)


def exported(make):
    model = make().eval()
    program = export(model, *example((5, 9), (6, 14), (3, 4)), edata=FIELDS)
    return model, program, TensorModel(model, edata=FIELDS, batched=True)


OTHERS = [[(40, 300), (3, 0), (9, 20), (4, 4)], [(7, 7)], [(3, 1)]]


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE)]
)
def test_in_torch(name):
    model, program, wrapped = exported((QUICK | MORE)[name])
    assert "minidgl" not in program.graph_module.code
    assert all(sizes.upper > 2**40 for sizes in program.range_constraints.values())
    for sizes in [*OTHERS, [(3, 0)]]:
        g, x = example(*sizes)
        actual = program.module()(*wrapped.inputs(g, x))
        torch.testing.assert_close(actual, model(g, x), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *QUICK,
        "softmax",
        "broadcast",
        "scalers",
        "loops",
        "segments",
        "min, integers",
        "RelGraphConv",
        "RelGraphConv, blocks",
        "PNAConv",
        "SortPooling",
        "top k",
    ],
)
def test_in_onnx_runtime(name, tmp_path):
    runtime = needed("onnxruntime")
    model, program, wrapped = exported((QUICK | MORE)[name])
    torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    for sizes in [*OTHERS, [(2000, 60_000)]]:
        g, x = example(*sizes)
        inputs = {i.name: x.numpy() for i, x in zip(session.get_inputs(), wrapped.inputs(g, x))}
        [actual] = session.run(None, inputs)
        torch.testing.assert_close(torch.from_numpy(actual), model(g, x), atol=1e-3, rtol=1e-3)


class Extremes(torch.nn.Module):
    def forward(self, g, x):
        return torch.stack(
            [ops.gspmm(g, "copy_lhs", how, x, None) for how in ("max", "min", "mean")]
        )


@pytest.mark.parametrize("onnx", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_nan_and_infinity_are_as_in_torch(onnx, tmp_path):
    nan, inf = torch.nan, torch.inf
    mail = torch.tensor([[1, nan, 2], [nan, 1, 2], [-inf] * 3, [inf] * 3, [1, inf, -inf]]).T
    inputs = torch.arange(3), torch.full((3,), 3), torch.cat([mail, torch.ones(1, 5)])
    program = export(Extremes(), minidgl.rand_graph(6, 9), torch.randn(6, 5))
    if onnx:
        runtime = needed("onnxruntime")
        torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
        session = runtime.InferenceSession(tmp_path / "model.onnx")
        named = {i.name: x.numpy() for i, x in zip(session.get_inputs(), inputs)}
        actual = torch.from_numpy(session.run(None, named)[0])
    else:
        actual = program.module()(*inputs)
    expected = torch.zeros(3, 4, 5)
    expected[:, 3] = torch.stack([mail.amax(0), mail.amin(0), mail.mean(0)])
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_a_model_that_builds_its_own_graph():
    class Own(torch.nn.Module):
        def forward(self, src, dst, x):
            return ops.copy_u_mean(minidgl.graph((src, dst), num_nodes=x.shape[0]), x)

    (g, x), (other, y), free = example((5, 9)), example((8, 30)), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Own(), (*g.edges(), x), dynamic_shapes=[free] * 3).module()
    torch.testing.assert_close(program(*other.edges(), y), ops.copy_u_mean(other, y))
    with pytest.raises((IndexError, RuntimeError)):
        program(torch.tensor([0, 99]), torch.tensor([1, 2]), x)


def test_nodes_without_in_edges_are_still_refused():
    g, x = example((5, 9))
    program = export(nn.GraphConv(4, 2), g.add_self_loop(), x, batched=False).module()
    with pytest.raises(RuntimeError, match="0-in-degree"):
        program(torch.tensor([0, 1]), torch.tensor([1, 1]), x)


def test_a_reducer_that_needs_buckets_is_named_by_its_line():
    make = passing(dense, lambda nodes: {"o": nodes.mailbox["m"].median(1).values})
    with pytest.raises(DGLError, match=r"(?s)test_export.py:\d+.*median"):
        exported(make)


def test_bad_examples():
    (g, x), model = example((5, 9)), nn.SAGEConv(4, 2, "mean")
    with pytest.raises(DGLError, match="number of nodes"):
        export(model, g)
    with pytest.raises(DGLError, match=r"args\[1\] is a str"):
        export(model, g, x, "w")
    with pytest.raises(DGLError, match="at least 2"):
        export(model, *example((5, 1), (3, 0)))
    with pytest.raises(DGLError, match="2 graphs"):  # it would pool the graphs of later batches
        export(model, g, x)


@pytest.mark.parametrize(
    "call",
    [
        lambda g, x: minidgl.unbatch(g)[0].ndata["x"],
        lambda g, x: g.to_bidirected().in_degrees(),
        lambda g, x: minidgl.knn_graph(x, 2).in_degrees(),
    ],
)
def test_what_cannot_be_exported_says_so(call):
    with pytest.raises(DGLError, match="outside the model"):
        exported(plain(call))


@pytest.mark.slow
def test_the_example_serves_without_minidgl(tmp_path):
    needed("onnxruntime")
    examples = Path(__file__).parents[2] / "examples"
    for script in "export_model.py", "serve_model.py":
        command = [sys.executable, examples / script, tmp_path, "--compile"]
        if script == "serve_model.py":  # as if minidgl were not installed
            start = "import runpy, sys; sys.modules['minidgl'] = None; del sys.argv[0]"
            command[1:1] = ["-c", start + "; runpy.run_path(sys.argv[0], run_name='__main__')"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert all(f"{name} agrees" in done.stdout for name in ("torch", "ONNX Runtime", "AOTInductor"))
