"""`Run`, which assembles the parts of a training run, and what only it needs."""
