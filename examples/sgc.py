"""SGC (Wu et al., 2019), with the paper's settings.

Y = softmax(S^K X Θ): a GCN without its non-linearities is logistic regression on smoothed features.

    python examples/sgc.py --dataset cora --runs 10
"""

import torch

from minidgl.nn import SGConv
from minidgl.teaching.demo import SGC_SETTINGS, fit, run_example


def train(g, num_classes, dataset):
    """One run on `g`, which has self-loops and row-normalised features."""
    x = g.ndata["feat"]
    # S^K X has no weights in it, so `cached=True` passes messages once, in the first epoch.
    model = SGConv(x.shape[1], num_classes, k=2, cached=True).to(g.device)
    weight_decay, epochs = SGC_SETTINGS[dataset]  # on Cora, 1.3027e-5 and 100
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2, weight_decay=weight_decay)
    return fit(model, optimizer, g, x, epochs)


if __name__ == "__main__":
    run_example(train, paper="SGC")
