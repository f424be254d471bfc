"""A folder for `sys.path`, in which a new process finds `dgl`."""
