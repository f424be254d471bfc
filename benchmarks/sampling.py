"""Sampling, a mini-batch GraphSAGE epoch, and a LightGCN step."""

import warnings
from functools import partial
from itertools import cycle, islice, pairwise

import torch
import torch.nn.functional as F
from torch import nn

import minidgl
from benchmarks import ops, report
from benchmarks.harness import Case, Runner
from examples import lightgcn

FANOUTS, BATCH, HIDDEN, CLASSES = [5, 10, 15], 1024, 256, 47  # as is usual on ogbn-products
STEPS = 4  # batches in an epoch

warnings.filterwarnings("ignore", "Dataloader CPU affinity")


def three_hops(graph, width, **options):
    """One batch of blocks. Samples differ, so the check is on what they must have in common."""
    seeds, weights = torch.randperm(graph.n)[:BATCH], torch.rand(graph.m) + 0.1

    def runner(lib):
        g = graph.of(lib).local_var()
        g.edata["p"] = weights
        sampler = lib.dataloading.NeighborSampler(FANOUTS, **options)

        def check():
            reached = lib.dataloading.NeighborSampler([-1, -1]).sample_blocks(g, seeds[:8])[0]
            degrees = sampler.sample_blocks(g, seeds)[2][-1].in_degrees()
            return {"output": torch.cat([degrees, reached.sort().values / graph.n]).float()}

        return Runner(lambda: sampler.sample_blocks(g, seeds), check)

    return {name: runner(lib) for name, lib in ops.LIBS.items()}


def from_a_hub(call, graph, width):
    """Weighted draws among the 3M edges of one node, in either direction."""
    leaves, weights = torch.arange(1, 3_000_001), torch.rand(6_000_000)
    ends = torch.cat([leaves, 0 * leaves]), torch.cat([0 * leaves, leaves])

    def runner(lib):
        g = lib.graph(ends)
        g.edata["p"] = weights
        return Runner(lambda: {"output": call(lib.sampling, g).float()})

    return {name: runner(lib) for name, lib in ops.LIBS.items()}


HUB = {
    "20 weighted walks": lambda s, g: s.random_walk(g, [0] * 20, length=2, prob="p")[0][:, 2] + 1,
    "10 weighted neighbours": lambda s, g: s.sample_neighbors(g, [0], 10, prob="p").in_degrees([0]),
}


def sage(lib, width):
    torch.manual_seed(0)
    sizes = pairwise([width, HIDDEN, HIDDEN, CLASSES])
    return nn.ModuleList(lib.nn.SAGEConv(a, b, "mean") for a, b in sizes)


class FirstRows(torch.autograd.Function):
    """`h[:rows]`, without the gradient of fresh zeros, which is no part of a matrix product."""

    zeros = torch.zeros(0)

    @staticmethod
    def forward(ctx, h, rows):
        ctx.shape = h.shape
        return h[:rows]

    @staticmethod
    def backward(ctx, grad):
        if FirstRows.zeros.numel() < ctx.shape.numel():
            FirstRows.zeros = torch.zeros(2 * ctx.shape.numel())
        return FirstRows.zeros[: ctx.shape.numel()].view(ctx.shape), None


def dense_part(layer, rows, h):
    """The matrix products of a SAGEConv with this many destinations, and no messages."""
    own = FirstRows.apply(h, rows)
    narrows = layer.fc_neigh.in_features > layer.fc_neigh.out_features
    return layer.fc_self(own) + (layer.fc_neigh(h)[:rows] if narrows else layer.fc_neigh(own))


def forward(layers, blocks, h, call=nn.Module.__call__):
    for layer, block in zip(layers, blocks):
        h = call(layer, block, h)
        h = h if layer is layers[-1] else h.relu()
    return h


def sage_epoch(graph, width):
    """Sampling, gathering features, forward, backward and Adam. Floors have only dense layers."""
    x, y = torch.randn(graph.n, width), torch.randint(CLASSES, (graph.n,))
    seeds = torch.randperm(graph.n)[: STEPS * BATCH]

    def batches(lib, ids, fanouts):
        g = graph.of(lib).local_var()
        g.ndata["x"], g.ndata["y"] = x, y
        sampler = lib.dataloading.NeighborSampler(fanouts)
        for _, _, blocks in lib.dataloading.DataLoader(g, ids, sampler, batch_size=BATCH):
            yield blocks, blocks[0].srcdata["x"], blocks[-1].dstdata["y"]

    def epoch(layers, optimizer, batches, **how):
        for blocks, h, labels in batches():
            optimizer.zero_grad()
            F.cross_entropy(forward(layers, blocks, h, **how), labels).backward()
            optimizer.step()

    def trainer(lib, batches, **how):
        layers = sage(lib, width)
        return partial(epoch, layers, torch.optim.Adam(layers.parameters()), batches, **how)

    def check(lib):
        layers, [(blocks, h, labels)] = sage(lib, width), batches(lib, seeds[:4], [-1] * 3)
        out = forward(layers, blocks, h)
        grads = torch.autograd.grad(F.cross_entropy(out, labels), list(layers.parameters()))
        return {"output": out.detach(), "parameters": grads}

    runners = {
        name: Runner(trainer(lib, partial(batches, lib, seeds, FANOUTS)), partial(check, lib))
        for name, lib in ops.LIBS.items()
    }
    # Real batches never repeat a shape, which costs the dense layers fresh memory and code.
    shapes = cycle(
        [
            ([block.num_dst_nodes() for block in blocks], x[: len(h)], labels)
            for blocks, h, labels in batches(minidgl, seeds.repeat(30), FANOUTS)
        ]
    )
    for name, lib in ("floor", ops.LIBS["dgl"]), ("floor of minidgl", minidgl):
        runners[name] = Runner(trainer(lib, lambda: islice(shapes, STEPS), call=dense_part))
    return runners


def lightgcn_step(graph, width):
    """The example's step, and the same with its layer on `torch.sparse.mm`."""
    data = lightgcn.GowallaDataset()
    g, hops = data[0], lightgcn.HOPS
    batch = lightgcn.triples(g, data.num_users)[: lightgcn.BATCH]
    start, (u, v) = 0.1 * torch.randn(g.num_nodes(), width), g.edges()
    values = (g.in_degrees()[u] * g.in_degrees()[v]).rsqrt()
    matrix = torch.sparse_coo_tensor(torch.stack([v, u]), values, check_invariants=True).coalesce()

    def by_matrix(matrix, x):
        layers = [x]
        for _ in range(hops):
            layers.append(torch.sparse.mm(matrix, layers[-1]))
        return torch.stack(layers).mean(0)

    def runner(smooth):
        x = nn.Parameter(start.clone())
        optimizer = torch.optim.Adam([x], 1e-3, fused=True)

        def step():
            optimizer.zero_grad()
            lightgcn.loss_of(out := smooth(x), x, batch).backward()
            optimizer.step()
            return {"output": out.detach(), "embeddings": x.grad}

        return Runner(step)

    return {
        "minidgl": runner(partial(lightgcn.LightGCN(hops), g)),
        "torch.sparse.mm": runner(partial(by_matrix, matrix)),
    }


def cases():
    large = "sparse:0 dense:0 gowalla:0"
    return [
        *ops.rows("three hops", "uniform", three_hops, large),
        *ops.rows("three hops", "with replacement", partial(three_hops, replace=True), "sparse:0"),
        *ops.rows("three hops", "weighted", partial(three_hops, prob="p"), "sparse:0"),
        *ops.rows(
            "GraphSAGE", "epoch", sage_epoch, "sparse:100 gowalla:100", kinked=True, effort=20
        ),
        *[Case("hub", k, "tiny", 0, partial(from_a_hub, HUB[k]), fixed=True) for k in HUB],
        Case("LightGCN", "step", "gowalla", lightgcn.WIDTH, lightgcn_step, effort=5, fixed=True),
    ]


def targets(rows):
    def pick(family):
        return [row for row in rows if row["family"] == family]

    yield "sampling three hops, vs DGL", "≥ 2", pick("three hops"), report.vs_dgl, min
    yield "weighted draws at a hub, vs DGL", "", pick("hub"), report.vs_dgl, min
    yield "GraphSAGE epoch, vs DGL", "", pick("GraphSAGE"), report.vs_dgl, min
    yield "… time outside its dense layers", "≥ 2", pick("GraphSAGE"), report.above_floor, min
    what, figure = "LightGCN step, vs torch.sparse.mm", partial(report.ratio, top=["torch"])
    yield what, "≥ 3", pick("LightGCN"), figure, min
