# %% [markdown]
# # 5. From GCN to SGC
#
# If smoothing earns the accuracy, what are the ReLUs for? Wu et al. (2019) took them out. Two
# layers, S · relu(S X W₁) · W₂, become S S X W₁ W₂, and the two matrices of weights merge into one:
#
# **Y = softmax(Sᴷ X Θ)**
#
# This is the simplified graph convolution, SGC. Sᴷ X has no weights in it, so it is computed once,
# before training. What remains is logistic regression.

# %%
import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl.nn import SGConv
from minidgl.teaching import citations, draw, grade

plain, name = citations()
g = plain.add_self_loop()  # SGConv does not add them for you
x, label, train, test = (g.ndata[f] for f in ("feat", "label", "train_mask", "test_mask"))

# %% [markdown]
# ## `SGConv`, line by line
#
# These are the steps of `SGConv.forward`, in its own order.


# %%
def propagate(graph, feat, k):
    with graph.local_scope():
        degs = graph.in_degrees().float().clamp(min=1)  # 1. D, and never 0
        norm = degs.pow(-0.5).unsqueeze(1)  # 2. D^-½, as a column
        for _ in range(k):  # 3. K times, X ← S X:
            feat = feat * norm  # scale at the sender,
            graph.ndata["h"] = feat  # put it on the graph,
            graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))  # sum each mailbox,
            feat = graph.ndata.pop("h")  # take it off the graph,
            feat = feat * norm  # and scale at the receiver.
    return feat


layer = SGConv(x.shape[1], 7, k=2)
torch.testing.assert_close(layer.fc(propagate(g, x, 2)), layer(g, x))  # 4. the linear layer, Θ

# %% [markdown]
# Here is the real layer on a path of five nodes, with a spike in the middle. Each of its two
# steps spreads the spike one hop further. What is sent is already scaled, so 9 leaves as 9 / √3.

# %%
path = minidgl.graph(([0, 1, 2, 3], [1, 2, 3, 4])).add_reverse_edges().add_self_loop()
spike = torch.tensor([[0.0], [0.0], [9.0], [0.0], [0.0]])
minidgl.explain(SGConv(1, 1, k=2), path, spike, node=1).show()

# %% [markdown]
# ## A low-pass filter
#
# A graph has its own pure tones: the eigenvectors of its Laplacian, L = I − S. An eigenvalue λ,
# from 0 to 2, is a frequency. A tone with a small λ changes slowly from node to node, and one
# with a large λ flips between neighbours.


# %%
def laplacian(graph):
    identity = torch.eye(graph.num_nodes())
    return identity - propagate(graph, identity, 1)


club = minidgl.data.KarateClubDataset()[0].add_self_loop()
frequencies, tones = torch.linalg.eigh(laplacian(club))
agreeing = ((tones[:, 1] * tones[33, 1] > 0) == club.ndata["label"]).sum()
print(f"The sign of tone 1 gives the side of {agreeing} of the club's 34 members.")
assert agreeing >= 32
for i, ax in zip([1, 33], plt.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]):
    draw(club, tones[:, i], title=f"λ = {frequencies[i]:.2f}", ax=ax)
plt.show()

# %% [markdown]
# The slow tone finds the two sides of the club, and the fast one sets hubs against their friends.
# Since S = I − L, K steps multiply each tone by **(1 − λ)ᴷ**. That keeps the slow tones, and damps
# those near λ = 1.

# %%
torch.testing.assert_close(propagate(club, tones, 3), tones * (1 - frequencies) ** 3)

# %% [markdown]
# But at λ = 2 the factor is (−1)ᴷ: the fastest tones flip their sign and never fade. Self-loops
# mend this, because they shrink the spectrum away from 2.

# %%
spectra = {"without self-loops": plain, "with self-loops": g}
axes = plt.subplots(1, 2, figsize=(9, 3.2), sharex=True, sharey=True, layout="constrained")[1]
largest = []
for ax, (title, graph) in zip(axes, spectra.items()):
    values = torch.linalg.eigvalsh(laplacian(graph))
    largest.append(values.max())
    for k in 1, 2, 3, 6:
        ax.plot(values, (1 - values) ** k, label=f"K = {k}")
    ax.axhline(0, color="grey", lw=0.5)
    ax.set(title=title, xlabel="frequency λ", xlim=(0, 2))
axes[0].set(ylabel="response (1 − λ)ᴷ")
axes[1].legend()
plt.show()

print(f"Top frequency on {name}: {largest[0]:.2f} without self-loops, {largest[1]:.2f} with them.")
print("Wu et al., on Cora: 2 without, about 1.5 with.")
assert largest[1] < largest[0] - 0.3

# %% [markdown]
# ## Accuracy against K
#
# With the paper's settings, two steps do as well as a GCN. K = 0 is logistic regression on the
# words alone, and very many steps over-smooth, as in lesson 4.


# %%
def accuracy(feat, seed=0):
    torch.manual_seed(seed)
    model, seen = nn.Linear(feat.shape[1], 7), feat[train]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2, weight_decay=1.3027e-5)
    for _ in range(100):
        loss = F.cross_entropy(model(seen), label[train])  # no graph in this loop
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return 100 * (model(feat[test]).argmax(1) == label[test]).float().mean()


twice = propagate(g, x, 2)
runs = torch.stack([accuracy(twice, seed) for seed in range(10)])
print(f"SGC, K = 2, on {name}: {runs.mean():.1f}% ± {runs.std():.1f} over 10 seeds.")
print("Published, on Cora: 81.0% for SGC, and 81.5% for GCN.")

scores, feat, done = {}, x, 0
for k in 0, 1, 2, 4, 8, 16, 32, 64, 128:
    feat, done = propagate(g, feat, k - done), k
    scores[str(k)] = accuracy(feat).item()
ax = plt.subplots(figsize=(6, 3), layout="constrained")[1]
ax.plot(list(scores), list(scores.values()), "o-", label=f"ours, {name}")
ax.plot(["2"], [81.0], "kx", label="Wu et al., Cora")
ax.set(xlabel="K", ylabel="test accuracy, %", title="Accuracy against K")
ax.legend()
plt.show()
assert scores["2"] > scores["0"] + 15 and scores["2"] > scores["128"] + 3

# %% [markdown]
# ## Exercise
#
# Self-loops are one way to keep the response from turning negative. Another is to be lazy: in
# each step, keep half of what you have. Write the filter whose response is (1 − λ/2)ᴷ, with
# messages and without a matrix. You may use `propagate`.


# %%
def lazy_filter(graph, feat, k):
    raise NotImplementedError


# %%
def check(answer):
    for k in 1, 3:
        found = answer(club, tones, k)
        assert torch.is_tensor(found) and found.shape == tones.shape, "Return the shape of feat."
        gain, wanted = (found * tones).sum(dim=0), (1 - frequencies / 2) ** k
        assert torch.allclose(found, tones * wanted, atol=1e-5), (
            f"With K = {k}, your fastest tone is scaled by {gain[-1]:.3f}, not {wanted[-1]:.3f}."
        )


grade(lazy_filter, check)
