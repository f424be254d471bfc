"""It is the forward pass with `src` and `dst` exchanged, and `grad` for the features."""


def backward(update_all, src, dst, w, grad):
    def message(edges):
        return {"m": edges.src["grad"] * edges.data["w"]}

    def reduce(nodes):
        return {"grad": nodes.mailbox["m"].sum(dim=1)}

    return update_all(dst, src, {"grad": grad}, {"w": w}, message, reduce)["grad"]
