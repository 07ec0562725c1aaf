"""`python -m unproject` is the `unproject` command."""

import sys

from unproject.cli import main

if __name__ == "__main__":
    sys.exit(main())
