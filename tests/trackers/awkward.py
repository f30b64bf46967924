"""Keys that a tracker refuses, or that a careless mapping would merge."""

KEYS = [
    *["a[0]", "a(0)", "a_0_", "a*", "a*b", "a_b", "a.b", "a\\.b", "a b", "a\x1b", "A", "a", "a "],
    *["/a", "a/", "a//b", "a/b", "a/../b", "..", ".", "é", "💥", "💣", "step", "_step"],
    *["x" * 300, "x" * 301],
]
