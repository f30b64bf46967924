"""What users construct: the base classes, the built-in metrics and the set."""
