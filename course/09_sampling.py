# %% [markdown]
# # 9. Sampling
#
# So far, every training step has computed every node. When a graph is too large for that, we want
# **mini-batches**: the loss of a few nodes at a time. The catch is that nodes are not independent.
# With k layers, a node needs everything within k hops, and that grows very fast.

# %%
import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl import NID
from minidgl.dataloading import DataLoader, NeighborSampler
from minidgl.nn import SAGEConv
from minidgl.teaching import citations, grade

torch.manual_seed(0)
large, batch = minidgl.rand_graph(20_000, 400_000), torch.arange(10)


def needed(fanout, layers):
    """How many nodes the batch reads, if each takes `fanout` in-edges; -1 takes them all."""
    return len(NeighborSampler([fanout] * layers).sample_blocks(large, batch)[0])


ax = plt.subplots(figsize=(4.4, 3.6), layout="constrained")[1]
for fanout, title in (-1, "all neighbours"), (5, "5 a node"), (2, "2 a node"):
    ax.semilogy([1, 2, 3, 4], [needed(fanout, k) for k in (1, 2, 3, 4)], "o-", label=title)
ax.axhline(20_000, color="grey", linestyle=":", label="the whole graph")
ax.set(xlabel="layers", ylabel="nodes read", xticks=[1, 2, 3, 4], title="What 10 nodes need")
ax.figure.legend(loc="outside lower center", ncols=2)
plt.show()
assert needed(-1, 3) > 0.9 * 20_000 and needed(5, 3) <= 10 * 6**3

# %% [markdown]
# GraphSAGE (Hamilton, Ying and Leskovec, 2017) lets each node listen to only a few of its
# neighbours, drawn at random. That number is the **fan-out**, and it bounds the work however large
# the graph is.
#
# ## Blocks
#
# A sampler works backwards from the batch, and returns a **block** for each layer. A block is a
# small graph with two sides: the destinations that the layer must compute, and the sources that
# they need. Each side numbers its nodes from 0, and `NID` holds their ids in the whole graph. The
# first sources are the destinations themselves, so that they have their own features at hand.

# %%
club = minidgl.data.KarateClubDataset()[0]
inputs, _, [block] = NeighborSampler([3]).sample_blocks(club, torch.tensor([0, 33]))
print("destinations:", block.dstdata[NID].tolist(), " sources:", block.srcdata[NID].tolist())

block.srcdata["side"] = club.ndata["label"][inputs].float()
average = fn.copy_u("side", "m"), fn.mean("m", "mean")
minidgl.explain(block, *average, node=0, names=inputs).show()

# %% [markdown]
# ## A sample is right on average
#
# In the karate club, what share of member 2's friends took side 1? The mean of a few random friends
# is seldom exactly right, but its errors cancel out: it is **unbiased**. Training tolerates such
# noise, as it does the noise of mini-batches.


# %%
def share(fanout):
    inputs, _, [block] = NeighborSampler([fanout]).sample_blocks(club, torch.tensor([2]))
    block.srcdata["side"] = club.ndata["label"][inputs].float()
    block.update_all(*average)
    return block.dstdata["mean"][0]


exact, spreads = share(-1), []
print(f"All friends: {exact:.3f}")
for fanout in 1, 3, 8:
    draws = torch.stack([share(fanout) for _ in range(500)])
    spreads.append(draws.std())
    print(f"Fan-out {fanout}:   {draws.mean():.3f} on average, with a spread of {draws.std():.3f}")
    assert abs(draws.mean() - exact) < 4 * draws.std() / 500**0.5
assert spreads[0] > spreads[1] > spreads[2]

# %% [markdown]
# ## Training on blocks
#
# Layers run on blocks just as on graphs. The only change to a model is that each layer gets its own
# block. To test, give every layer the whole graph.


# %%
class Sage(nn.Module):
    def __init__(self, in_feats):
        super().__init__()
        self.first, self.second = SAGEConv(in_feats, 16, "gcn"), SAGEConv(16, 7, "gcn")

    def forward(self, blocks, x):
        h = self.first(blocks[0], x).relu()
        return self.second(blocks[1], F.dropout(h, 0.5, self.training))


g, name = citations()
x, label, train, test = (g.ndata[f] for f in ("feat", "label", "train_mask", "test_mask"))


def accuracy(fanout):
    torch.manual_seed(0)
    model, read = Sage(x.shape[1]), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    sampler = NeighborSampler([fanout, fanout])
    loader = DataLoader(g, g.nodes()[train], sampler, batch_size=35, shuffle=True)
    for _ in range(50):
        for inputs, outputs, blocks in loader:
            loss = F.cross_entropy(model(blocks, x[inputs]), label[outputs])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            read.append(len(inputs))
    score = 100 * (model.eval()([g, g], x).argmax(1) == label)[test].float().mean()
    print(f"Fan-out {fanout:2}: {score:.1f}% on {name}, {sum(read) // len(read)} nodes a step")
    return score


everyone, two = accuracy(-1), accuracy(2)
assert two > everyone - 3

# %% [markdown]
# Two neighbours a node do about as well as all of them. [Large graphs](../scaling.md) goes on from
# here: FastGCN, which bounds each layer's size; features larger than memory; and several machines.
#
# ## Exercise
#
# A sampled mean is unbiased, but a sampled **sum** is too small: it has fewer terms. Return an
# unbiased estimate of the sum of `h` over all the in-edges in `g` of each of the block's
# destinations. `h` has a row for each of the block's sources.


# %%
def estimate_sum(g, block, h):
    raise NotImplementedError


# %%
def check(answer):
    torch.manual_seed(0)
    values, nodes = torch.rand(34, 1) + 1, torch.tensor([33, 11, 2])
    expected, found = minidgl.ops.copy_u_sum(club, values)[nodes], []
    for _ in range(200):
        inputs, _, [block] = NeighborSampler([3]).sample_blocks(club, nodes)
        found.append(answer(club, block, values[inputs]))
        assert torch.is_tensor(found[-1]) and found[-1].shape == (3, 1), "Return (destinations, 1)."
    mean = torch.stack(found).mean(dim=0)
    assert torch.allclose(mean, expected, rtol=0.04), (
        f"On average you give {mean.flatten().numpy()}; the sums are {expected.flatten().numpy()}."
    )


grade(estimate_sum, check)
