"""Bytes to columns: one parser for each format."""
