"""``python -m qgraph.eval`` is ``qgraph eval``."""

import sys

from qgraph.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
