"""Step metrics, and the kernel that they share."""
