"""`python -m sievewalk`."""

import sys

from sievewalk.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
