#!/usr/bin/env python3
"""Draws the speed ratios of `run.py --json` as SVG: a bar for each section's geometric mean, a line for its range."""

import argparse
import json
import statistics
from pathlib import Path
from xml.etree import ElementTree

LABELS = {
    "user_kernels": "kernels as users write them / Triton",
    "textbook": "textbook attention / Triton",
    "attention": "attention / cuDNN",
    "backward": "its backward pass / cuDNN",
    "decode": "paged decoding / cuDNN",
    "matmul": "a product in the language / cuBLAS",
    "linear": "linear / cuBLAS",
    "norm": "norms / a device copy",
    "rules": "optimizers / a device copy",
    "encoder_packed": "BERT / packed, compiled PyTorch",
    "encoder_padded": "BERT / padded PyTorch",
    "kv_decode": "decoding on the host / copying its keys",
    "training": "a small GPT's step / PyTorch",
}
WIDTH, LEFT, RIGHT, TOP, PITCH = 760, 280, 60, 40, 24


def draw(model: str, ratios: dict[str, list[float]]) -> str:
    bottom = TOP + PITCH * len(ratios)
    scale = (WIDTH - LEFT - RIGHT) / max(1, *map(max, ratios.values()))
    svg = ElementTree.Element(
        "svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {bottom + 28}", style="font: 13px sans-serif"
    )

    def add(tag: str, text: str = "", **attributes: float | str) -> None:
        words = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in attributes.items()
        }
        ElementTree.SubElement(svg, tag, words).text = text

    add("rect", width="100%", height="100%", fill="white")
    add("text", f"inlay's speed over its peer's, on an {model}", x=12, y=22, font_weight="bold")
    for row, (label, values) in enumerate(ratios.items()):
        y, mean = TOP + PITCH * (row + 0.5), statistics.geometric_mean(values)
        add("text", label, x=LEFT - 8, y=y + 4, text_anchor="end")
        add("rect", x=LEFT, y=y - 8, width=mean * scale, height=16, fill="#8db7e0")
        add(
            "line",
            x1=LEFT + min(values) * scale,
            x2=LEFT + max(values) * scale,
            y1=y,
            y2=y,
            stroke="#222",
            stroke_width=2,
        )
        add("text", f"{mean:.2f}", x=LEFT + max(1, *values) * scale + 8, y=y + 4)
    add("line", x1=LEFT + scale, x2=LEFT + scale, y1=TOP, y2=bottom + 4, stroke="#222", stroke_dasharray="3")
    add("text", "the peer", x=LEFT + scale, y=bottom + 19, text_anchor="middle")
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    path = parser.parse_args().figures
    try:
        figures = json.loads(path.read_bytes())
        ratios = {
            label: values
            for section, label in LABELS.items()
            if (values := [row["ratio"] for row in figures["rows"] if row["section"] == section and row.get("ratio")])
        }
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} is not the output of run.py --json: {error!r}") from None
    if not ratios:
        raise SystemExit(f"{path} has no figure with a peer")
    print(draw(figures["model"], ratios))


if __name__ == "__main__":
    main()
