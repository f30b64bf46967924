"""The part of tfmetrics that never loads TensorFlow: log files, their analysis and the command.

`tfmetrics_logs.analysis` is public. The modules that writers use import without `[analysis]`.
"""
