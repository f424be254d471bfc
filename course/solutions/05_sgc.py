r"""$1 - \lambda/2$ is the mean of $1$ and $1 - \lambda$, so a step is the mean of $X$ and $SX$."""

import minidgl.function as fn


def lazy_filter(graph, feat, k):
    norm = graph.in_degrees().float().clamp(min=1).pow(-0.5).unsqueeze(1)
    with graph.local_scope():
        for _ in range(k):
            graph.ndata["h"] = feat * norm
            graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
            feat = (feat + graph.ndata["h"] * norm) / 2  # the second term is propagate(..., 1)
    return feat
