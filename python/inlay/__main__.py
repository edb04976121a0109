"""Runs the `inlay` command that is inside this package."""

import os
import sys

from ._c import PREFIX


def main() -> None:
    os.execv(PREFIX / "bin" / "inlay", ["inlay", *sys.argv[1:]])


if __name__ == "__main__":
    main()
