"""What minidgl asks of torch's internals, numba and the system. Nothing here knows of graphs."""
