"""The user's state as a tree: walking it, comparing it with its start, and putting it back."""
