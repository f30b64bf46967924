"""What the columns of each kind of log mean: which are series, and where they lie on the axes."""
