"""Rows as Markdown, a summary for each target, and the chart."""

from statistics import geometric_mean

OPERATORS = [
    "copy, sum or mean",
    "copy, max or min",
    "weighted sum",
    "dot",
    "other gSDDMM",
    "edge softmax",
]
LAYERS = ["GraphConv", "SGConv", "SAGEConv", "GATConv"]
LARGE = 1_000_000  # edges
HEADER = (
    "| case | graph | width | minidgl ms | DGL ms | PyG ms | vs DGL | vs faster peer | notes |\n"
    "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | --- |"
)


def best(row, *prefixes, unit="ms"):
    """The lowest figure among the runners whose names start so; None if there are none."""
    return min((x for name, x in row[unit].items() if name.startswith(prefixes)), default=None)


def ratio(row, top, bottom="minidgl", unit="ms"):
    top, bottom = best(row, *top, unit=unit), row[unit].get(bottom)
    return top / bottom if top and bottom else None


def vs_peer(row):
    return ratio(row, ["dgl", "pyg"])


def vs_dgl(row):
    return ratio(row, ["dgl"])


def above_floor(row):
    """Time above the floor, the faster peer's over minidgl's, each above that of its own products.

    A difference under 2% of the floor is noise, and counts as 2%.
    """
    ms = row["ms"]
    pairs = (best(row, "dgl", "pyg"), ms["floor"]), (ms["minidgl"], ms["floor of minidgl"])
    peer, ours = (max(total - floor, 0.02 * floor) for total, floor in pairs)
    return peer / ours


def number(x, unit=""):
    return "" if x is None else (f"{x:,.0f}" if x >= 100 else f"{x:.3g}") + unit


def line(row):
    ms = row["ms"]
    notes = [
        f"{name} {number(ms[name])} ms"
        for name in ("floor", "floor of minidgl", "built-in", "off", "buckets")
        if name in ms
    ]
    if "pyg sparse" in ms and ms["pyg sparse"] == best(row, "pyg"):
        notes.append("PyG sparse")
    if row["family"] == "zoo" and row["fused"]:
        notes.append("fused whole")
    peaks = {name: best(row, name.lower(), unit="mb") for name in ("minidgl", "DGL", "PyG")}
    if row["mb"]:
        notes.append("MB: " + ", ".join(f"{k} {v:,.0f}" for k, v in peaks.items() if v is not None))
    if row["skipped"]:
        notes.append("skipped, too large for memory: " + ", ".join(row["skipped"]))
    cells = [row["name"], row["graph"], str(row["width"])]
    cells += [number(best(row, name)) for name in ("minidgl", "dgl", "pyg")]
    cells += [number(vs_dgl(row), "x"), number(vs_peer(row), "x"), "; ".join(notes)]
    return "| " + " | ".join(cells) + " |"


def targets(rows, bandwidth):
    """Each target as (what is measured, its goal, rows, a row's figure, which one is worst)."""

    def pick(*families, name="", graph=None, large=False):
        return [
            row
            for row in rows
            if row["family"] in families
            and row["name"].startswith(name)
            and graph in (None, row["graph"])
            and row["edges"] >= LARGE * large
        ]

    def traffic(row):
        # Each pass reads an id and a row for every edge, and writes a row for every node.
        floats = row["edges"] * (row["width"] + 1) + row["nodes"] * row["width"]
        return 2 * 4 * floats / (row["ms"]["minidgl"] / 1e3) / bandwidth

    def growth(unit):
        small = {(r["name"], r["width"]): r[unit]["minidgl"] for r in pick("scaling", graph="1M")}
        return lambda row: (
            (base := small.get((row["name"], row["width"]))) and (row[unit]["minidgl"] / base)
        )

    def cost(other, unit="ms"):
        return lambda row: ratio(row, ["minidgl"], other, unit)

    def memory(row):
        peer = best(row, "dgl", "pyg", unit="mb")
        return peer and row["mb"]["minidgl"] / peer

    sums = pick(*OPERATORS, name="copy_u sum", large=True)
    yield "six operator families, weighted equally", "≥ 5, each ≥ 1", pick(*OPERATORS), vs_peer, min
    for family in OPERATORS:
        yield f"… {family}", "each ≥ 1", pick(family), vs_peer, min
    yield "copy_u + sum, large", "≥ 1.5", sums, vs_peer, min
    if bandwidth:
        what = f"… its traffic over {bandwidth / 1e9:.0f} GB/s of bandwidth (caches lift it past 1)"
        yield what, "", sums, traffic, min
    yield "a call on a tiny graph", "each ≥ 1", pick("tiny call"), vs_peer, min

    yield "four layers, weighted equally", "≥ 2", pick(*LAYERS), vs_peer, min
    for layer in LAYERS:
        goal = {"GATConv": "≥ 5", "SAGEConv": "≥ 1.6"}.get(layer, "each ≥ 1")
        yield f"{layer}, large", goal, pick(layer, large=True), vs_peer, min
    yield (
        "GATConv, large, memory over the leaner peer's",
        "≤ 0.5",
        pick("GATConv", large=True),
        memory,
        max,
    )
    for what, families in ("layers", LAYERS), ("epochs", ["epoch"]):
        cora = pick(*families, graph="cora")
        yield f"{what} on Cora", "each ≥ 1", cora, vs_peer, min
        propagating = [row for row in cora if "cached" not in row["name"]]
        yield "… time above the floor", "≥ 2", propagating, above_floor, min

    yield "building a graph and its first call", "≥ 2", pick("build"), vs_peer, min
    yield "time at 10M edges over 1M", "each ≤ 20", pick("scaling", graph="10M"), growth("ms"), max
    yield "memory at 10M over 1M", "each ≤ 12", pick("scaling", graph="10M"), growth("mb"), max

    goals = {"cora": "", "15k": "≥ 20, ", "100k": "≥ 50, ", "380k": "≥ 500, ", "1M": "≥ 500, "}
    for graph, goal in goals.items():
        yield f"zoo on {graph}, vs DGL", f"{goal}each ≥ 1", pick("zoo", graph=graph), vs_dgl, min
    whole = [row for row in pick("zoo", graph="100k") if row["fused"]]
    yield "zoo fused whole, on 100k, vs DGL", "≥ 25", whole, vs_dgl, min
    whole = [row for row in pick("zoo", large=True) if row["fused"]]
    yield "zoo fused whole, large, time over built-ins'", "≤ 1.5", whole, cost("built-in"), max
    yield "… memory over built-ins'", "", whole, cost("built-in", "mb"), max
    fusable, unfusable = pick("fusable", large=True), pick("unfusable", large=True)
    yield "generic path, large, vs DGL", "≥ 10", fusable, lambda r: ratio(r, ["dgl"], "off"), min
    yield "copy and sum, large, off over on", "", fusable, lambda r: ratio(r, ["off"]), min
    yield "unfusable reducer, large, on over off", "≤ 1.05", unfusable, cost("off"), max


def summary(rows, bandwidth=None, more=()):
    lines = [
        "| speed over the faster peer's, unless stated | target | geometric mean | worst | at |",
        "| --- | --- | ---: | ---: | --- |",
    ]
    timed = [row for row in rows if row["ms"]]
    found = [*targets(timed, bandwidth), *(target for each in more for target in each(timed))]
    for what, goal, chosen, figure, worst in found:
        scored = [(x, row) for row in chosen if (x := figure(row))]
        if not scored:
            continue
        families = {}
        for x, row in scored:
            families.setdefault(row["family"], []).append(x)
        mean = geometric_mean([geometric_mean(xs) for xs in families.values()])
        x, row = worst(scored, key=lambda pair: pair[0])
        place = f"{row['name']}, {row['graph']}, width {row['width']}"
        lines.append(f"| {what} | {goal} | {number(mean)} | {number(x)} | {place} |")
    if zoo := {row["name"]: row["fused"] for row in rows if row["family"] == "zoo"}:
        lines.append(
            f"\nFused whole: {sum(zoo.values())} of {len(zoo)} layers (target: two thirds)."
        )
    return "\n".join(lines)


def chart(rows, path):
    """Draw each family's speed over the faster peer's: a dot a case, and the geometric mean."""
    from matplotlib.figure import Figure

    names = {name: name for name in OPERATORS + LAYERS} | {
        "epoch": "training epoch on Cora",
        "build": "new graph + first call",
        "zoo": "custom functions (vs DGL)",
    }
    groups = {
        label: group
        for family, label in names.items()
        if (group := [row for row in rows if row["family"] == family and vs_peer(row)])
    }
    figure = Figure(figsize=(8, 1.6 + 0.36 * len(groups)), dpi=150, layout="constrained")
    axes = figure.subplots()
    for large, label, colour, shift in [
        (False, "small graph", "#e69f00", -0.13),
        (True, "a million edges or more", "#0072b2", 0.13),
    ]:
        dots = [
            (vs_peer(row), y + shift)
            for y, group in enumerate(groups.values())
            for row in group
            if (row["edges"] >= LARGE) == large
        ]
        if dots:
            axes.scatter(*zip(*dots), s=22, color=colour, alpha=0.8, linewidths=0, label=label)
    means = [geometric_mean(map(vs_peer, group)) for group in groups.values()]
    ys = range(len(groups))
    axes.scatter(means, ys, s=260, marker="|", color="black", label="geometric mean")
    axes.axvline(1, color="grey", linestyle="--", linewidth=1)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [
        t for t in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000) if low <= t <= high
    ]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(ys, groups)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    right = axes.secondary_yaxis("right")
    right.set_yticks(ys, [number(mean, "×") for mean in means], fontweight="bold")
    axes.set_xlabel("minidgl's speed over the faster of DGL and PyG, forward and backward")
    axes.grid(axis="x", color="#e5e5e5")
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path)
