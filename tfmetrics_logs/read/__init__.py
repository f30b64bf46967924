"""From anyone's files to runs."""
