"""The `quantscope` command."""

import sys

from . import _native


def main() -> int:
    # With -P, a file in the current folder cannot stand in for the package when the command starts its workers.
    return _native.main(["quantscope", *sys.argv[1:]], [sys.executable, "-P", "-m", "quantscope"])


if __name__ == "__main__":
    sys.exit(main())
