"""Published layers, written from their formulas with custom message and reduce functions.

To add one, subclass `Layer`. `forward(g, h, e)` may use only DGL's API and plain torch: the
same code runs on minidgl and on DGL. Where built-ins can express the layer, `builtin(g, h, e)`
is the same layer written with them. The caller opens a `local_scope` around either.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import minidgl.function as fn
from benchmarks import HEADS
from minidgl.ops import copy_u, edge_softmax

ZOO = {}


class Layer(nn.Module):
    """Built as `Layer(width)`. `h` is `(nodes, width)`; `e` is `(edges, width)` or None."""

    width = 32  # at which it is timed
    edge_features = False  # whether it is given `e`
    builtin = None

    def __init_subclass__(cls):
        ZOO[cls.__name__] = cls


def mlp(n_in, n_hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.ReLU(), nn.Linear(n_hidden, n_out))


class GCN(Layer):
    """Kipf and Welling, 2017: h_v = ReLU(W Σ h_u / √(d_u d_v))."""

    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, g, h, e):
        def message(edges):
            return {"m": edges.src["h"] * edges.src["norm"]}

        def reduce(nodes):
            return {"h": torch.sum(nodes.mailbox["m"], dim=1) * nodes.data["norm"]}

        g.ndata["h"] = h
        g.ndata["norm"] = g.in_degrees().float().pow(-0.5).unsqueeze(1)
        g.update_all(message, reduce)
        return F.relu(self.linear(g.ndata["h"]))

    def builtin(self, g, h, e):
        norm = g.in_degrees().float().pow(-0.5).unsqueeze(1)
        g.ndata["h"] = h * norm
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
        return F.relu(self.linear(g.ndata["h"] * norm))


class SAGEMean(Layer):
    """Hamilton et al., 2017: h_v = ReLU(W [h_v ‖ mean h_u])."""

    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(2 * width, width)

    def forward(self, g, h, e):
        g.ndata["h"] = h
        g.update_all(
            lambda edges: {"m": edges.src["h"]},
            lambda nodes: {"neigh": nodes.mailbox["m"].mean(1)},
        )
        return self.linear(torch.cat([h, g.ndata["neigh"]], 1)).relu()

    def builtin(self, g, h, e):
        g.ndata["h"] = h
        g.update_all(fn.copy_u("h", "m"), fn.mean("m", "neigh"))
        return self.linear(torch.cat([h, g.ndata["neigh"]], 1)).relu()


class SAGEPool(Layer):
    """Hamilton et al., 2017: h_v = W [h_v ‖ max ReLU(W_pool h_u + b)]."""

    def __init__(self, width):
        super().__init__()
        self.pool, self.linear = nn.Linear(width, width), nn.Linear(2 * width, width)

    def message(self, edges):
        return {"m": F.relu(self.pool(edges.src["h"]))}

    def reduce(self, nodes):
        pooled, _ = torch.max(nodes.mailbox["m"], dim=1)
        return {"neigh": pooled}

    def forward(self, g, h, e):
        g.ndata["h"] = h
        g.update_all(self.message, self.reduce)
        return self.linear(torch.cat((h, g.ndata["neigh"]), dim=-1))

    def builtin(self, g, h, e):
        g.ndata["p"] = F.relu(self.pool(h))
        g.update_all(fn.copy_u("p", "m"), fn.max("m", "neigh"))
        return self.linear(torch.cat((h, g.ndata["neigh"]), dim=-1))


class GAT(Layer):
    """Veličković et al., 2018: h_v = Σ softmax(LeakyReLU(a·[z_u ‖ z_v])) z_u, with z = W h."""

    def __init__(self, width):
        super().__init__()
        self.project = nn.Linear(width, width, bias=False)
        self.a = nn.Linear(2 * width, 1, bias=False)

    def score(self, edges):
        pair = torch.cat([edges.src["z"], edges.dst["z"]], dim=1)
        return {"score": F.leaky_relu(self.a(pair), 0.2)}

    def message(self, edges):
        return {"z": edges.src["z"], "score": edges.data["score"]}

    def reduce(self, nodes):
        alpha = F.softmax(nodes.mailbox["score"], dim=1)
        return {"h": torch.sum(alpha * nodes.mailbox["z"], dim=1)}

    def forward(self, g, h, e):
        g.ndata["z"] = self.project(h)
        g.apply_edges(self.score)
        g.update_all(self.message, self.reduce)
        return g.ndata["h"]

    def builtin(self, g, h, e):
        g.ndata["z"] = z = self.project(h)
        g.ndata["left"], g.ndata["right"] = (z @ a for a in self.a.weight.T.chunk(2))
        g.apply_edges(fn.u_add_v("left", "right", "score"))
        g.edata["alpha"] = edge_softmax(g, F.leaky_relu(g.edata["score"], 0.2))
        g.update_all(fn.u_mul_e("z", "alpha", "m"), fn.sum("m", "h"))
        return g.ndata["h"]


class GATv2(Layer):
    """Brody et al., 2022: as GAT, with heads and the score a·LeakyReLU(W_l h_u + W_r h_v)."""

    def __init__(self, width):
        super().__init__()
        size = max(width // HEADS, 1)
        self.left, self.right = nn.Linear(width, HEADS * size), nn.Linear(width, HEADS * size)
        self.a = nn.Parameter(torch.randn(HEADS, size) / size**0.5)
        self.act = nn.LeakyReLU(0.2)

    def project(self, g, h):
        g.ndata["l"] = self.left(h).view(len(h), HEADS, -1)
        g.ndata["r"] = self.right(h).view(len(h), HEADS, -1)

    def forward(self, g, h, e):
        def message(edges):
            score = (self.act(edges.src["l"] + edges.dst["r"]) * self.a).sum(-1)
            return {"value": edges.src["l"], "score": score}

        def reduce(nodes):
            alpha = nodes.mailbox["score"].softmax(1).unsqueeze(-1)
            return {"h": (nodes.mailbox["value"] * alpha).sum(1)}

        self.project(g, h)
        g.update_all(message, reduce)
        return g.ndata["h"].flatten(1)

    def builtin(self, g, h, e):
        self.project(g, h)
        g.apply_edges(fn.u_add_v("l", "r", "both"))
        score = (self.act(g.edata["both"]) * self.a).sum(-1, keepdim=True)
        g.edata["alpha"] = edge_softmax(g, score)
        g.update_all(fn.u_mul_e("l", "alpha", "m"), fn.sum("m", "h"))
        return g.ndata["h"].flatten(1)


class GIN(Layer):
    """Xu et al., 2019: h_v = MLP((1 + ε) h_v + Σ h_u)."""

    def __init__(self, width):
        super().__init__()
        self.mlp, self.eps = mlp(width, width, width), nn.Parameter(torch.zeros(1))

    def forward(self, g, h, e):
        def reduce(nodes):
            return {"h": (1 + self.eps) * nodes.data["h"] + nodes.mailbox["m"].sum(dim=1)}

        g.ndata["h"] = h
        g.update_all(lambda edges: {"m": edges.src["h"]}, reduce)
        return self.mlp(g.ndata["h"])

    def builtin(self, g, h, e):
        g.ndata["h"] = h
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "total"))
        return self.mlp((1 + self.eps) * h + g.ndata["total"])


class GINE(Layer):
    """Hu et al., 2020: h_v = MLP(h_v + Σ ReLU(h_u + e_uv))."""

    edge_features = True

    def __init__(self, width):
        super().__init__()
        self.mlp = mlp(width, width, width)

    def forward(self, g, h, e):
        g.ndata["h"], g.edata["e"] = h, e
        g.update_all(
            lambda edges: {"m": torch.relu(edges.src["h"] + edges.data["e"])},
            lambda nodes: {"total": nodes.mailbox["m"].sum(-2)},
            lambda nodes: {"h": self.mlp(nodes.data["h"] + nodes.data["total"])},
        )
        return g.ndata["h"]

    def builtin(self, g, h, e):
        g.ndata["h"], g.edata["e"] = h, e
        g.apply_edges(fn.u_add_e("h", "e", "m"))
        g.edata["m"] = g.edata["m"].relu()
        g.update_all(fn.copy_e("m", "m"), fn.sum("m", "total"))
        return self.mlp(h + g.ndata["total"])


class PNA(Layer):
    """Corso et al., 2020: mean, max, min and deviation of M [h_u ‖ h_v], scaled by the degree."""

    delta = 2.0  # the mean of log(degree + 1) in training

    def __init__(self, width):
        super().__init__()
        self.M, self.U = nn.Linear(2 * width, width), nn.Linear(13 * width, width)

    def message(self, edges):
        return {"m": self.M(torch.cat([edges.src["h"], edges.dst["h"]], dim=-1))}

    def reduce(self, nodes):
        m = nodes.mailbox["m"]
        mean = m.mean(dim=1)
        std = torch.sqrt(F.relu((m**2).mean(dim=1) - mean**2) + 1e-5)
        stats = torch.cat([mean, m.max(dim=1)[0], m.min(dim=1).values, std], dim=1)
        scale = np.log(m.size(1) + 1) / self.delta
        return {"stats": torch.cat([stats, stats * scale, stats / scale], dim=1)}

    def forward(self, g, h, e):
        g.ndata["h"] = h
        g.update_all(self.message, self.reduce)
        return self.U(torch.cat([h, g.ndata["stats"]], dim=1))

    def builtin(self, g, h, e):
        def over_sources(x, reduce):
            g.ndata["x"] = x
            g.update_all(fn.copy_u("x", "m"), reduce("m", "y"))
            return g.ndata["y"]

        # The destination's part of a message is the same in its whole mailbox.
        w_src, w_dst = self.M.weight.chunk(2, dim=1)
        u, v = F.linear(h, w_src), F.linear(h, w_dst, self.M.bias)
        mean, high, low = (over_sources(u, reduce) for reduce in (fn.mean, fn.max, fn.min))
        std = torch.sqrt(F.relu(over_sources(u**2, fn.mean) - mean**2) + 1e-5)
        stats = torch.cat([mean + v, high + v, low + v, std], dim=1)
        scale = torch.log(g.in_degrees()[:, None] + 1) / self.delta
        return self.U(torch.cat([h, stats, stats * scale, stats / scale], dim=1))


class EdgeConv(Layer):
    """Wang et al., 2019: h_v = max ReLU(Θ (h_u − h_v) + Φ h_v)."""

    def __init__(self, width):
        super().__init__()
        self.theta, self.phi = nn.Linear(width, width, bias=False), nn.Linear(width, width)

    def forward(self, g, h, e):
        def message(edges):
            difference = edges.src["x"] - edges.dst["x"]
            return {"m": F.relu(self.theta(difference) + self.phi(edges.dst["x"]))}

        g.ndata["x"] = h
        g.update_all(message, lambda nodes: {"x": nodes.mailbox["m"].amax(1)})
        return g.ndata["x"]

    def builtin(self, g, h, e):
        # Θ stays on the edges: Θ h_u − Θ h_v cancels badly for close points.
        g.ndata["x"] = h
        g.apply_edges(fn.u_sub_v("x", "x", "difference"))
        g.edata["m"] = self.theta(g.edata["difference"])
        g.update_all(fn.copy_e("m", "m"), fn.max("m", "x"))
        return F.relu(g.ndata["x"] + self.phi(h))


class GatedGCN(Layer):
    """Bresson and Laurent, 2017, normalised: h_v = ReLU(U h_v + Σ η V h_u / Σ η).

    The gate is η = σ(A h_u + B h_v).
    """

    def __init__(self, width):
        super().__init__()
        self.A, self.B, self.U, self.V = (nn.Linear(width, width) for _ in range(4))

    def message(self, edges):
        gate = torch.sigmoid(edges.src["Ah"] + edges.dst["Bh"])
        return {"gate": gate, "Vh": edges.src["Vh"]}

    def reduce(self, nodes):
        gate, values = nodes.mailbox["gate"], nodes.mailbox["Vh"]
        return {"h": torch.sum(gate * values, 1) / (torch.sum(gate, 1) + 1e-6)}

    def forward(self, g, h, e):
        g.ndata.update({"Ah": self.A(h), "Bh": self.B(h), "Vh": self.V(h)})
        g.update_all(self.message, self.reduce)
        return F.relu(self.U(h) + g.ndata["h"])

    def builtin(self, g, h, e):
        g.ndata.update({"Ah": self.A(h), "Bh": self.B(h), "Vh": self.V(h)})
        g.apply_edges(fn.u_add_v("Ah", "Bh", "gate"))
        g.edata["gate"] = torch.sigmoid(g.edata["gate"])
        g.update_all(fn.u_mul_e("Vh", "gate", "m"), fn.sum("m", "top"))
        g.update_all(fn.copy_e("gate", "m"), fn.sum("m", "bottom"))
        return F.relu(self.U(h) + g.ndata["top"] / (g.ndata["bottom"] + 1e-6))


class MPNN(Layer):
    """Gilmer et al., 2017: h_v = GRU(Σ A(e_uv) h_u, h_v), where A(e) is a matrix."""

    width = 8  # A holds width² numbers an edge
    edge_features = True

    def __init__(self, width):
        super().__init__()
        self.A, self.gru = mlp(width, width, width * width), nn.GRUCell(width, width)

    def forward(self, g, h, e):
        width = h.shape[1]

        def message(edges):
            matrix = self.A(edges.data["e"]).view(-1, width, width)
            return {"m": torch.bmm(matrix, edges.src["h"].unsqueeze(2)).squeeze(2)}

        g.ndata["h"], g.edata["e"] = h, e
        g.update_all(message, lambda nodes: {"total": nodes.mailbox["m"].sum(axis=1)})
        return self.gru(g.ndata["total"], h)

    def builtin(self, g, h, e):
        width = h.shape[1]
        g.ndata["h"], g.edata["A"] = h.unsqueeze(1), self.A(e).view(-1, width, width)
        g.update_all(fn.u_mul_e("h", "A", "m"), fn.sum("m", "total"))
        return self.gru(g.ndata["total"].sum(2), h)


class Transformer(Layer):
    """Shi et al., 2021: h_v = W h_v + Σ softmax(q_v·k_u / √d) v_u, for each head."""

    def __init__(self, width):
        super().__init__()
        self.size = max(width // HEADS, 1)
        self.q, self.k, self.v, self.skip = (nn.Linear(width, HEADS * self.size) for _ in range(4))

    def project(self, g, h):
        for name in "qkv":
            g.ndata[name] = getattr(self, name)(h).view(-1, HEADS, self.size)

    def forward(self, g, h, e):
        def message(edges):
            score = torch.einsum("ehd,ehd->eh", edges.dst["q"], edges.src["k"])
            return {"score": score / math.sqrt(self.size), "v": edges.src["v"]}

        def reduce(nodes):
            alpha = torch.softmax(nodes.mailbox["score"], dim=1)
            return {"h": torch.einsum("nmh,nmhd->nhd", alpha, nodes.mailbox["v"])}

        self.project(g, h)
        g.update_all(message, reduce)
        return self.skip(h) + g.ndata["h"].flatten(1)

    def builtin(self, g, h, e):
        self.project(g, h)
        g.apply_edges(fn.u_dot_v("k", "q", "score"))
        g.edata["alpha"] = edge_softmax(g, g.edata["score"] / math.sqrt(self.size))
        g.update_all(fn.u_mul_e("v", "alpha", "m"), fn.sum("m", "h"))
        return self.skip(h) + g.ndata["h"].flatten(1)


class EGNN(Layer):
    """Satorras et al., 2021: m = φ(h_v, h_u, |x_v − x_u|²) moves both features and positions."""

    width = 16

    def __init__(self, width):
        super().__init__()
        self.edge = nn.Sequential(
            nn.Linear(2 * width + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.step, self.node = nn.Linear(width, 1), mlp(2 * width, width, width)

    def message(self, edges):
        offset = edges.dst["x"] - edges.src["x"]
        distance = offset.pow(2).sum(dim=1, keepdim=True)
        m = self.edge(torch.cat([edges.dst["h"], edges.src["h"], distance], dim=1))
        return {"m": m, "shift": offset * self.step(m)}

    def reduce(self, nodes):
        moved = nodes.data["x"] + nodes.mailbox["shift"].mean(dim=1)
        return {"total": nodes.mailbox["m"].sum(dim=1), "x": moved}

    def forward(self, g, h, e):
        g.ndata["h"], g.ndata["x"] = h, h[:, :3]
        g.update_all(self.message, self.reduce)
        return torch.cat([self.node(torch.cat([h, g.ndata["total"]], 1)), g.ndata["x"]], 1)


class SchNet(Layer):
    """Schütt et al., 2017: h_v = Σ W h_u ∘ filter(exp(−γ (|x_u − x_v| − μ)²))."""

    width = 16

    def __init__(self, width):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, 5, width))
        self.linear = nn.Linear(width, width)
        self.filter = nn.Sequential(nn.Linear(width, width), nn.Softplus(), nn.Linear(width, width))

    def forward(self, g, h, e):
        def message(edges):
            distance = torch.norm(edges.src["x"] - edges.dst["x"], dim=-1, keepdim=True)
            basis = torch.exp(-2 * (distance - self.centres) ** 2)
            return {"m": self.linear(edges.src["h"]) * self.filter(basis)}

        g.ndata["h"], g.ndata["x"] = h, h[:, :3]
        g.update_all(message, lambda nodes: {"h": torch.sum(nodes.mailbox["m"], 1)})
        return g.ndata["h"]


class PageRank(Layer):
    """Page et al., 1999, one step for each column: r_v = 0.15 / n + 0.85 Σ r_u / d_u."""

    def __init__(self, width):
        super().__init__()

    def forward(self, g, h, e):
        count = g.num_nodes()
        g.ndata["rank"], g.ndata["degree"] = h, g.out_degrees()
        g.update_all(
            lambda edges: {"share": edges.src["rank"] / edges.src["degree"].view(-1, 1)},
            lambda nodes: {"rank": 0.15 / count + 0.85 * nodes.mailbox["share"].sum(1)},
        )
        return g.ndata["rank"]

    def builtin(self, g, h, e):
        g.ndata["share"] = h / g.out_degrees().view(-1, 1)
        g.update_all(fn.copy_u("share", "m"), fn.sum("m", "total"))
        return 0.15 / g.num_nodes() + 0.85 * g.ndata["total"]


class AGNN(Layer):
    """Thekumparampil et al., 2018: h_v = Σ softmax(β cos(h_v, h_u)) h_u."""

    def __init__(self, width):
        super().__init__()
        self.beta = nn.Parameter(torch.tensor(1.0))

    def forward(self, g, h, e):
        def message(edges):
            cosine = F.cosine_similarity(edges.src["h"], edges.dst["h"], dim=-1)
            return {"score": self.beta * cosine, "h": edges.src["h"]}

        def reduce(nodes):
            weights = F.softmax(nodes.mailbox["score"], dim=1)
            return {"h": torch.bmm(weights.unsqueeze(1), nodes.mailbox["h"]).squeeze(1)}

        g.ndata["h"] = h
        g.update_all(message, reduce)
        return g.ndata["h"]

    def builtin(self, g, h, e):
        g.ndata["h"], g.ndata["unit"] = h, F.normalize(h, dim=-1)
        g.apply_edges(fn.u_dot_v("unit", "unit", "cosine"))
        g.edata["weight"] = edge_softmax(g, self.beta * g.edata["cosine"])
        g.update_all(fn.u_mul_e("h", "weight", "m"), fn.sum("m", "h"))
        return g.ndata["h"]


class CGCNN(Layer):
    """Xie and Grossman, 2018: h_v += Σ σ(W_f z) ∘ softplus(W_s z), with z = [h_v ‖ h_u]."""

    def __init__(self, width):
        super().__init__()
        self.gate, self.core = nn.Linear(2 * width, width), nn.Linear(2 * width, width)

    def forward(self, g, h, e):
        def message(edges):
            z = torch.cat((edges.dst["h"], edges.src["h"]), 1)
            return {"m": self.gate(z).sigmoid() * F.softplus(self.core(z))}

        g.ndata["h"] = h
        g.update_all(message, lambda nodes: {"h": nodes.data["h"] + nodes.mailbox["m"].sum(1)})
        return g.ndata["h"]


class DeeperGCN(Layer):
    """Li et al., 2020: h_v = MLP(h_v + Σ softmax(β m) ∘ m), with m = ReLU(h_u) + ε."""

    def __init__(self, width):
        super().__init__()
        self.beta, self.mlp = nn.Parameter(torch.ones(1)), mlp(width, width, width)

    def forward(self, g, h, e):
        def reduce(nodes):
            m = nodes.mailbox["m"]
            return {"total": (torch.softmax(m * self.beta, dim=1) * m).sum(dim=1)}

        g.ndata["h"] = h
        g.update_all(lambda edges: {"m": F.relu(edges.src["h"]) + 1e-7}, reduce)
        return self.mlp(h + g.ndata["total"])

    def builtin(self, g, h, e):
        g.ndata["m"] = F.relu(h) + 1e-7
        g.edata["weight"] = edge_softmax(g, copy_u(g, g.ndata["m"] * self.beta))
        g.update_all(fn.u_mul_e("m", "weight", "m"), fn.sum("m", "total"))
        return self.mlp(h + g.ndata["total"])


class FiLM(Layer):
    """Brockschmidt, 2020: h_v = mean ReLU(γ_v ∘ W h_u + β_v), with [γ ‖ β] = F h_v."""

    def __init__(self, width):
        super().__init__()
        self.linear, self.film = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width)

    def forward(self, g, h, e):
        def message(edges):
            gamma, beta = self.film(edges.dst["h"]).chunk(2, dim=-1)
            return {"m": F.relu(gamma * self.linear(edges.src["h"]) + beta)}

        def reduce(nodes):
            mailbox = nodes.mailbox["m"]
            return {"h": mailbox.sum(dim=1) / mailbox.shape[1]}

        g.ndata["h"] = h
        g.update_all(message, reduce)
        return g.ndata["h"]


class FAGCN(Layer):
    """Bo et al., 2021: h_v = ε h_v + Σ tanh(g·[h_v ‖ h_u]) / √(d_u d_v) h_u."""

    def __init__(self, width):
        super().__init__()
        self.gate = nn.Linear(2 * width, 1)

    def forward(self, g, h, e):
        def weigh(edges):
            sign = torch.tanh(self.gate(torch.cat([edges.dst["h"], edges.src["h"]], 1))).squeeze()
            return {"weight": sign / (edges.src["degree"] * edges.dst["degree"]).sqrt()}

        g.ndata["h"], g.ndata["degree"] = h, g.in_degrees().float()
        g.apply_edges(weigh)
        g.update_all(
            lambda edges: {"m": edges.data["weight"].unsqueeze(1) * edges.src["h"]},
            lambda nodes: {"h": 0.3 * nodes.data["h"] + torch.sum(nodes.mailbox["m"], dim=1)},
        )
        return g.ndata["h"]

    def builtin(self, g, h, e):
        for_dst, for_src = self.gate.weight[0].chunk(2)
        g.ndata.update({"h": h, "u": h @ for_src, "v": h @ for_dst + self.gate.bias})
        g.ndata["norm"] = g.in_degrees().float().rsqrt()
        g.apply_edges(fn.u_add_v("u", "v", "gate"))
        g.apply_edges(fn.u_mul_v("norm", "norm", "norm"))
        g.edata["weight"] = g.edata["gate"].tanh() * g.edata["norm"]
        g.update_all(fn.u_mul_e("h", "weight", "m"), fn.sum("m", "total"))
        return 0.3 * h + g.ndata["total"]


class TreeLSTM(Layer):
    """Tai et al., 2015, child-sum: c_v = i ∘ u + Σ σ(W_f x_v + U_f h_k) ∘ c_k."""

    def __init__(self, width):
        super().__init__()
        self.iou, self.W, self.U = (nn.Linear(width, n * width) for n in (3, 1, 1))

    def reduce(self, nodes):
        children, cells = nodes.mailbox["h"], nodes.mailbox["c"]
        forget = torch.sigmoid(self.W(nodes.data["h"]).unsqueeze(1) + self.U(children))
        return {"iou": self.iou(children.sum(1)), "c": (forget * cells).sum(1)}

    def update(self, nodes):
        i, o, u = torch.chunk(nodes.data["iou"], 3, 1)
        return {"h": o.sigmoid() * torch.tanh(i.sigmoid() * u.tanh() + nodes.data["c"])}

    def forward(self, g, h, e):
        g.ndata["h"], g.ndata["c"] = h, h.tanh()
        g.update_all(lambda e: {"h": e.src["h"], "c": e.src["c"]}, self.reduce, self.update)
        return g.ndata["h"]


class MRConv(Layer):
    """Li et al., 2019: h_v = W [h_v ‖ max(h_u − h_v)]."""

    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(2 * width, width)

    def forward(self, g, h, e):
        def reduce(nodes):
            relative = nodes.mailbox["m"] - nodes.data["h"][:, None, :]
            return {"out": self.linear(torch.cat([nodes.data["h"], relative.max(1)[0]], -1))}

        g.ndata["h"] = h
        g.update_all(lambda edges: {"m": edges.src["h"]}, reduce)
        return g.ndata["out"]

    def builtin(self, g, h, e):
        g.ndata["h"] = h
        g.update_all(fn.u_sub_v("h", "h", "m"), fn.max("m", "relative"))
        return self.linear(torch.cat([h, g.ndata["relative"]], -1))
