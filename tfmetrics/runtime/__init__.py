"""Where code runs: eagerly or in a graph, on which replica, in which process."""
