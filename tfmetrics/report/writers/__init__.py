"""Writers format reports; each has `write(report)` and `close()`."""
