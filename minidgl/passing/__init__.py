"""The generic path, which runs any function: gather, message, degree buckets, reduce."""

from minidgl.core.buckets import reduce_messages as reduce_messages
from minidgl.core.messages import apply_edges as apply_edges
