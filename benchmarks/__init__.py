"""The benchmarks. Arguments pick the rows whose names hold them.

With `TREE` set to another checkout, such as an earlier release, they measure its code instead.
"""

import os
import sys

if tree := os.environ.get("TREE"):
    if not os.path.isdir(os.path.join(tree, "tfmetrics")):
        sys.exit(f"TREE must be a checkout of tfmetrics, but is {tree}.")
    sys.path.insert(0, tree)
