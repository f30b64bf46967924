"""`python -m tfmetrics`."""

import sys

from tfmetrics.cli.main import main

sys.exit(main())
