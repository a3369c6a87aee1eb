"""`python -m tfr_beam` is `tfr-beam`."""

import sys

from tfr_beam.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
