"""The table of rules. A torch function that is not here makes its lazy arguments real.

A rule checks that a call treats every edge, or every node, alike, and says how to lower it.
It learns shapes, dtypes and errors from torch itself, by making the call on samples of two
rows. It reasons by axes and never by sizes: a first bucket may have one node, or one message.
"""

from minidgl.lowering.rules import axes, pointwise, products, views
from minidgl.lowering.rules.table import IN_PLACE, RULES, UNCHANGED, on_edges, sample_like
