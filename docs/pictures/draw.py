"""Draws the pictures of layouts.md from the descriptors themselves: `python -m docs.pictures.draw`."""

import math
from pathlib import Path

import numpy as np

import primdesc as dnn

COLOURS = ["#a6cee3", "#fdbf6f", "#b2df8a", "#fb9a99", "#cab2d6", "#ffff99"]
BOX, ROW, MARGIN, COLUMNS = 46, 50, 8, 16

IMAGE, WEIGHTS = (1, 3, 2, 2), (4, 4, 1, 1)
# The title, the descriptor, and the axes that a box shows. The first of them gives its colour.
PICTURES = {
    "nchw": ("nchw", dnn.MemoryDesc(IMAGE, "f32", "nchw"), (1, 2, 3)),
    "nhwc": ("nhwc", dnn.MemoryDesc(IMAGE, "f32", "nhwc"), (1, 2, 3)),
    "slice": ("nhwc[:, 1:]", dnn.MemoryDesc(IMAGE, "f32", "nhwc").submemory((1, 2, 2, 2), (0, 1, 0, 0)), (1, 2, 3)),
    "nChw4c": ("nChw4c", dnn.MemoryDesc((1, 6, 2, 2), "f32", "nChw4c"), (1, 2, 3)),
    "OIhw2i2o": ("OIhw2i2o", dnn.MemoryDesc(WEIGHTS, "f32", "OIhw2i2o"), (0, 1)),
    "2iohwI": ("2iohwI", dnn.MemoryDesc(WEIGHTS, "f32", "2iohwI"), (0, 1)),
}


def svg(title: str, desc: dnn.MemoryDesc, axes: tuple[int, ...]) -> str:
    """A box for each place in memory, with its offset below it."""
    boxes = {}
    for index in np.ndindex(*desc.padded_dims):
        is_element = all(i < dim for i, dim in zip(index, desc.dims, strict=True))
        label = ",".join(str(index[axis]) for axis in axes)
        boxes[desc.offset(index)] = (COLOURS[index[axes[0]]], label) if is_element else ("#eeeeee", "&#183;")
    count = max(boxes) + 1
    width, height = min(count, COLUMNS) * BOX + 2 * MARGIN, math.ceil(count / COLUMNS) * ROW + 28
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="monospace" '
        'font-size="12" text-anchor="middle">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{MARGIN}" y="17" text-anchor="start" font-weight="bold">{title}</text>',
    ]
    for offset in range(count):
        x, y = MARGIN + offset % COLUMNS * BOX, 26 + offset // COLUMNS * ROW
        colour, label = boxes.get(offset, ("white", ""))
        lines.append(
            f'<rect x="{x}" y="{y}" width="{BOX}" height="28" fill="{colour}" stroke="#555"/>'
            f'<text x="{x + BOX // 2}" y="{y + 18}">{label}</text>'
            f'<text x="{x + BOX // 2}" y="{y + 41}" font-size="10" fill="#777">{offset}</text>'
        )
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    for name, picture in PICTURES.items():
        Path(__file__).with_name(f"{name}.svg").write_text(svg(*picture))
