"""`python -m primdesc`."""

import sys

from primdesc.cli import main

sys.exit(main())
