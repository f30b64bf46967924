"""The part of tfmetrics that never loads TensorFlow: log files and their analysis.

`tfmetrics_logs.analysis` is public. The modules that writers use import without `[analysis]`.
"""
