"""`raywyck screen` as a Ray job: `python screen.py --config screen-small.yaml --out RUN`."""

import sys

from raywyck.cli import main

if __name__ == "__main__":
    sys.exit(main(["screen", *sys.argv[1:]]))
