"""`python -m tfmetrics`."""

import sys

from tfmetrics_logs.cli.main import main

sys.exit(main())
