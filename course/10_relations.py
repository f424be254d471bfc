# %% [markdown]
# # 10. Relations
#
# So far, all nodes were alike, and so were all edges. But people follow people, and like films.
# A **heterogeneous** graph has **types** of node, each numbered from 0 and with features of its
# own. Its edges come in **relations**, each named by a triple: the sources' type, a name, and the
# destinations' type. In every picture of this lesson, a type keeps its shape and a relation its
# colour.

# %%
import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl.nn import HeteroGraphConv
from minidgl.teaching import draw, grade

names = {"film": ["Up", "Ran"], "user": ["Ann", "Bo", "Cy"]}
users, films = [0, 2, 2], [1, 0, 1]
g = minidgl.heterograph(
    {
        ("user", "follows", "user"): ([0, 1], [2, 2]),
        ("user", "likes", "film"): (users, films),
        ("film", "liked_by", "user"): (films, users),  # messages go one way, so add the way back
    }
)
g.nodes["user"].data["h"] = torch.tensor([1.0, 2.0, 4.0])
g.nodes["film"].data["h"] = torch.tensor([10.0, 20.0])

draw(g, names=names, title="Two types of node, and three relations")
plt.show()

# %% [markdown]
# ## One relation is an ordinary graph
#
# `g["likes"]` is that relation alone, with the same features. All that you have learned works on
# it. Here each film averages its fans.

# %%
average = fn.copy_u("h", "m"), fn.mean("m", "heard")
g["likes"].update_all(*average)
print(g.nodes["film"].data["heard"])
assert g.nodes["film"].data["heard"].tolist() == [4, (1 + 4) / 2]

# %% [markdown]
# ## A mailbox for each relation
#
# Cy hears from two users and from two films. `multi_update_all` gives each relation its own
# message and reduce function, and so its own mailbox. A **cross reducer** then combines the
# relations' results. Step through to Combine.

# %%
functions = {"follows": average, "liked_by": average}
minidgl.explain(g, functions, "sum", node=("user", 2), names=names).show()

g.multi_update_all(functions, "sum")
assert g.nodes["user"].data["heard"][2] == (1 + 2) / 2 + (10 + 20) / 2

# %% [markdown]
# ## One mailbox for all
#
# A plain `update_all` puts the messages of all relations into one mailbox. That is another number:
# the mean of four messages, where we had a sum of two means.

# %%
report = minidgl.explain(g, *average, node=("user", 2), names=names)
report.step([step.ntype for step in report.steps].index("user")).show()  # a step for each type
assert report.result["user"]["heard"][2] == (1 + 2 + 10 + 20) / 4

# %% [markdown]
# ## Why relations need their own weights
#
# Take two parties. Friends are mostly in the same one, and rivals mostly in opposite ones. Each
# person's one feature is a noisy hint of their own party.

# %%
torch.manual_seed(0)
n = 1000
party = torch.arange(n) % 2
hint = {"person": (2 * party - 1 + 2 * torch.randn(n)).unsqueeze(1)}


def links(same):
    """Four edges into each person, from the same party with the chance `same`."""
    dst = torch.arange(n).repeat(4)
    other = torch.rand(len(dst)) > same
    return 2 * torch.randint(n // 2, dst.shape) + (party[dst] + other) % 2, dst


people = minidgl.heterograph(
    {("person", "friend", "person"): links(0.9), ("person", "rival", "person"): links(0.1)}
)

# %% [markdown]
# A relational GCN (R-GCN; Schlichtkrull et al., 2018) has a matrix $W_r$ for each relation $r$.
# With $d_{v,r}$ for the number of its edges into $v$:
#
# $$h'_v = W_0 h_v + \sum_r \frac{1}{d_{v,r}} \sum_{u \to v \text{ in } r} W_r h_u$$
#
# `HeteroGraphConv` is the sum over $r$. It runs a layer of your choice on each relation, and
# combines the results. Ours sends $W_r h_u$, and takes the mean. To see what a matrix for each
# relation is worth, we also give both relations the same layer.


# %%
class Mean(nn.Module):
    def __init__(self):
        super().__init__()
        self.W = nn.Linear(1, 2, bias=False)  # from a hint to a score for each party

    def forward(self, g, h):  # for one relation, h is a pair: the sources' and the destinations'
        with g.local_scope():
            g.srcdata["Wh"] = self.W(h[0])
            g.update_all(fn.copy_u("Wh", "m"), fn.mean("m", "out"))
            return g.dstdata["out"]


def accuracy(layer):
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
    for _ in range(60):
        optimizer.zero_grad()
        F.cross_entropy(layer(people, hint)["person"][:200], party[:200]).backward()
        optimizer.step()
    return 100 * (layer(people, hint)["person"].argmax(1) == party)[200:].float().mean().item()


friend, rival, both = Mean(), Mean(), Mean()
apart = HeteroGraphConv({"friend": friend, "rival": rival}, aggregate="sum")
shared = HeteroGraphConv({"friend": both, "rival": both}, aggregate="sum")
scores = {"one matrix for both": accuracy(shared), "a matrix for each": accuracy(apart)}
for title, score in scores.items():
    print(f"With {title}: {score:.0f}% right.")

trust = [(layer.W.weight[1] - layer.W.weight[0]).item() for layer in (friend, rival)]
print(f"A friend's hint counts {trust[0]:+.1f}, and a rival's {trust[1]:+.1f}.")
assert scores["one matrix for both"] < 60 < 80 < scores["a matrix for each"]
assert trust[0] > 0 > trust[1]

# %% [markdown]
# With one matrix, friends and rivals cancel out, and the layer can only guess. With two, it learns
# to believe a friend, and to believe the opposite of a rival. `explain` shows the trained layer
# at one person: Reduce takes the mean of each relation's mailbox, and Combine adds those two rows.
# The larger of the two scores is the layer's guess at the party.

# %%
report = minidgl.explain(apart, people, hint, node=0)
report.show()
means = [part.reduced(0)["out"] for part in report.steps[0].parts]
torch.testing.assert_close(sum(means), report.result["person"][0])

# %% [markdown]
# [Graphs with several relations](../relations.md) goes on from here: sampling, link prediction,
# and `RelGraphConv`, which is for hundreds of relations.
#
# ## Exercise
#
# Write the whole R-GCN formula with one `multi_update_all`, for a graph with one type of node.
# `self.own` is $W_0$, and `self.heard[r]` is $W_r$, for each name `r` in `g.etypes`. Mind that all
# the relations read the same `g.ndata`.


# %%
class RGCN(nn.Module):
    def __init__(self, in_feats, out_feats, etypes):
        super().__init__()
        self.own = nn.Linear(in_feats, out_feats)
        self.heard = nn.ModuleDict({r: nn.Linear(in_feats, out_feats, bias=False) for r in etypes})

    def forward(self, g, h):
        raise NotImplementedError


# %%
def check(answer):
    edges = {"a": ([0, 1, 3, 3], [2, 2, 2, 0]), "b": ([2, 0, 1], [2, 1, 1])}
    small = minidgl.heterograph({("v", r, "v"): ends for r, ends in edges.items()})
    layer, h = answer(3, 2, small.etypes), torch.randn(4, 3)
    found, expected = layer(small, h), layer.own(h)
    for r, (src, dst) in edges.items():
        for u, v in zip(src, dst):
            expected[v] += layer.heard[r](h[u]) / dst.count(v)
    assert torch.is_tensor(found) and found.shape == (4, 2), "Return (nodes, out_feats)."
    assert torch.allclose(found, expected, atol=1e-5), (
        "Take a mean within each relation, with its own matrix, and a sum across them."
    )


grade(RGCN, check)
