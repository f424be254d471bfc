"""Everything gives on another device what it gives on the CPU.

That device is CUDA. Without one, the first test runs `make test-gpu` on `simulator.py`; to pick
among its tests, run pytest on this file with MINIDGL_SIMULATE=1.
"""

import copy
import inspect
import io
import os
import pickle
import runpy
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from benchmarks.zoo import ZOO
from examples import fastgcn, graphsage, lightgcn
from minidgl import DGLError, dataloading, demo, nn, ops, record, sampling
from tests.conftest import needed
from tests.device import DEVICE
from tests.methods import test_against_dgl as calls
from tests.nn import cases as library

ROOT = Path(__file__).parents[2]
if DEVICE == "sim":
    from tests.gpu import simulator
only_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="the simulator cannot do this")
pytestmark = pytest.mark.filterwarnings("ignore", "error:minidgl could not")


@pytest.mark.slow
@pytest.mark.skipif(DEVICE is not None, reason="there is a device")
def test_on_the_simulator():
    # The slowest tests of Triton run without a device too, and once is enough.
    options = "--tb=short -k 'not (test_spmm and triton) and not compiles_for'"
    command = ["make", "test-gpu", f"PYTHON={sys.executable}", f"ARGS={options}"]
    env = os.environ | {"MINIDGL_SIMULATE": "1"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


@contextmanager
def no_waiting():
    """Raise if the host waits for the device, as it does for any copy between them."""
    if DEVICE == "sim":
        simulator.waits.clear()
        yield
        if simulator.waits:
            raise RuntimeError(f"called a synchronizing operation: {simulator.waits}")
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def floats_made():
    """The operators that made floats on the simulator, and their dtypes. On CUDA it stays empty.

    A dispatch mode would see CUDA's too, but calls take other routes under one.
    """
    seen = SimpleNamespace(names=set(), dtypes=set())
    if DEVICE == "sim":
        simulator.floats.clear()
    yield seen
    if DEVICE == "sim":
        seen.names, seen.dtypes = ({pair[i] for pair in simulator.floats} for i in (0, 1))


ATOMIC = {"scatter_add", "index_add"}  # on CUDA, unless deterministic algorithms are on
NEVER_DETERMINISTIC = {"cumsum", "bincount", "histc", "median", "put"}


@pytest.fixture(params=["auto", "triton"])
def both_backends(request):
    if request.param == "triton":
        needed("triton")
    with minidgl.config.using(backend=request.param):
        yield


def same(work, stays=True, **tolerance):
    """Compare `work(device)` on both devices. If it `stays`, no tensor of it is on the host."""
    results = []
    for device in "cpu", DEVICE:
        torch.manual_seed(0)
        with minidgl.config.using(backend="auto" if device == "cpu" else minidgl.config.backend):
            results.append(calls.plain(work(device)))
    if stays:
        found = {x.device.type for x in tree_leaves(results[1]) if isinstance(x, Tensor)}
        assert found <= {DEVICE}
    assert_close(results[1], results[0], check_device=False, **tolerance)


def moved(value, device, floats=torch.float64):
    """Tensors as float64 leaves, so that the order of a sum does not show."""

    def move(x):
        dtype = floats if x.is_floating_point() else x.dtype
        return x.detach().to(device, dtype).requires_grad_(x.requires_grad)

    return tree_map_only(Tensor, move, value)


def with_gradients(result, *inputs):
    outs = [x for x in tree_leaves(result) if x.requires_grad]
    inputs = [x for x in tree_leaves(inputs) if isinstance(x, Tensor) and x.requires_grad]
    if not outs:
        return result
    loss = sum(out.sin().sum() for out in outs)
    return result, torch.autograd.grad(loss, inputs, materialize_grads=True)


def example(device, kind="graph", idtype=torch.int64):
    return calls.make(minidgl, kind, 0, 9, 24, idtype).to(device)


def hub(device):
    """Fields with gradients, on a graph where node 0 has more edges than are summed in one run."""
    src, dst = torch.randint(9, (2, 300))
    g = minidgl.graph((src, dst * (torch.arange(300) % 2)), num_nodes=10, device=device)
    for data, rows in (g.ndata, 10), (g.edata, 300):
        for name, width in ("x", 3), ("w", 1):
            data[name] = moved(torch.rand(rows, 2, width).add(0.5).requires_grad_(), device)
    return g


def reloaded(g):
    torch.save(g, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def sent(message, reduce, g):
    with g.local_scope():
        if reduce is None:
            g.apply_edges(message)
            return g.edata["m"]
        g.update_all(message, reduce("m", "y"))
        return g.ndata["y"]


# The calls that are compared with DGL, but for those that name a device or make a sparse tensor.
STRUCTURE = [
    case for case in calls.CASES if not any(s in case[1] for s in ("g.device", "adj_external()"))
]
TO_HOST = ("cpu", "scipy", "networkx", "L.graph(tuple")
MORE = {
    "made there": lambda g, d: [
        minidgl.graph(([0], [1]), device=d),
        minidgl.rand_graph(5, 9, device=d),
        minidgl.rand_bipartite("a", "to", "b", 3, 4, 5, device=d),
        minidgl.create_block(([0, 2], [1, 1]), device=d),
        minidgl.from_scipy(minidgl.to_scipy(g, "w"), "w", device=d),
        minidgl.graph(("csc", g.adj_tensors("csc"))),
        minidgl.graph(("csr", ([0, 1, 2], [1, 0], g.nodes()[:2])), device=d),
    ],
    "ids from either side": lambda g, d: [
        (g.subgraph(ids), g.in_degrees(ids), minidgl.add_edges(g, ids, [0]), g.nodes[ids].data["x"])
        for ids in (torch.tensor([3, 1]), torch.tensor([3, 1], device=d))
    ],
    "ids as a list of tensors": lambda g, d: g.subgraph(list(g.nodes()[:3])),
    "edge ids from networkx": lambda g, d: minidgl.from_networkx(
        calls.after(g, lambda g: g.edata.update(i=g.edges("eid"))).to_networkx(None, ["x", "i"]),
        edge_attrs=["x"],
        edge_id_attr_name="i",
        device=d,
    ),
    "copies": lambda g, d: [
        calls.sizes(f(minidgl.batch([g, g])))
        for f in (reloaded, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)))
    ],
    "knn": lambda g, d: minidgl.knn_graph(torch.randn(2, 9, 3).to(d), 3),
    "spectrum": lambda g, d: minidgl.laplacian_lambda_max(g.to_bidirected()),
    "segments": lambda g, d: [
        ops.segment_reduce(torch.tensor([4, 0, 5]), g.ndata["x"], "max"),
        ops.segment_softmax(torch.tensor([4, 5], device=d), g.ndata["x"]),
        ops.edge_softmax(g, g.edata["x"][:3], [4, 0, 2]),
    ],
    "integers": lambda g, d: [f(g, g.ndata["n"]) for f in (ops.copy_u_sum, ops.copy_u_max)],
    "no edges": lambda g, d: ops.copy_u_max(g.edge_subgraph([], relabel_nodes=False), g.ndata["x"]),
    "to_block": lambda g, d: minidgl.to_block(g.in_subgraph([3, 1]), torch.tensor([3, 1]).to(d)),
    "neighbours": lambda g, d: sampling.sample_neighbors(g, g.nodes(), 2, prob="w"),
    "walks": lambda g, d: sampling.random_walk(g, g.nodes(), length=3, return_eids=True),
    "negatives": lambda g, d: sampling.global_uniform_negative_sampling(g, 5),
}
BUILT_INS = {
    f"{message.name}_{reduce and reduce.__name__}": partial(sent, message, reduce)
    for message in [
        fn.copy_u("x", "m"),
        fn.copy_e("x", "m"),
        fn.u_mul_e("x", "w", "m"),
        fn.e_div_v("x", "w", "m"),
        fn.u_dot_v("x", "x", "m"),
    ]
    for reduce in (None, fn.sum, fn.mean, fn.max, fn.min)
} | {
    "scalar weights": lambda g: ops.u_mul_e_sum(g, g.ndata["x"], g.edata["w"][:, 0]),
    "edge_softmax": lambda g: ops.edge_softmax(g, g.edata["x"]),
    "attention": lambda g: ops.attention(g, g.ndata["w"], g.ndata["w"], g.ndata["x"]),
    "readouts": lambda g: [minidgl.mean_nodes(g, "x", "w"), minidgl.softmax_edges(g, "x")],
    "broadcast": lambda g: minidgl.broadcast_nodes(g, minidgl.max_edges(g, "x")),
}

Case, W, ZERO = library.Case, library.WIDTH, library.ZERO
CORE = {  # these never wait when warm
    "gcn": Case(lambda nn: nn.GraphConv(W, 3, **ZERO), graphs=library.ANY),
    "sgc": Case(lambda nn: nn.SGConv(W, 3, 2, **ZERO)),
    "gat": Case(lambda nn: nn.GATConv(W, 3, 2, residual=True, **ZERO), graphs=library.ANY),
    "sage": Case(lambda nn: nn.SAGEConv(W, 3, "mean"), graphs=library.ANY),
    "lightgcn": Case(lambda nn: nn.LightGCN(2)),
}
LAYERS = library.EVERY | CORE
LAYERS["sgc weights"] = CORE["sgc"]._replace(extra=library.on_edges())
LAYERS |= {
    f"sage {kind}": Case(lambda nn, kind=kind: nn.SAGEConv(W, 3, kind), library.on_edges())
    for kind in ("gcn", "pool", "lstm")
}
OTHER_LAYERS = {
    "EdgeWeightNorm": lambda g: nn.EdgeWeightNorm()(g, g.edata["w"][:, 0]),
    "Identity": lambda g: nn.Identity()(g.ndata["x"]),
    "JumpingKnowledge": lambda g: nn.JumpingKnowledge("lstm", 3, 2).to(g.device, torch.float64)(
        [g.ndata["x"].double(), g.ndata["x"].double().sin()]
    ),
    "LabelPropagation": lambda g: nn.LabelPropagation(2, 0.5)(g, g.nodes() % 3, g.nodes() < 4),
    "EdgePredictor": lambda g: on(g, nn.EdgePredictor("cat", 3, 2))(*[points(g)] * 2),
    "GNNExplainer": lambda g: (
        nn.GNNExplainer(on(g, Explained()), 1, num_epochs=2, log=False)
        .explain_node(1, g, points(g))[2]
        .shape
    ),
    "HGTConv": lambda g: on(g, nn.HGTConv(3, 2, 2, 2, 3, 0))(g, points(g), g.nodes() % 2, kinds(g)),
    "HeteroEmbedding": lambda g: on(g, nn.HeteroEmbedding({"a": 9}, 2))({"a": g.nodes()}),
    "HeteroGraphConv": lambda g: on(
        g, nn.HeteroGraphConv({name: nn.SAGEConv(3, 2, "mean") for name in "xy"})
    )(
        minidgl.heterograph({("a", name, "a"): g.edges() for name in "xy"}, {"a": 9}),
        {"a": points(g)},
    ),
    "HeteroLinear": lambda g: on(g, nn.HeteroLinear({"a": 3}, 2))({"a": points(g)}),
    "KNNGraph": lambda g: nn.KNNGraph(2)(points(g)).edges(),
    "RadiusGraph": lambda g: nn.RadiusGraph(1.5)(points(g)).edges(),
    "RelGraphConv": lambda g: on(g, nn.RelGraphConv(3, 2, 3))(g, points(g), kinds(g)),
    "SegmentedKNNGraph": lambda g: nn.SegmentedKNNGraph(2)(points(g), [4, 5]).edges(),
    "TypedLinear": lambda g: on(g, nn.TypedLinear(3, 2, 2))(points(g), g.nodes() % 2),
    "WeightBasis": lambda g: on(g, nn.WeightBasis((3, 2), 2, 4))(),
}


def on(g, layer):
    return layer.to(g.device, torch.float64)


def points(g):
    return g.ndata["x"].double()


def kinds(g):
    return g.edges("eid") % 3


class Explained(nn.SAGEConv):
    def __init__(self):
        super().__init__(3, 2, "mean")

    def forward(self, graph, feat, eweight=None):
        return super().forward(graph, feat, eweight)


class Batches(dataloading.Sampler):
    def sample(self, g, indices):
        return minidgl.batch([g.subgraph(indices)] * 2)


SAMPLERS = {
    "neighbours": dataloading.NeighborSampler([2, 2], prob="w", prefetch_node_feats=["x"]),
    "fastgcn": dataloading.FastGCNSampler([4, 4]),
    "edges": dataloading.as_edge_prediction_sampler(
        dataloading.NeighborSampler([2]),
        "reverse_id",
        torch.arange(24).flip(0),
        negative_sampler=dataloading.negative_sampler.Uniform(2),
    ),
}


def zoo_layer(name, device, dtype=torch.float64):
    """The layer's result and gradients, and the route of each call."""
    g, layer = minidgl.rand_graph(9, 20).add_self_loop().to(device), ZOO[name](8).to(device, dtype)
    h, e = (torch.randn(rows, 8).to(device, dtype).requires_grad_() for rows in (9, 29))
    with record.calls() as made:
        out = layer(g, h, e if layer.edge_features else None)
    return with_gradients(out, h, e, list(layer.parameters())), [call.route for call in made]


def float32_step(name):
    """A warm training step on the device, of one of the layers or custom functions."""
    if name not in LAYERS:
        g, layer = minidgl.rand_graph(20, 400), ZOO[name](8)  # every node has 20 in-edges
        args = [torch.randn(20, 8), torch.randn(400, 8) if layer.edge_features else None]
    else:
        kind = LAYERS[name].graphs[0]
        g, layer = library.build(minidgl, kind), LAYERS[name].make(nn)
        args = library.arguments(LAYERS[name], kind)
    g, layer = minidgl.to_float(g).to(DEVICE), layer.to(DEVICE, torch.float32)
    args = moved(args, DEVICE, torch.float32)

    def step():
        torch.manual_seed(0)
        return with_gradients(layer(g, *args), args, list(layer.parameters()))

    step()
    return step


@pytest.mark.gpu
class TestOnDevice:
    __test__ = DEVICE is not None

    @pytest.mark.parametrize(
        "mistake",
        [
            lambda x: x + torch.ones(3),
            lambda x: torch.cat([x, torch.ones(3)]),
            lambda x: torch.ones(3)[x.long()],
            lambda x: x.index_select(0, torch.tensor([0])),
            lambda x: x.numpy(),
        ],
    )
    def test_the_device_refuses(self, mistake):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake(torch.ones(3, device=DEVICE))

    @pytest.mark.parametrize(
        "wait",
        [
            lambda x: x.sum().item(),
            lambda x: bool(x.all()),
            lambda x: x.tolist(),
            lambda x: x[x > 0],
            lambda x: x.long().bincount(),
            lambda x: x.repeat_interleave(x.long()),
            lambda x: torch.tensor([1.0], device=x.device),
        ],
    )
    def test_waiting_is_noticed(self, wait):
        x = torch.ones(3, device=DEVICE)
        with pytest.raises(RuntimeError, match="synchronizing"), no_waiting():
            wait(x)

    @pytest.mark.parametrize(("kind", "line"), STRUCTURE)
    def test_structure(self, kind, line):
        def work(device):
            g = example(device, kind, torch.int32 if kind == "graph" else torch.int64)
            there = {f: partial(getattr(torch, f), device=device) for f in ("ones", "tensor")}
            names = {"L": minidgl, "g": g, "torch": SimpleNamespace(**vars(torch) | there)}
            names["ids"] = lambda *ids: torch.tensor(ids, dtype=g.idtype, device=device)
            if "dag" in line:
                names["dag"] = minidgl.remove_edges(g, g.edges("eid")[torch.ge(*g.edges())])
            return eval(line, vars(calls) | names)

        same(work, stays=not any(word in line for word in TO_HOST))

    @pytest.mark.parametrize("name", MORE)
    def test_more_calls(self, name):
        same(lambda device: MORE[name](example(device), device))

    @only_cuda
    def test_sparse_tensors(self):
        def work(device):
            g = example(device).to_simple(copy_edata=True)
            matrices = [g.adj_external(ctx=device), minidgl.to_torch_sparse(g, fmt="csr")]
            return [(m.to_dense(), minidgl.from_torch_sparse(m)) for m in matrices]

        same(work)

    def test_a_graph_that_is_there_is_not_moved(self):
        g = example(DEVICE)
        assert g.to(DEVICE) is g and g.to(f"{DEVICE}:0") is g and g.cpu().device.type == "cpu"

    def test_save_graphs(self, tmp_path):
        def work(device):
            g = example(device, "batch")
            minidgl.save_graphs(tmp_path / "g.bin", [g, g], {"y": g.nodes()})
            graphs, labels = minidgl.load_graphs(tmp_path / "g.bin")
            return [calls.sizes(g) for g in graphs], labels

        same(work, stays=False)

    @pytest.mark.parametrize(
        "mistake",
        [
            lambda g, x: g.ndata.update(y=x),
            lambda g, x: g.add_nodes(9, {"x": x}),
            lambda g, x: g.apply_nodes(lambda nodes: {"y": x}),
            lambda g, x: g.apply_edges(lambda edges: {"y": x[:1].expand(24, 3)}),
            lambda g, x: minidgl.graph((g.nodes(), x[:, 0].long())),
            lambda g, x: minidgl.batch([g, g.to(x.device)]),
            lambda g, x: minidgl.broadcast_nodes(g, x[:1]),
            lambda g, x: ops.copy_u_sum(g, x),
            lambda g, x: ops.u_add_v(g, g.ndata["x"], x),
            lambda g, x: nn.GraphConv(3, 2, **ZERO)(g, x),
        ],
    )
    def test_mixed_devices_are_named(self, mistake):
        for here, there in (DEVICE, "cpu"), ("cpu", DEVICE):
            with pytest.raises(DGLError, match=f"{here}.*{there}|{there}.*{here}"):
                mistake(example(here), torch.ones(9, 3, device=there))

    @pytest.mark.usefixtures("both_backends")
    @pytest.mark.parametrize("name", BUILT_INS)
    def test_built_ins_repeat_exactly_and_never_wait_when_warm(self, name):
        def work(device):
            g = hub(device)
            cold = with_gradients(BUILT_INS[name](g), dict(g.ndata), dict(g.edata))
            with no_waiting(), floats_made() as seen:
                warm = with_gradients(BUILT_INS[name](g), dict(g.ndata), dict(g.edata))
            assert not ATOMIC & seen.names
            assert_close(warm, cold, rtol=0, atol=0)
            return warm

        same(work)

    @pytest.mark.usefixtures("both_backends")
    @pytest.mark.parametrize("lowering", ["on", "off"])
    @pytest.mark.parametrize("name", ZOO)
    def test_custom_functions(self, name, lowering):
        with minidgl.config.using(lowering=lowering):
            same(partial(zoo_layer, name, dtype=torch.float32), rtol=1e-4, atol=1e-4)

    @pytest.mark.usefixtures("both_backends")
    @pytest.mark.parametrize("name", ZOO)
    def test_lowering_under_autocast(self, name):
        results = []
        for lowering in "on", "off":
            torch.manual_seed(0)
            with minidgl.config.using(lowering=lowering), torch.autocast(DEVICE, torch.float16):
                results.append(zoo_layer(name, DEVICE, torch.float32)[0][0])
        assert_close(*results, rtol=1e-2, atol=1e-2)  # ten times the precision of float16

    def test_tiny_graphs_use_no_atomic_additions(self):
        g = example(DEVICE, "batch")
        with floats_made() as seen:
            ops.copy_u_sum(g, g.ndata["x"]), minidgl.sum_nodes(g, "x")
        assert not ATOMIC & seen.names

    @pytest.mark.usefixtures("both_backends")
    def test_integers_are_averaged_in_float32(self):
        g = example(DEVICE)
        with floats_made() as seen:
            ops.copy_u_mean(g, g.ndata["n"]), ops.u_div_v(g, g.ndata["n"], g.ndata["n"])
        assert seen.dtypes <= {torch.float32}

    @pytest.mark.parametrize("dist", ["euclidean", "cosine"])
    @pytest.mark.parametrize("count", [20, 200])
    def test_neighbours_are_found_in_float32(self, count, dist):
        x = torch.randn(count, 8)
        x[: count // 2] += 100  # a far cluster, which a matrix product leaves in doubt
        with floats_made() as seen:
            found = minidgl.knn_graph(x.to(DEVICE), 3, dist=dist)
        assert seen.dtypes <= {torch.float32}
        assert_close(found.edges(), minidgl.knn_graph(x, 3, dist=dist).edges(), check_device=False)

    def test_a_product_of_sparse_matrices_leaves_float64_on_the_host(self):
        g = minidgl.to_simple(minidgl.rand_graph(9, 30))
        A = g.to(DEVICE).adj()
        with floats_made() as seen:
            product = A @ A
        assert seen.dtypes <= {torch.float32}
        assert_close(product.to_dense().cpu(), g.adj().to_dense().matrix_power(2))

    @pytest.mark.parametrize("name", [*LAYERS, *ZOO])
    def test_float32_stays_so_and_repeats_with_deterministic_algorithms(self, name):
        step = float32_step(name)
        torch.use_deterministic_algorithms(True)
        try:
            with floats_made() as seen:
                first = step()
            assert_close(step(), first, rtol=0, atol=0)
        finally:
            torch.use_deterministic_algorithms(False)
        assert seen.dtypes <= {torch.float32}
        assert not NEVER_DETERMINISTIC & seen.names

    def test_tiles(self):
        """At the size from which a device computes dense messages in tiles: 512 MB on the edges."""
        g, x = minidgl.rand_graph(2**12, 2**20).to(DEVICE), torch.randn(2**12, 2).to(DEVICE)
        mlp = torch.nn.Sequential(torch.nn.Linear(4, 129), torch.nn.Tanh(), torch.nn.Linear(129, 2))
        mlp, results, g.ndata["x"] = mlp.to(DEVICE), [], x.requires_grad_()

        def message(edges):
            return {"m": mlp(torch.cat([edges.src["x"], edges.dst["x"]], 1)).sin()}

        for lowering in "off", "on":
            with minidgl.config.using(lowering=lowering):
                results.append(with_gradients(sent(message, fn.mean, g), x))
        assert record.last().tiles
        assert_close(*results, rtol=1e-4, atol=1e-4)

    @only_cuda
    def test_the_check_of_lowering(self):
        with minidgl.config.using(lowering="check"):
            same(partial(zoo_layer, "GCN", dtype=torch.float32), rtol=1e-4, atol=1e-4)

    @pytest.mark.usefixtures("both_backends")
    @pytest.mark.parametrize(
        ("name", "kind"), [(name, kind) for name in LAYERS for kind in LAYERS[name].graphs[:2]]
    )
    def test_layers(self, name, kind):
        def work(device):
            g, layer = library.build(minidgl, kind).to(device), LAYERS[name].make(nn)
            args = moved(library.arguments(LAYERS[name], kind), device)
            layer.to(device, torch.float64).train("drop" not in name and "appnp" not in name)
            result = with_gradients(layer(g, *args), args, list(layer.parameters()))
            if name in CORE:
                with no_waiting():
                    with_gradients(layer(g, *args), args)
            return result

        same(work)

    @pytest.mark.usefixtures("both_backends")
    @pytest.mark.parametrize("name", OTHER_LAYERS)
    def test_other_layers(self, name):
        same(lambda device: OTHER_LAYERS[name](example(device)))

    def test_no_layer_is_left_out(self):
        tested = {type(case.make(nn)).__name__ for case in LAYERS.values()} | set(OTHER_LAYERS)
        assert {name for name, _ in inspect.getmembers(nn, inspect.isclass)} == tested

    def test_a_checkpoint_sees_the_scope_that_backward_was_called_in(self):
        g, threads = minidgl.graph(([0, 1, 2], [1, 2, 0])).to(DEVICE), set()

        def layer(x):
            threads.add(threading.get_ident())
            with g.local_scope():
                g.ndata["h"] = x
                g.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "h"))
                return g.ndata["h"].square()

        g.edata["w"] = torch.ones(3, 1).to(DEVICE)
        x = torch.ones(3, 1).to(DEVICE).requires_grad_()
        with g.local_scope():
            g.edata["w"] = g.edata["w"] * 3
            checkpoint(layer, x, use_reentrant=False).sum().backward()
        assert x.grad.cpu().flatten().tolist() == [18] * 3 and len(threads) == 2

    def test_dropout_of_attention(self):
        g, layer = example(DEVICE), nn.GATConv(3, 2, 2, attn_drop=0.5, **ZERO).to(DEVICE)
        assert not torch.equal(layer(g, g.ndata["x"]), layer(g, g.ndata["x"]))

    @pytest.mark.parametrize("graph_too", [False, True])
    @pytest.mark.parametrize("name", SAMPLERS)
    def test_data_loader(self, name, graph_too):
        def work(device):
            g = example(device if graph_too else "cpu")
            options = {"device": device, "batch_size": 5, "shuffle": True}
            return list(dataloading.DataLoader(g, g.nodes(), SAMPLERS[name], **options))

        same(work)

    def test_data_loader_moves_the_sizes_of_a_batch(self):
        def work(device):
            loader = dataloading.DataLoader(example("cpu"), [3, 1], Batches(), device, batch_size=2)
            return [calls.sizes(g) for g in loader]

        same(work)

    def test_graph_loader(self):
        def work(device):
            loader = dataloading.GraphDataLoader([example(device)] * 3, batch_size=2)
            return [(calls.sizes(g), minidgl.sum_nodes(g, "x")) for g in loader]

        same(work)

    def test_explain(self):
        def work(device):
            g, layer = example(device), nn.GATConv(3, 2, 2, **ZERO).to(device)
            found = [
                minidgl.explain(g, calls.message, calls.reduce, calls.update, node=1),
                minidgl.explain(layer, g, g.ndata["x"], node=1),
            ]
            assert all("<html" in x.html() for x in found)
            # What follows is the schedule, which the compiler makes for the device.
            return [len(str(x).rpartition("Route:")[0].splitlines()) for x in found]

        same(work)

    def test_check_layer(self):
        layer = nn.SAGEConv(3, 2, "mean").to(DEVICE)
        minidgl.check_layer(layer, 3).require()
        assert not minidgl.check_layer(layer, 3, nn.SAGEConv(3, 2, "gcn").to(DEVICE))

    @pytest.mark.parametrize(  # two of them make their features sparse
        "name", ["sgc", *[pytest.param(name, marks=only_cuda) for name in ("gcn", "custom_layer")]]
    )
    def test_examples_learn(self, name, monkeypatch, capsys):
        monkeypatch.setattr(sys, "argv", [name, "--dataset", "karate", "--device", DEVICE])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert float(capsys.readouterr().out.split("seed 0: ")[1].split("%")[0]) > 75

    def test_fastgcn_example(self):
        g, classes = demo.load("karate")
        g.ndata["val_mask"] = g.ndata["test_mask"] = g.nodes() % 4 == 2
        g.ndata["train_mask"] = ~g.ndata["test_mask"]
        assert fastgcn.train(g.to(DEVICE), classes) > 75

    def test_graphsage_example(self):
        g = demo.load("karate")[0]
        args = SimpleNamespace(checkpoint=None, batch_size=64, workers=0, epochs=10)
        model = graphsage.train(g, args, torch.device(DEVICE), False)
        labels = model.predict(g, g.ndata["feat"], DEVICE).argmax(1)
        assert (labels == g.ndata["label"]).float().mean() > 0.75

    def test_lightgcn_example(self):
        likes = minidgl.graph(([0, 0, 1], [2, 3, 4]), num_nodes=30).to_bidirected()
        smoothed, test = torch.randn(30, 4), torch.tensor([[0, 1], [7, 9]])
        same(lambda device: lightgcn.evaluate(likes.to(device), smoothed.to(device), 2, test))
        users, liked, others = lightgcn.triples(likes := likes.to(DEVICE), 2).T
        assert likes.has_edges_between(users, liked).all()
        assert not likes.has_edges_between(users, others).any()
