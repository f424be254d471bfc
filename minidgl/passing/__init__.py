"""The generic path, which runs any function: gather, message, degree buckets, reduce."""

from minidgl.passing.buckets import reduce_messages as reduce_messages
from minidgl.passing.messages import apply_edges as apply_edges
