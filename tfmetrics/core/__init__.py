"""Arrays in, arrays out. Nothing here holds state. The rules are in `rules.py`."""
