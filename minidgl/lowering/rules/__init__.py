"""The table of rules. A torch function that is not here makes its lazy arguments real.

A rule checks that a call treats every edge, or every node, alike, and says how to lower it.
It learns shapes, dtypes and errors from torch itself, by making the call on samples of two
rows. It reasons by axes and never by sizes: a first bucket may have one node, or one message.
"""

from minidgl.lowering.rules import axes, lookups, pointwise, products, views
from minidgl.lowering.rules.table import (
    IN_PLACE,
    RULES,
    UNCHANGED,
    can_be_lazy,
    is_plain,
    on_edges,
    rule_for,
    sample_like,
)

# Calls on real tensors with a row per edge. These are put off at every size:
LOOKUPS = ("__getitem__", "embedding", "index_select")
PRODUCTS = ("linear", "matmul", "mm")
# and these never, since they make nothing.
FREE = {
    rule
    for _, rule in RULES.values()
    if rule.__module__ == views.__name__ or rule in pointwise.KEEP_VALUES
}
