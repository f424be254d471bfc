"""All of message passing, in plain torch. It needs nothing else of minidgl's but `base`.

Read `graph`, then `engine`; for custom functions `udf`, `messages` and `buckets`; for built-ins
`spmm`, `formula`, `reference` and `autograd`; and `layers`. The rest plugs into `hooks`.
"""
