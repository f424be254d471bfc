collect_ignore = ["programs"]  # they run in the packages' own environment
