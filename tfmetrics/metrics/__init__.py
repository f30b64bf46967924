"""What users construct: the base classes, the set, the deque and the catalogue."""
