"""Checks that a matplotlib figure can be read on a phone."""

from itertools import combinations

import matplotlib.pyplot as plt
from matplotlib.text import Text


def faults(figure):
    """Its labels that are small, clipped, or on top of each other."""
    drawn, draw = {}, Text.draw

    def noting(text, renderer):  # axes hold ticks that they never draw
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn[text] = text.get_window_extent(renderer).padded(-1)

    figure.canvas.draw()  # lays it out
    Text.draw = noting
    try:
        figure.set_layout_engine("none")
        figure.canvas.draw()
    finally:
        Text.draw = draw
    found = ["too wide for a phone"] * (float(figure.get_figwidth()) > 4.5)
    for text, box in drawn.items():
        if text.get_fontsize() < 9 or figure.bbox.count_contains(box.corners()) < 4:
            found.append(f"{text} is small or clipped")
    pairs = combinations(drawn, 2)
    return found + [f"{a} meets {b}" for a, b in pairs if drawn[a].overlaps(drawn[b])]


def watch():
    """Make `plt.show` check each figure."""

    def show():
        for figure in map(plt.figure, plt.get_fignums()):
            found = faults(figure)
            assert not found, found
            print("[a legible figure]")
        plt.close("all")

    plt.show = show
