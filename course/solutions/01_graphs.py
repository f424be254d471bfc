"""Send the age, and keep the largest. `max(dim=1)` gives values and indices: take the values."""


def oldest_sender(g, age):
    def message(edges):
        return {"m": edges.src["age"]}

    def reduce(nodes):
        return {"oldest": nodes.mailbox["m"].max(dim=1).values}

    g.ndata["age"] = age
    g.update_all(message, reduce)  # or fn.copy_u("age", "m"), fn.max("m", "oldest")
    return g.ndata["oldest"]
