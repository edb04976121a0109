"""The `inlay` command of this package. `inlay flags` prints what compiles and links C++ against it, a flag a line."""

import os
import sys

from ._c import PREFIX


def main() -> None:
    if sys.argv[1:] == ["flags"]:
        print("-std=c++20", f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-linlay", sep="\n")
    else:
        os.execv(PREFIX / "bin" / "inlay", ["inlay", *sys.argv[1:]])


if __name__ == "__main__":
    main()
