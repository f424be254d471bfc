# %% [markdown]
# # 4. Why it works, and when it stops
#
# A GCN layer makes each node more like its neighbours: it **smooths** the features. Li, Han and
# Wu (2018) showed that smoothing is what earns the accuracy, and that too much of it destroys it.
# We repeat both of their experiments.
#
# In Cora, nodes are papers, edges are citations, and features mark the words that a paper uses.
# The task is to find each paper's subject, out of 7, from only 140 labelled papers.

# %%
from itertools import pairwise

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
from minidgl.nn import GraphConv
from minidgl.teaching import citations, follow, grade

g, name = citations()
label, train, test = (g.ndata[field] for field in ("label", "train_mask", "test_mask"))
src, dst = g.edges()
alike = (label[src] == label[dst]).float().mean()
print(f"{alike:.0%} of the edges join papers on the same subject.")

# %% [markdown]
# That is why smoothing should help: a paper's words are weak evidence, and its neighbours' words
# are more evidence for, mostly, the same subject.
#
# ## With the graph, and without
#
# To take the graph away and change nothing else, run the same network on a graph that has only
# self-loops. There $S$ is the identity matrix, and a GCN is an ordinary neural network.


# %%
class GCN(nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.layers = nn.ModuleList(GraphConv(a, b, bias=False) for a, b in pairwise(sizes))

    def forward(self, g, h):
        for layer in self.layers[:-1]:
            h = F.dropout(layer(g, h).relu(), 0.5, self.training)
        return self.layers[-1](g, h)


words = g.ndata["feat"].to_sparse()  # most entries are 0, and skipping them saves time


def trained(graph, hidden, seed):
    torch.manual_seed(seed)
    model = GCN(words.shape[1], *hidden, 7)
    first = {"params": model.layers[0].parameters(), "weight_decay": 5e-4}
    optimizer = torch.optim.Adam([first, {"params": model.layers[1:].parameters()}], lr=0.01)
    for _ in range(200):
        some_words = words.clone()
        F.dropout(some_words.values(), 0.5, inplace=True)
        loss = F.cross_entropy(model(graph, some_words)[train], label[train])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.eval()


def accuracy(graph, model):
    return 100 * (model(graph, words).argmax(1) == label)[test].float().mean()


SEEDS = 3  # with more time, use 10
graphs = {"without": minidgl.graph((g.nodes(), g.nodes())), "with": g.add_self_loop()}
published = {(1, "without"): 53.1, (2, "without"): 55.9, (1, "with"): 70.8, (2, "with"): 79.8}
ours = {}
print(f"{'test accuracy, %':<28}{name:>18}{'Li et al., Cora':>18}")
for (layers, kind), figure in published.items():
    models = [trained(graphs[kind], [16] * (layers - 1), seed) for seed in range(SEEDS)]
    runs = torch.stack([accuracy(graphs[kind], model) for model in models])
    ours[layers, kind] = runs.mean()
    row = f"{layers}-layer, {kind} the graph"
    print(f"{row:<28}{runs.mean():>12.1f} ± {runs.std():.1f}{figure:>18}")

assert ours[1, "with"] > ours[1, "without"] + 10 and ours[2, "with"] > ours[2, "without"] + 10
assert ours[2, "with"] > ours[1, "with"]
assert ours[1, "with"] - ours[1, "without"] > 2 * (ours[2, "without"] - ours[1, "without"])

# %% [markdown]
# The graph is worth far more than a second layer is without it.
#
# ## One result, layer by layer
#
# Here is a paper that the trained GCN gets wrong from its own words, and right with the graph.
# Why? `follow` starts from the winning score and goes back. Each row of its picture is a layer, and
# shows who made the node above. Click a node for its table. In the last row, that lists words.

# %%
cited = graphs["with"]
right = {kind: models[0](graph, words).argmax(1) == label for kind, graph in graphs.items()}
paper = int((test & right["with"] & ~right["without"] & (g.in_degrees() == 4)).nonzero()[0])
trail = follow(models[0], cited, words, node=paper)
trail.show()

# %% [markdown]
# This model has no biases, so in every layer the nodes' shares add up to the score exactly.

# %%
score, shares = trail.layers[-1].shares[paper], trail.layers[0].shares
for layer in trail.layers:
    torch.testing.assert_close(layer.shares.sum(), score)
print(f"Of the score of {score:.2f}, the paper's own words give {shares[paper]:.2f}.")
print(f"The rest comes from {shares.count_nonzero() - 1} papers within two hops.")

# %% [markdown]
# ## Too much smoothing
#
# So why not ten layers? Take the karate club, which split in two, and give each member a one-hot
# id as features. Run an **untrained** GCN with two outputs, and plot them, coloured by side.

# %%
club = minidgl.data.KarateClubDataset()[0].add_self_loop()
side, ids = club.ndata["label"], torch.eye(34)


@torch.no_grad()
def embed(layers, seed):
    torch.manual_seed(seed)
    return GCN(34, *[16] * (layers - 1), 2).eval()(club, ids)


def separation(h):
    """The share of the members who are nearer to their own side's centre than to the other's."""
    centres = torch.stack([h[side == 0].mean(dim=0), h[side == 1].mean(dim=0)])
    return ((h[:, None] - centres).norm(dim=2).argmin(dim=1) == side).float().mean()


axes = plt.subplots(2, 3, figsize=(4.4, 3.3), layout="constrained")[1]
for k, ax in zip([1, 2, 3, 5, 10, 30], axes.flat):
    ax.scatter(*embed(k, seed=0).T, c=side, cmap="coolwarm", s=18)
    ax.set(title=f"{k} layer{'s' * (k > 1)}", xticks=[], yticks=[])
plt.show()

# %% [markdown]
# The sides first draw apart, and then the points fall onto a line and mix. One draw of random
# weights can mislead, so here is the mean over 50. Li et al. picture depths 1 to 5, and find the
# sides best separated at 2 layers. Some of our draws agree, but on average the peak comes later.

# %%
depths = [1, 2, 3, 4, 5, 7, 10, 15, 20, 30]
runs = 100 * torch.tensor([[separation(embed(k, seed)) for seed in range(50)] for k in depths])
scores = dict(zip(depths, runs.mean(dim=1).tolist()))
ax = plt.subplots(figsize=(4.4, 3), layout="constrained")[1]
ax.plot(depths, list(scores.values()), "o-", label="ours, mean of 50 draws")
ax.axvline(2, color="grey", linestyle=":", label="best in Li et al.")
ax.set(xlabel="layers", ylabel="nearer to own side, %", title="Smoothing helps, and then it hurts")
ax.legend()
plt.show()

best, agreeing = max(scores, key=lambda k: scores[k]), (runs[1] == runs[:5].amax(dim=0)).sum()
print(f"On average, {best} layers are best. In {agreeing} of the draws, 2 is the best of 1 to 5.")
assert best > 2 and agreeing > 0 and scores[best] > max(scores[1], scores[30]) + 5

# %% [markdown]
# ## Where it ends
#
# Smooth for long enough, and any features at all become a multiple of $\sqrt{d_v}$ on each
# connected component. That is the line on which the 30-layer points lie: all that a node still
# knows is its degree $d_v$.

# %%
smooth = GraphConv(1, 1, weight=False, bias=False)  # h ← S h
h, root = torch.rand(34, 1), club.in_degrees().sqrt().unsqueeze(1)
for k in range(101):
    low, high = (h / root).aminmax()
    if k in (0, 2, 10, 100):
        print(f"After {k:3} steps, h / sqrt(degree) is between {low:.4f} and {high:.4f}.")
    h = smooth(club, h)
assert (h / root).max() - (h / root).min() < 1e-4

# %% [markdown]
# ## Exercise
#
# One cure is to keep reminding each node where it began. Start from $h = x$, and repeat `steps`
# times:
#
# $$h \leftarrow (1 - \alpha) S h + \alpha x$$
#
# However many the steps, the nodes stay apart. (This is APPNP, and it is lesson 2's PageRank with
# features for ranks.) You may use `smooth`.


# %%
def smooth_with_restarts(g, x, alpha, steps):
    raise NotImplementedError


# %%
def check(answer):
    found = answer(club, ids, 0.2, 100)
    limit = 0.2 * torch.linalg.inv(ids - 0.8 * smooth(club, ids))  # solves h = 0.8 S h + 0.2 x
    assert torch.is_tensor(found) and found.shape == ids.shape, "Return a tensor shaped like x."
    assert torch.allclose(found, limit, atol=1e-5), "Each step must add alpha times the original x."
    first = 0.5 * smooth(club, ids) + 0.5 * ids
    assert torch.allclose(answer(club, ids, 0.5, 1), first), "One step from h = x is not right."


grade(smooth_with_restarts, check)
