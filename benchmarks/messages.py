"""Messages with dense layers, written from their papers' formulas.

`message(u, v, e)` takes the fields of the source, the destination and the edge, and is the same
code for every library. `reducers` says how each of its results is reduced. Nodes have `h`,
positions `x` and `vec`. Edges have `e`, as wide as `h`; `a`, of 16 numbers; `kind`, `norm`, `time`.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

MESSAGES = {}
KINDS, BASIS = 14, 16


class Model(nn.Module):
    """Built as `Model(width)`."""

    widths = 64, 96  # on the large graph, and on molecules
    reads = "h"  # the fields that it needs
    reducers = (("m", "sum"),)

    def __init_subclass__(cls):
        MESSAGES[cls.__name__] = cls


def mlp(*sizes, act=nn.ReLU):
    layers = [x for a, b in zip(sizes, sizes[1:]) for x in (nn.Linear(a, b), act())]  # noqa: RUF007
    return nn.Sequential(*layers[:-1])


class Interaction(Model):
    """Battaglia et al., 2016: an MLP of [h_u ‖ h_v ‖ e]."""

    reads = "h e"

    def __init__(self, width):
        super().__init__()
        self.relation = mlp(3 * width, width, width)

    def message(self, u, v, e):
        return {"m": self.relation(torch.cat([u["h"], v["h"], e["e"]], dim=1))}


class MPNN(Model):
    """Gilmer et al., 2017: A(a) h_u, where a network gives each edge a matrix."""

    widths, reads, reducers = (24, 24), "h a", (("m", "mean"),)

    def __init__(self, width):
        super().__init__()
        self.width, self.A = width, mlp(BASIS, 32, width * width)

    def message(self, u, v, e):
        matrix = self.A(e["a"]).view(-1, self.width, self.width)
        return {"m": torch.bmm(matrix, u["h"].unsqueeze(2)).squeeze(2)}


class RGCN(Model):
    """Schlichtkrull et al., 2018: W_r h_u / c."""

    widths, reads = (32, 32), "h kind norm"

    def __init__(self, width):
        super().__init__()
        self.W = nn.Parameter(torch.randn(KINDS, width, width) / width**0.5)

    def message(self, u, v, e):
        return {"m": torch.bmm(u["h"].unsqueeze(1), self.W[e["kind"]]).squeeze(1) * e["norm"]}


class MeshGraphNet(Model):
    """Pfaff et al., 2021: three dense layers and LayerNorm, of [e ‖ h_u ‖ h_v]."""

    reads = "h e"

    def __init__(self, width):
        super().__init__()
        self.net = nn.Sequential(mlp(3 * width, width, width, width), nn.LayerNorm(width))

    def message(self, u, v, e):
        return {"m": self.net(torch.cat((e["e"], u["h"], v["h"]), dim=-1))}


class SchNet(Model):
    """Schütt et al., 2017: h_u ∘ filter(exp(−γ (|x_u − x_v| − μ)²))."""

    reads = "h x"

    def __init__(self, width):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, 5, 50))
        self.first, self.second = nn.Linear(50, width), nn.Linear(width, width)

    def message(self, u, v, e):
        distance = torch.norm(u["x"] - v["x"], dim=-1, keepdim=True)
        basis = torch.exp(-0.5 * (distance - self.centres) ** 2)
        return {"m": u["h"] * self.second(F.softplus(self.first(basis)) - math.log(2))}


class EGNN(Model):
    """Satorras et al., 2021: m = φ(h_v, h_u, |x_v − x_u|²) moves both features and positions."""

    reads, reducers = "h x", (("m", "sum"), ("shift", "mean"))

    def __init__(self, width):
        super().__init__()
        self.edge = nn.Sequential(mlp(2 * width + 1, width, width, act=nn.SiLU), nn.SiLU())
        self.step = mlp(width, width, 1, act=nn.SiLU)

    def message(self, u, v, e):
        offset = v["x"] - u["x"]
        m = self.edge(torch.cat([v["h"], u["h"], offset.pow(2).sum(1, keepdim=True)], dim=1))
        return {"m": m, "shift": offset * self.step(m)}


class CGCNN(Model):
    """Xie and Grossman, 2018: σ(W_f z) ∘ softplus(W_s z), with z = [h_v ‖ h_u ‖ a]."""

    reads = "h a"

    def __init__(self, width):
        super().__init__()
        self.gate, self.core = (nn.Linear(2 * width + BASIS, width) for _ in range(2))

    def message(self, u, v, e):
        z = torch.hstack([v["h"], u["h"], e["a"]])
        return {"m": torch.sigmoid(self.gate(z)) * F.softplus(self.core(z))}


class PaiNN(Model):
    """Schütt et al., 2021: φ(h_u) ∘ W(sin(nπr/c) / r) f_cut(r) moves scalars and vectors."""

    widths, reads, reducers = (32, 48), "h x vec", (("s", "sum"), ("vec", "sum"))
    cutoff = 8.0

    def __init__(self, width):
        super().__init__()
        self.register_buffer("waves", torch.arange(1, 21) * math.pi / self.cutoff)
        self.phi, self.filter = mlp(width, width, 3 * width, act=nn.SiLU), nn.Linear(20, 3 * width)

    def message(self, u, v, e):
        offset = u["x"] - v["x"]
        r = offset.norm(dim=1, keepdim=True)
        fade = 0.5 * (torch.cos(math.pi * r / self.cutoff) + 1)
        gates = self.phi(u["h"]) * self.filter(torch.sin(r * self.waves) / r) * fade
        s, along, across = gates.chunk(3, dim=-1)
        vec = u["vec"] * along.unsqueeze(1) + (offset / r).unsqueeze(2) * across.unsqueeze(1)
        return {"s": s, "vec": vec}


class DGCNN(Model):
    """Wang et al., 2019: the maximum of an MLP of [h_v ‖ h_u − h_v]."""

    reducers = (("m", "max"),)

    def __init__(self, width):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2 * width, width), nn.LeakyReLU(0.2))

    def message(self, u, v, e):
        return {"m": self.net(torch.cat([v["h"], u["h"] - v["h"]], dim=1))}


class CompGCN(Model):
    """Vashishth et al., 2020: W_dir (h_u ∘ z_r), where half of the relations are inverses."""

    widths, reads = (32, 32), "h kind norm"

    def __init__(self, width):
        super().__init__()
        self.relations = nn.Embedding(KINDS, width)
        self.W = nn.Parameter(torch.randn(2, width, width) / width**0.5)

    def message(self, u, v, e):
        composed, direction = u["h"] * self.relations(e["kind"]), e["kind"] // (KINDS // 2)
        return {"m": e["norm"] * torch.einsum("ei,eio->eo", composed, self.W[direction])}


class PNA(Model):
    """Corso et al., 2020: the mean, maximum and minimum of a layer of [h_u ‖ h_v ‖ a]."""

    reads, reducers = "h a", (("m", "mean"), ("m", "max"), ("m", "min"))

    def __init__(self, width):
        super().__init__()
        self.M = nn.Linear(2 * width + BASIS, width)

    def message(self, u, v, e):
        return {"m": self.M(torch.cat([u["h"], v["h"], e["a"]], dim=-1))}


class TGAT(Model):
    """Xu et al., 2020: the value V [h_u ‖ a ‖ cos(ω t + φ)], under attention that is given."""

    reads = "h a time norm"

    def __init__(self, width):
        super().__init__()
        self.clock, self.V = nn.Linear(1, width), nn.Linear(2 * width + BASIS, width)

    def message(self, u, v, e):
        z = torch.cat([u["h"], e["a"], torch.cos(self.clock(e["time"]))], dim=1)
        return {"m": e["norm"] * self.V(z)}


class GNS(Model):
    """Sanchez-Gonzalez et al., 2020, with GELU: an MLP of [h_u ‖ h_v ‖ x_u − x_v ‖ |x_u − x_v|]."""

    reads = "h x"

    def __init__(self, width):
        super().__init__()
        self.net = mlp(2 * width + 4, 2 * width, width, act=nn.GELU)

    def message(self, u, v, e):
        offset = u["x"] - v["x"]
        parts = u["h"], v["h"], offset, torch.linalg.norm(offset, dim=1, keepdim=True)
        return {"m": self.net(torch.concatenate(parts, axis=1))}
