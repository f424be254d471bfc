# %% [markdown]
# # 5. From GCN to SGC
#
# If smoothing earns the accuracy, what are the ReLUs for? Wu et al. (2019) took them out. Two
# layers, $S \, \text{relu}(S X W_1) W_2$, become $S S X W_1 W_2$, and the two matrices of weights
# merge into one:
#
# $$Y = \text{softmax}(S^K X \Theta)$$
#
# This is the simplified graph convolution, SGC. $S^K X$ has no weights in it, so it is computed
# once, before training. What remains is logistic regression.

# %%
import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
from minidgl import sparse
from minidgl.nn import SGConv
from minidgl.teaching import citations, draw, grade, show_source, smoothing

plain, name = citations()
g = plain.add_self_loop()  # SGConv does not add them for you
x, label, train, test = (g.ndata[f] for f in ("feat", "label", "train_mask", "test_mask"))

# %% [markdown]
# ## `SGConv`, line by line
#
# This is the library's own source. Its first lines check the arguments and look in the cache; the
# layer itself is the four numbered steps. In the loop, $D^{-1/2}$ scales at the sender, $A$ is one
# `update_all`, and $D^{-1/2}$ scales again at the receiver.

# %%
show_source(SGConv.forward)

# %% [markdown]
# With step 4 taken out, the layer gives $S^K X$ itself. The rest of this lesson uses it so.


# %%
def propagate(graph, feat, k):
    layer = SGConv(feat.shape[1], 1, k, allow_zero_in_degree=True)
    layer.fc.forward = torch.nn.Identity().forward
    return layer(graph, feat)


layer = SGConv(x.shape[1], 7, k=2)
torch.testing.assert_close(layer.fc(propagate(g, x, 2)), layer(g, x))

# %% [markdown]
# Here is the layer on a path of five nodes, with a spike in the middle. Each of its two
# steps spreads the spike one hop further. What is sent is already scaled, so 9 leaves as
# $9 / \sqrt{3}$.

# %%
path = minidgl.graph(([0, 1, 2, 3], [1, 2, 3, 4])).add_reverse_edges().add_self_loop()
spike = torch.tensor([[0.0], [0.0], [9.0], [0.0], [0.0]])
report = minidgl.explain(SGConv(1, 1, k=2), path, spike, node=1)
report.show()
assert abs(report.steps[0].mailbox(1).values["m"].max() - 9 / 3**0.5) < 1e-5

# %% [markdown]
# ## The same, as matrices
#
# With [sparse matrices](../sparse.md), the code is the formula. Multiply from the right:
# $S(SX)$ passes messages twice, where $(SS)X$ would first build the far larger graph of all paths
# of two hops. Each product with $A$ runs the very kernel that the layer's `update_all` ran.
# A diagonal matrix only scales: as a graph, it is a weighted self-loop at each node.


# %%
def sgc_with_matrices(graph, feat, k):
    A = graph.adj().T
    D = sparse.diag(A.sum(1)) ** -0.5
    for _ in range(k):
        feat = D @ (A @ (D @ feat))  # scale at the sender, sum, and scale at the receiver
    return feat


def kernels(function):
    with minidgl.record.calls() as calls:
        function(g, x, 2)
    return [kernel for call in calls for kernel in call.kernels]


torch.testing.assert_close(sgc_with_matrices(g, x, 2), propagate(g, x, 2))
print("As messages:", kernels(propagate))
print("As matrices, D, A and D in turn:", *kernels(sgc_with_matrices), sep="\n  ")
assert kernels(sgc_with_matrices)[1::3] == kernels(propagate) == ["copy_u_sum"] * 2

# %% [markdown]
# ## A low-pass filter
#
# A graph has its own pure tones: the eigenvectors of its Laplacian, $L = I - S$. An eigenvalue
# $\lambda$, from 0 to 2, is a frequency. A tone with a small $\lambda$ changes slowly from node to
# node, and one with a large $\lambda$ flips between neighbours.


# %%
def laplacian(graph):
    identity = torch.eye(graph.num_nodes())
    return identity - propagate(graph, identity, 1)


club = minidgl.data.KarateClubDataset()[0].add_self_loop()
frequencies, tones = torch.linalg.eigh(laplacian(club))
agreeing = ((tones[:, 1] * tones[33, 1] > 0) == club.ndata["label"]).sum()
print(f"The sign of tone 1 gives the side of {agreeing} of the club's 34 members.")
assert agreeing >= 32
for i in 1, 33:
    draw(club, tones[:, i], title=f"Tone {i}: λ = {frequencies[i]:.2f}")
plt.show()

# %% [markdown]
# Blue is above 0 and red below it.
# The slow tone finds the two sides of the club, and the fast one sets hubs against their friends.
# Since $S = I - L$, $K$ steps multiply each tone by $(1 - \lambda)^K$. That keeps the slow tones,
# and damps those near $\lambda = 1$.

# %%
torch.testing.assert_close(propagate(club, tones, 3), tones * (1 - frequencies) ** 3)

# %% [markdown]
# But at $\lambda = 2$ the factor is $(-1)^K$: the fastest tones flip their sign and never fade.
# Self-loops mend this, because they shrink the spectrum away from 2.

# %%
spectra = {"without self-loops": plain, "with self-loops": g}
axes = plt.subplots(2, 1, figsize=(4.4, 4.8), sharex=True, sharey=True, layout="constrained")[1]
largest = []
for ax, (title, graph) in zip(axes, spectra.items()):
    values = torch.linalg.eigvalsh(laplacian(graph))
    largest.append(values.max())
    for k in 1, 2, 3, 6:
        ax.plot(values, (1 - values) ** k, label=f"K = {k}")
    ax.axhline(0, color="grey", lw=0.5)
    ax.set(title=title, ylabel=r"response $(1 - \lambda)^K$", xlim=(0, 2))
axes[1].set(xlabel=r"frequency $\lambda$")
axes[1].legend(ncols=2, loc="lower left")
plt.show()

print(f"Top frequency on {name}: {largest[0]:.2f} without self-loops, {largest[1]:.2f} with them.")
print("Wu et al., on Cora: 2 without, about 1.5 with.")
assert largest[1] < largest[0] - 0.3

# %% [markdown]
# ## Accuracy against K
#
# With the paper's settings, two steps do as well as a GCN. $K = 0$ is logistic regression on
# the words alone, and very many steps over-smooth, as in lesson 4.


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
ax = plt.subplots(figsize=(4.4, 3), layout="constrained")[1]
ax.plot(list(scores.values()), "o-", label=f"ours, {name}")
ax.set_xticks(range(len(scores)), list(scores))
ax.plot([2], [81.0], "X", label="Wu et al., Cora")
ax.set(xlabel="K", ylabel="test accuracy, %", title="Accuracy against K")
ax.legend()
plt.show()
assert scores["2"] > scores["0"] + 15 and scores["2"] > scores["128"] + 3

# %% [markdown]
# ## Drag K
#
# That trained a new model for each $K$. Here is one `SGConv`, trained with $K = 2$ on noisy clues
# to each member's side of the club, and a slider that changes its $K$ afterwards. First the noise
# averages out, and the two sides draw apart. Then all the members come to look alike, and it can
# only guess. `smoothing` takes your own model and graph just so.

# %%
torch.manual_seed(0)
model, side = SGConv(3, 2, k=2), club.ndata["label"]
clues = F.one_hot(side, 3) + 0.8 * torch.randn(34, 3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.2)
for _ in range(100):
    optimizer.zero_grad()
    F.cross_entropy(model(club, clues), side).backward()
    optimizer.step()

slider = smoothing(model, club, clues, labels=side)
slider.show()
right = dict(zip(slider.ks, slider.accuracy))
assert right[0] < 0.85 and right[2] > 0.9 and right[128] < 0.7 and slider.overall[-1] < 1e-3

# %% [markdown]
# ## Exercise
#
# Self-loops are one way to keep the response from turning negative. Another is to be lazy: in
# each step, keep half of what you have. Write the filter whose response is $(1 - \lambda/2)^K$,
# with messages and without a matrix. You may use `propagate`.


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
