"""`python -m tfmetrics`."""

import sys

from tfmetrics_command import main

sys.exit(main())
