"""The part of tfmetrics that needs no TensorFlow: log files, their analysis, and the command.

`tfmetrics_logs.analysis` is public. The modules that writers use import without `[analysis]`.
"""
