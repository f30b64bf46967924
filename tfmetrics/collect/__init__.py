"""Gymnasium environments as a source of trajectories."""
