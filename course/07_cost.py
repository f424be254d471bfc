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
# Without it, two tensors with a wide row for each edge are counted: the gather and the product.
# (The mailboxes are a third.)


# %%
def message(edges):
    return {"m": edges.src["h"] * edges.data["w"]}


def reduce(nodes):
    return {"out": nodes.mailbox["m"].sum(dim=1)}


times = {}


def measure(title, call, lowering="on"):
    """Time `call`, and return its result and the bytes that it put on the edges."""
    with config.using(lowering=lowering), torch.no_grad():
        call()  # the first call sorts the edges, and may compile a kernel
        times[title] = 1000 * min(timeit.repeat(call, number=1, repeat=3))
    stored = record.last().edge_bytes
    print(f"{title:<22}{times[title]:6.1f} ms{stored / 1e6:7.1f} MB on the edges")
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

ax = plt.subplots(figsize=(4.4, 2.8), layout="constrained")[1]
bars = ax.barh(list(times), list(times.values()), color=["tab:red", "tab:blue", "tab:blue"] * 2)
ax.bar_label(bars, fmt=" %.1f")
ax.set(xlabel="milliseconds", title="Only red stores messages")
ax.invert_yaxis()
ax.margins(x=0.25)
plt.show()

# %% [markdown]
# ## What cannot be fused
#
# A median needs all of a node's messages side by side. The call still works, but is only **partly
# fused**: a kernel makes the messages, and then they are stored and go into buckets. `explain`
# names the line that did it, and gives advice: look under the table. On a graph of this size, the
# picture is of one node's neighbourhood.


# %%
def middle(nodes):
    return {"out": nodes.mailbox["m"].median(dim=1).values}


report = minidgl.explain(g, message, middle, node=0)
report.show()
call = report.steps[0].call
assert call.route == "partly fused" and call.buckets and "median" in call.stops[0].code

# %% [markdown]
# ## Exercise
#
# `differences` stores a wide row on every edge. (Lowering leaves it so: when two ends are nearly
# equal, multiplying before subtracting loses digits, and only you can know that this is harmless.)
# Get the same result with nothing on the edges. Hint: a sum can move inside a linear map, and each
# node subtracts itself once for each incoming edge.


# %%
def differences(g, h, W):
    with g.local_scope():
        g.ndata["h"] = h
        g.update_all(lambda e: {"m": (e.src["h"] - e.dst["h"]) @ W}, fn.sum("m", "out"))
        return g.ndata["out"]


differences(g, h, torch.eye(width))
assert record.last().edge_bytes >= h[src].nbytes


def cheap_differences(g, h, W):
    raise NotImplementedError


# %%
def check(answer):
    small, x, W = minidgl.rand_graph(30, 90), torch.randn(30, 4), torch.randn(4, 3)
    report = minidgl.explain(answer, small, x, W)
    assert torch.is_tensor(report.result) and report.result.shape == (30, 3), "Return (nodes, 3)."
    assert torch.allclose(report.result, differences(small, x, W), atol=1e-4), "The values differ."
    assert report.steps, "Use update_all: indexing by the edges stores a row for each of them."
    stored = sum(step.call.edge_bytes for step in report.steps)
    assert stored == 0, f"The values are right, but {stored:,} bytes still go on the edges."


grade(cheap_differences, check)
