"""A file for each kind of environment. None imports the package that it adapts."""
