"""Arrays in, arrays out. Nothing here holds state, and it all runs on NumPy and in a graph."""
