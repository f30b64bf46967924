"""Functions of arrays, with no state of their own.

A built-in metric is a `Spec`: a signal (`signals.py`: what is read, for each step or episode), an
accumulator (`accumulators.py`, `windows.py`: what is kept) and a statistic (`statistics.py`).
`rules.py` and `reset_bias.py` say what a transition does. `loops.py` applies them in eager code,
and `graph_step.py` in graphs.
"""
