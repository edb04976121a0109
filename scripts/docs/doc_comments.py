"""Doxygen's input filter, which prints a header with its comments as Doxygen needs them.

A header's opening comment describes the file. A comment above a run of functions describes each of them, and so does
a plain `//` comment above any run of declarations.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

COMMENT = re.compile(r"( *)(///?)(?!<)(.*)")
FUNCTION = re.compile(r" *(template |(?!class|struct|enum|using|typedef)[^={(]*(operator|\())")


def as_doc_comment(line: str) -> str:
    indent, _, text = COMMENT.split(line)[1:4]
    return f"{indent}///" + re.sub(r"(?<!`)<(inlay/[\w/.]+)>", r"\1", text)


def spread(paragraph: list[str]) -> Iterator[str]:
    """Repeats each comment above the declarations that it covers."""
    comment: list[str] = []
    indent, covers_all, is_first, previous = "", False, False, ""
    for line in paragraph:
        if match := COMMENT.match(line):
            comment = [*(comment if is_first else []), as_doc_comment(line)]
            indent, covers_all, is_first = match[1], match[2] == "//", True
            continue
        begins = re.match(indent + r"[\w\[~]", line) and re.search(r"[;}]( *//.*)?$", previous)
        if is_first or (begins and "///<" not in line and (covers_all or FUNCTION.match(line))):
            yield from comment
        if is_first and not covers_all and not FUNCTION.match(line):
            comment = []
        yield line
        is_first, previous = False, line


def main() -> None:
    opening, _, rest = Path(sys.argv[1]).read_text().partition("#pragma once")
    print("/// \\file", *map(as_doc_comment, opening.splitlines()), sep="\n")
    for paragraph in rest.split("\n\n"):
        print("", *spread(paragraph.splitlines()), sep="\n")


if __name__ == "__main__":
    main()
