"""Callbacks that act on a training run."""
