import sys

from pytest_dsbench.cli import main

if __name__ == "__main__":
    sys.exit(main())
