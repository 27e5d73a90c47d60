"""``python -m torchgsp``."""

import sys

from torchgsp.cli import main

if __name__ == "__main__":
    sys.exit(main())
