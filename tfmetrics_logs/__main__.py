"""`python -m tfmetrics_logs`: the command, without loading TensorFlow first."""

import sys

from tfmetrics_logs.cli.main import main

sys.exit(main())
