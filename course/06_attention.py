# %% [markdown]
# # 6. Attention, by hand
#
# A GCN weighs neighbours by their degrees, whatever they say. A graph attention network (GAT;
# Veličković et al., 2018) learns whom to listen to. For the edges $u \to v$:
#
# 1. Transform every node: $z_u = W h_u$.
# 2. Score every edge from its two ends: $s_{uv} = \text{LeakyReLU}(a \cdot z_u + b \cdot z_v)$.
# 3. Turn the scores in each mailbox into weights that add up to 1: $\alpha = \text{softmax}(s)$.
# 4. Take the weighted sum: $h'_v = \sum_u \alpha_{uv} z_u$.
#
# Step 2 is a message function, and steps 3 and 4 are a reduce function.

# %%
import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl.nn import GATConv, SAGEConv
from minidgl.teaching import grade


class Attention(nn.Module):
    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.W = nn.Linear(in_feats, out_feats, bias=False)
        self.a = nn.Linear(out_feats, 1, bias=False)
        self.b = nn.Linear(out_feats, 1, bias=False)

    def message(self, edges):
        score = F.leaky_relu(self.a(edges.src["z"]) + self.b(edges.dst["z"]), 0.2)
        return {"z": edges.src["z"], "score": score}  # a message may have several parts

    def reduce(self, nodes):
        alpha = nodes.mailbox["score"].softmax(dim=1)  # (nodes, messages, 1)
        return {"h": (alpha * nodes.mailbox["z"]).sum(dim=1)}

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["z"] = self.W(h)
            g.update_all(self.message, self.reduce)
            return g.ndata["h"]


# %% [markdown]
# Is it right? `GATConv` runs several such **heads** side by side. With one head, and its extra axis
# taken away, it is a reference, to which the checker lends our weights.


# %%
class OneHead(GATConv):
    def forward(self, g, h):
        return super().forward(g, h).squeeze(1)


torch.manual_seed(0)
reference = OneHead(3, 2, num_heads=1, bias=False)
report = minidgl.check_layer(Attention(3, 2), in_feats=3, reference=reference)
print(report)
assert report

# %% [markdown]
# The classic slip is `softmax(dim=0)`. It raises no error, but it normalises across the
# nodes of the batch and not across one node's messages.


# %%
class Slip(Attention):
    def reduce(self, nodes):
        return {"h": (nodes.mailbox["score"].softmax(dim=0) * nodes.mailbox["z"]).sum(dim=1)}


report = minidgl.check_layer(Slip(3, 2), in_feats=3)
print(report)
assert "Wrong axis" in report.failures["locality"].cause

# %% [markdown]
# ## A task that a mean cannot do
#
# A listener hears five speakers. One is an expert who knows the answer, and four are guessing.
# A speaker has two features: what it says, and whether it is the expert. The listener should repeat
# the expert.


# %%
def panels(count):
    """Nodes 0 to count - 1 listen, each to five speakers of its own."""
    speakers = torch.arange(5 * count)
    says, expert = torch.randn(count, 5), F.one_hot(torch.randint(5, (count,)), 5)
    x = torch.cat([torch.zeros(count, 2), torch.stack([says, expert], dim=2).flatten(0, 1)])
    return minidgl.graph((count + speakers, speakers // 5)), x, (says * expert).sum(dim=1)


def error(layer, g, x, answers):
    return F.mse_loss(layer(g, x)[: len(answers), 0], answers)


layers = {"mean": SAGEConv(2, 2, "mean"), "attention": Attention(2, 2)}
lessons, exam, errors = panels(200), panels(1000), {}
for kind, layer in layers.items():
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    for _ in range(200):
        optimizer.zero_grad()
        error(layer, *lessons).backward()
        optimizer.step()
    errors[kind] = error(layer, *exam).item()
    print(f"Squared error on new panels, with {kind}: {errors[kind]:.3f}")
assert errors["attention"] < 0.05 and errors["mean"] > 0.5

# %% [markdown]
# Nobody told the layer what the second feature means. To see its weights, put the scores on the
# edges with `apply_edges`, which is a message function with no reduce after it. `edge_softmax` then
# normalises them over each node's incoming edges.

# %%
g, x, answers = exam
layer = layers["attention"]
with g.local_scope(), torch.no_grad():
    g.ndata["z"] = layer.W(x)
    g.apply_edges(layer.message)
    alpha = minidgl.ops.edge_softmax(g, g.edata["score"])
    g.edata["alpha"] = alpha
    g.update_all(fn.u_mul_e("z", "alpha", "m"), fn.sum("m", "h"))
    torch.testing.assert_close(g.ndata["h"], layer(g, x))  # the same layer, from built-ins

alpha, expert = alpha.reshape(-1, 5), x[1000:, 1].reshape(-1, 5)
print(f"The expert gets {(alpha * expert).sum(dim=1).mean():.1%} of the attention.")
ax = plt.subplots(figsize=(4.4, 2.6), layout="constrained")[1]
image = ax.imshow(alpha[:10].T.numpy(), cmap="Blues", vmin=0, vmax=1, aspect="auto")
plt.colorbar(image, label="weight α")
ax.plot(expert[:10].argmax(dim=1), "*", color="orange", markersize=11)
ax.set(xlabel="listener", ylabel="speaker", title="Attention (★ marks the expert)")
plt.show()

# %% [markdown]
# Here is one panel. Which speaker has the highest score? The Reduce stage shows each step of
# the reducer: the weights `alpha`, the weighted messages, and their sum.

# %%
g, x, _ = panels(1)
names = ["listener", "Ann", "Bo", "Cy", "Di", "Ed"]
names[x[:, 1].argmax()] += ", expert"
minidgl.explain(layer, g, x, node=0, names=names).show()

# %% [markdown]
# ## Exercise
#
# A Transformer scores an edge $u \to v$ by a dot product:
#
# $$s_{uv} = \frac{\text{key}(h_u) \cdot \text{query}(h_v)}{\sqrt{\text{width}}}$$
#
# It then sums $\text{value}(h_u)$, weighted by the softmax of the scores. Write that `forward`. On
# a graph with every possible edge, it is exactly a Transformer's attention.


# %%
class DotAttention(nn.Module):
    def __init__(self, in_feats, width):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(in_feats, width) for _ in range(3))

    def forward(self, g, h):
        raise NotImplementedError


# %%
def check(answer):
    layer = answer(3, 4)
    layer(g.clone(), torch.randn(6, 3))

    def transformer(g, h):
        src, dst = g.edges()
        count = torch.zeros(len(h), len(h)).index_put((dst, src), torch.ones(()), accumulate=True)
        parts = layer.query(h), layer.key(h), layer.value(h)
        return F.scaled_dot_product_attention(*parts, attn_mask=count.log())  # no edge: -inf

    minidgl.check_layer(layer, in_feats=3, reference=transformer).require()


grade(DotAttention, check)
