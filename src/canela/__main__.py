"""`python -m canela`."""

import sys

from canela.cli import main

sys.exit(main())
