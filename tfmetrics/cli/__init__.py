"""The work of `tfmetrics run`, the one subcommand that needs TensorFlow."""
