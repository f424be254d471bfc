# %% [markdown]
# # 7. What it costs
#
# A graph has many more edges than nodes. So the cost of a layer comes down to one question: does it
# put a wide tensor on the edges? Everything below is measured as the lesson runs, so your times
# will differ from this page's. The bytes will not.

# %%
import timeit

import matplotlib.pyplot as plt
import torch
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl import config, ops, record
from minidgl.teaching import grade

torch.manual_seed(0)
nodes, edges, width = 10_000, 200_000, 64
g = minidgl.rand_graph(nodes, edges)
h = g.ndata["h"] = torch.randn(nodes, width)
w = g.edata["w"] = torch.rand(edges, 1)
src, dst = g.edges()
print(f"A row for each node: {h.nbytes / 1e6:.1f} MB. For each edge: {h[src].nbytes / 1e6:.1f} MB.")

# %% [markdown]
# ## Two kernels
#
# With built-ins, message and reduce are **fused** into one loop, called a kernel:
# `out[v] += w[e] * h[u]` for each edge. A message is used as soon as it is made, and never stored.
# This is a sparse matrix times a dense one. With any message and any reducer in place of × and +,
# it is called a generalised SpMM, or **gSpMM**.

# %%
A = torch.sparse_coo_tensor(torch.stack([dst, src]), w.flatten(), check_invariants=True)
torch.testing.assert_close(ops.u_mul_e_sum(g, h, w), A @ h)

# %% [markdown]
# The other kernel goes from nodes to edges. A dot product for each edge is $H H^T$, but only
# where there is an edge: a sampled dense-dense product, or **gSDDMM**. It reads two wide rows and
# writes one number. Backward passes use the same two kernels: here, `w`'s gradient is a gSDDMM.

# %%
weight, grad = w.clone().requires_grad_(), torch.randn(nodes, width)
ops.u_mul_e_sum(g, h, weight).backward(grad)
torch.testing.assert_close(weight.grad, ops.u_dot_v(g, h, grad), atol=1e-4, rtol=0)

# %% [markdown]
# ## What fusion saves
#
# Taken at its word, a custom function gathers `h` onto the edges, multiplies, and fills mailboxes.
# That is the **generic** route. minidgl also tries to recognise what your functions compute, and to
# run them on the same two kernels. That is called **lowering**, and we can switch it off to see.
# The bytes count what is gathered and what is returned as a message, so here two wide tensors:
# `edges.src["h"]` and the product. Mailboxes, and what a function makes on the way, come on top.


# %%
def message(edges):
    return {"m": edges.src["h"] * edges.data["w"]}


def reduce(nodes):
    return {"out": nodes.mailbox["m"].sum(dim=1)}


times, sizes = {}, {}


def measure(title, call, lowering="on"):
    """Time `call`, and return its result and the bytes that it put on the edges."""
    with config.using(lowering=lowering), torch.no_grad():
        call()  # the first call sorts the edges, and may compile a kernel
        times[title] = 1000 * min(timeit.repeat(call, number=1, repeat=3))
    stored = sizes[title] = record.last().edge_bytes
    print(f"{title:<20}{times[title]:6.1f} ms{stored / 1e6:7.1f} MB stored")
    return g.ndata["out"], stored


built_in = fn.u_mul_e("h", "w", "m"), fn.sum("m", "out")
slow, stored = measure("custom, not lowered", lambda: g.update_all(message, reduce), "off")
fast, lowered = measure("custom, lowered", lambda: g.update_all(message, reduce))
same, fused = measure("built-in", lambda: g.update_all(*built_in))
torch.testing.assert_close([fast, same], [slow, slow])
assert stored == 2 * h[src].nbytes and lowered == fused == 0

# %% [markdown]
# ## Move edge work to the nodes
#
# `linear(edges.src["h"])` multiplies the same row again for every edge that leaves a node: 20 times
# over, on this graph. Multiply first and send afterwards, and the result is the same. Lowering
# makes this move for you.

# %%
linear = nn.Linear(width, width)


def on_edges():
    g.update_all(lambda edges: {"m": linear(edges.src["h"])}, fn.sum("m", "out"))


def on_nodes():
    g.ndata["z"] = linear(h)
    g.update_all(fn.copy_u("z", "m"), fn.sum("m", "out"))


slow, stored = measure("linear on edges", on_edges, "off")
fast, by_hand = measure("moved by hand", on_nodes)
same, lowered = measure("moved by lowering", on_edges)
torch.testing.assert_close([fast, same], [slow, slow], atol=1e-4, rtol=0)
assert stored > 0 and by_hand == lowered == 0

# %% [markdown]
# The record shows what it did, as formulas. `h[u]` is the row of each edge's source, and the `W`s
# are the layer's weight and bias. As run, the product is made once per source, and not per edge.

# %%
schedule = record.last().schedules[0]
print(schedule)
assert "per edge" in schedule.before and "per edge" not in schedule.after

# %% [markdown]
# ## Dense layers on the edges
#
# Published layers often run a small network on each edge. Say it has two layers, and reads both
# ends. Taken at its word, that is two matrix products for every edge:
#
# $$h'_v = \sum_{u \to v} \left( B \, \text{relu}(A [h_u, h_v] + a) + b \right)$$
#
# Two rewrites take both off the edges. Cut $A$ into halves, and $A [h_u, h_v]$ is
# $A_1 h_u + A_2 h_v$: a product for each node, before sending. And a linear layer can move past a
# sum, if its bias is counted once for each of the $d_v$ messages:
#
# $$h'_v = B \sum_{u \to v} \text{relu}(A_1 h_u + A_2 h_v + a) + d_v b$$
#
# What is left on an edge is one addition and a ReLU, which fuse. Lowering makes both moves too.

# %%
first, last = nn.Linear(2 * width, width), nn.Linear(width, width)
total = fn.sum("m", "out")


def network(edges):
    return {"m": last(first(torch.cat([edges.src["h"], edges.dst["h"]], dim=1)).relu())}


def rewritten():
    A1, A2 = first.weight.chunk(2, dim=1)
    g.ndata["p"], g.ndata["q"] = h @ A1.T, h @ A2.T + first.bias
    g.update_all(lambda edges: {"m": (edges.src["p"] + edges.dst["q"]).relu()}, total)
    g.ndata["out"] = g.ndata["out"] @ last.weight.T + g.in_degrees().unsqueeze(1) * last.bias


slow, stored = measure("network on edges", lambda: g.update_all(network, total), "off")
fast, by_hand = measure("rewritten by hand", rewritten)
same, lowered = measure("rewritten for you", lambda: g.update_all(network, total))
torch.testing.assert_close([fast, same], [slow, slow], atol=1e-4, rtol=0)
assert stored > 0 and by_hand == lowered == 0

# %% [markdown]
# Compare the lines under "as run" with the formula above: `t1` is $A_1 h_u + a$, and `t2` is
# $A_2 h_v$. The last line sums, multiplies by $B$, and adds $d_v b$.

# %%
schedule = record.last().schedules[0]
print(schedule)
assert "per edge" in schedule.before and "per edge" not in schedule.after

# %% [markdown]
# **A matrix for each kind of edge.** `W[kind]` copies a whole matrix onto every edge. (That is made
# on the way, so it comes on top of the bytes that are counted.) But edges of one kind $k$ into one
# node share their matrix, so they can be summed first:
#
# $$h'_v = \sum_k W_k \sum_{u \to v \text{ of kind } k} x_u$$

# %%
W = torch.randn(4, 16, 16)
g.ndata["x"], g.edata["kind"] = torch.randn(nodes, 16), torch.randint(4, (edges,))
print(f"W takes {W.nbytes / 1e3:.1f} kB, and W[kind] {edges * W[0].nbytes / 1e6:.1f} MB.")


def by_kind(edges):
    return {"m": torch.bmm(edges.src["x"].unsqueeze(1), W[edges.data["kind"]]).squeeze(1)}


slow, stored = measure("W[kind] on edges", lambda: g.update_all(by_kind, total), "off")
fast, lowered = measure("summed by kind", lambda: g.update_all(by_kind, total))
torch.testing.assert_close(fast, slow, atol=1e-3, rtol=0)
assert stored > 0 and lowered == 0

# %% [markdown]
# **Tiles.** A layer between two nonlinear steps can move neither way, and must run on every edge.
# It need not run on all of them at once, though. Lowering takes a few thousand edges, a **tile**,
# runs your code on them and adds them up before it starts on the next. The arithmetic is the same,
# but nothing large is stored.

# %%
norm = nn.LayerNorm(width)


def deep(edges):
    return {"m": norm(network(edges)["m"])}


slow, stored = measure("deep, all at once", lambda: g.update_all(deep, total), "off")
fast, tiled = measure("deep, in tiles", lambda: g.update_all(deep, total))
print(f"The {edges:,} edges went through in {record.last().tiles} tiles.")
torch.testing.assert_close(fast, slow, atol=1e-3, rtol=0)
assert stored > 0 and tiled == 0 and record.last().tiles > 1

ax = plt.subplots(figsize=(4.4, 4.2), layout="constrained")[1]
colours = ["tab:red" if sizes[title] else "tab:blue" for title in times]
ax.bar_label(ax.barh(list(times), list(times.values()), color=colours), fmt=" %.1f")
ax.set(xlabel="milliseconds", title="Only red stores messages")
ax.invert_yaxis()
ax.margins(x=0.3)
plt.show()

# %% [markdown]
# ## What cannot be fused
#
# No kernel multiplies a node's messages together. Such a call still works, but is only **partly
# fused**: a kernel makes the messages, and then they are stored and go into buckets. `explain`
# names the line that did it, and gives advice: look under the table. On a graph of this size, the
# picture is of one node's neighbourhood.


# %%
def product(nodes):
    return {"out": nodes.mailbox["m"].prod(dim=1)}


report = minidgl.explain(g, message, product, node=0)
report.show()
call = report.steps[0].call
assert call.route == "partly fused" and call.buckets and "prod" in call.stops[0].code

# %% [markdown]
# ## Exercise
#
# Now be the lowering yourself. With it switched off, `differences` stores wide rows on every edge.
# Get the same result with nothing on the edges, from built-ins alone. Hint: a sum can move inside a
# linear map, and each node subtracts itself once for each incoming edge.


# %%
def differences(g, h, W):
    with g.local_scope():
        g.ndata["h"] = h
        g.update_all(lambda e: {"m": (e.src["h"] - e.dst["h"]) @ W}, fn.sum("m", "out"))
        return g.ndata["out"]


with config.using(lowering="off"):
    differences(g, h, torch.eye(width))
assert record.last().edge_bytes >= h[src].nbytes


def cheap_differences(g, h, W):
    raise NotImplementedError


# %%
def check(answer):
    small, x, W = minidgl.rand_graph(30, 90), torch.randn(30, 4), torch.randn(4, 3)
    with config.using(lowering="off"):
        report = minidgl.explain(answer, small, x, W)
    assert torch.is_tensor(report.result) and report.result.shape == (30, 3), "Return (nodes, 3)."
    assert torch.allclose(report.result, differences(small, x, W), atol=1e-4), "The values differ."
    assert report.steps, "Use update_all: indexing by the edges stores a row for each of them."
    stored = sum(step.call.edge_bytes for step in report.steps)
    assert stored == 0, f"The values are right, but {stored:,} bytes still go on the edges."


grade(cheap_differences, check)
