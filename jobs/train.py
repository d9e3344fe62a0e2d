"""`raywyck train` as a Ray job: `python train.py --config train-small.yaml --out MODEL`."""

import sys

from raywyck.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
