"""A run whose folder is in an object store."""
