"""Published models of meshes and of large graphs, written as for DGL, on generated inputs."""

import dgl
import dgl.function as fn
import numpy as np
import torch
from dgl.nn import EdgeConv
from dgllife import model as zoo
from scipy.spatial import Delaunay
from torch import nn


def mlp(inputs, width, outputs, norm=True):
    layers = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, outputs), *[nn.LayerNorm(outputs)] * norm)


class MeshStep(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.edge, self.node = mlp(3 * width, width, width), mlp(2 * width, width, width)

    def message(self, edges):
        joined = torch.cat([edges.data["e"], edges.src["h"], edges.dst["h"]], 1)
        return {"e": edges.data["e"] + self.edge(joined)}

    def forward(self, g, h, e):
        with g.local_scope():
            g.ndata["h"], g.edata["e"] = h, e
            g.apply_edges(self.message)
            g.update_all(fn.copy_e("e", "m"), fn.sum("m", "total"))
            return h + self.node(torch.cat([h, g.ndata["total"]], 1)), g.edata["e"]


class MeshNet(nn.Module):
    """Pfaff et al. (2021), with 5 steps."""

    def __init__(self, width=128):
        super().__init__()
        self.nodes, self.edges = mlp(6, width, width), mlp(2, width, width)
        self.steps = nn.ModuleList(MeshStep(width) for _ in range(5))
        self.decode = mlp(width, width, 2, norm=False)

    def forward(self, g):
        h, e = self.nodes(g.ndata["h"]), self.edges(g.edata["e"])
        for step in self.steps:
            h, e = step(g, h, e)
        return self.decode(h)


def mesh(nodes):
    at = torch.rand(nodes, 2)
    starts, neighbours = Delaunay(at).vertex_neighbor_vertices
    g = dgl.graph((neighbours, np.arange(nodes).repeat(np.diff(starts))), idtype=torch.int64)
    u, v = g.edges()
    g.ndata["h"], g.edata["e"] = torch.randn(nodes, 6), at[u] - at[v]
    return g


def MeshGraphNet():
    meshes = [mesh(nodes) for nodes in (1800, 1900, 2000)]
    return MeshNet(), meshes, lambda model, meshes: model(dgl.batch(meshes))


class CloudNet(nn.Module):
    """Wang et al. (2019): each layer joins the points that are nearest in its own input."""

    def __init__(self, widths=(3, 64, 64, 128, 256)):
        super().__init__()
        self.layers = nn.ModuleList(map(EdgeConv, widths, widths[1:]))
        self.classify = mlp(sum(widths[1:]), 256, 40, norm=False)

    def forward(self, x):
        found = []
        for layer in self.layers:
            h = layer(dgl.knn_graph(x, 20), x.flatten(0, 1))
            found.append(x := nn.functional.leaky_relu(h, 0.2).unflatten(0, x.shape[:2]))
        return self.classify(torch.cat(found, 2).amax(1))


def DGCNN():
    clouds = list(torch.randn(4, 1024, 3))
    return CloudNet(), clouds, lambda model, clouds: model(torch.stack(clouds))


def citations(model, nodes=40_000):
    """Whole-graph training, with the mean degree and the features of ogbn-arxiv."""
    src, dst = (torch.rand(2, 7 * nodes) ** torch.tensor([[1], [2]]) * (nodes - 1)).long()
    g = dgl.add_self_loop(dgl.add_reverse_edges(dgl.graph((src, dst), num_nodes=nodes)))
    return model, [(g, torch.randn(nodes, 128))], lambda model, samples: model(*samples[0])


def GCN():
    return citations(zoo.GCN(128, [128, 128, 40], ["both"] * 3, residual=[False] * 3))


def GraphSAGE():
    return citations(zoo.GraphSAGE(128, [128, 128, 40]))


def GAT():
    return citations(zoo.GAT(128, [32, 32, 40], [4, 4, 1]))
