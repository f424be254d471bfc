collect_ignore = ["programs"]  # they are run as processes, on DGL and on minidgl
