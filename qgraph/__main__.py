"""``python -m qgraph`` is ``qgraph``."""

from qgraph.cli import main

if __name__ == "__main__":
    main()
