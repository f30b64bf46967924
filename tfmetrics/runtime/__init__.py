"""Owns all state, locks and traces. It runs specs, and knows no metric class."""
