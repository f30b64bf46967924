"""From the bytes of one file to columns of numbers."""
