"""Streaming reinforcement-learning metrics that live in the TensorFlow graph."""
