"""`python -m canela`."""

import sys

from canela.frontends.cli import main

sys.exit(main())
