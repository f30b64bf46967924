"""Where code runs: eagerly or in a graph, on which replica, in which process."""

from tfmetrics.runtime import log_filter

log_filter.install()
