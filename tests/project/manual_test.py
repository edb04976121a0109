"""The manual's C++ compiles, its excerpts are in their files, its links lead somewhere, and its chart can be drawn."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("[be]*/README.md"), *ROOT.glob("docs/**/*.md")]
BLOCK = re.compile(r"^(?:<!-- (given|from) (.*) -->\n)?```(\w+)\n((?s:.*?))^```", re.M)
HEADERS = "level_zero/ze_api.h", "inlay/inlay.h", "inlay/level_zero.h", "inlay/ops.h", "cstdio"


def blocks():
    for page in PAGES:
        text = page.read_text()
        for match in BLOCK.finditer(text):
            yield page, text.count("\n", 0, match.start(4)) + 1, *match.groups("")


def check_syntax(source, compiler=None):
    folders = [f"-I{folder}" for folder in ROOT.glob("*/include")]
    command = [compiler or os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", "-w", *folders, "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Manual(unittest.TestCase):
    def test_code_compiles(self):
        includes, bodies = [f"#include <{header}>" for header in HEADERS], []
        for page, line, kind, given, language, code in blocks():
            if language != "cpp" or kind == "from":
                continue
            if "int main" in code:
                check_syntax(code)
                continue
            includes += re.findall("^#include.*", code, re.M)
            declared = re.sub(r"([^;]+;)", r"extern \1", given)
            code = re.sub("^#include.*", "", code, flags=re.M)
            bodies.append(
                f'namespace block_{len(bodies)} {{ {declared} void run() {{\n#line {line} "{page}"\n{code}}} }}'
            )
        self.assertGreater(len(bodies), 20)
        check_syntax("\n".join([*includes, "using namespace inlay;", *bodies]))

    def test_the_documented_export_compiles_with_gcc(self):
        example = re.findall("^///     (.*)", (ROOT / "bindings/include/inlay/export.h").read_text(), re.M)
        self.assertIn("const int64_t programs", example[2])  # A local variable is what g++ 12 is particular about.
        kernel = 'const Kernel scale_kernel("scale", [](View, Tile) {});'
        check_syntax("\n".join(["#include <inlay/export.h>", "using namespace inlay;", kernel, *example]), "g++")

    def test_excerpts_are_in_their_files(self):
        for page, _, kind, file, language, code in blocks():
            if kind == "from" or language == "c":
                self.assertIn(code, (ROOT / file).read_text(), page)

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\(([^)#: ]*)(?:#([\w-]+))?\)", BLOCK.sub("", page.read_text())):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page}: {path}")
                if anchor:
                    headings = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
                    self.assertIn(anchor, [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page)

    def test_the_chart_shows_geometric_means(self):
        rows = [{"section": "matmul", "ratio": ratio} for ratio in (0.5, 8)] + [{"section": "norm", "error": "x"}]
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump({"model": "<GPU>", "rows": rows}, file)
            file.flush()
            svg = ElementTree.fromstring(subprocess.check_output([sys.executable, ROOT / "bench/chart.py", file.name]))
        title, label, mean, _ = (text.text for text in svg.findall("{*}text"))
        self.assertEqual((title[-5:], label[-6:], mean), ("<GPU>", "cuBLAS", "2.00"))


if __name__ == "__main__":
    unittest.main()
