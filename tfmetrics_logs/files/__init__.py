"""What the writers and the readers of logs share. It imports without the `analysis` extra."""
