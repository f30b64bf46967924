"""Runs a test module installed with TF-Agents, with tfmetrics as its `tf_metrics`."""

import importlib
import sys
import unittest

import tf_agents.metrics
from absl import flags

import tfmetrics

# The tests bind the classes as they are imported, so the swap must come first.
sys.modules["tf_agents.metrics.tf_metrics"] = tf_agents.metrics.tf_metrics = tfmetrics
tests = importlib.import_module(f"tf_agents.metrics.{sys.argv[1]}")
assert tests.tf_metrics is tfmetrics

flags.FLAGS.mark_as_parsed()
unittest.main(tests, argv=sys.argv[:1])
