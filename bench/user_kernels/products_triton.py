"""What the Triton twins of products share."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def banded(row_tiles: tl.tensor, column_tiles: tl.tensor) -> tl.tuple:
    top = tl.program_id(0) // (8 * column_tiles) * 8
    height = tl.minimum(row_tiles - top, 8)
    place = tl.program_id(0) - top * column_tiles
    return top + place % height, place // height


@triton.jit
def corner(m: tl.tensor, n: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    row, column = banded(tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS))
    return row * ROWS, column * COLUMNS


def tiles(y: torch.Tensor, rows: int, columns: int) -> int:
    return triton.cdiv(y.shape[-2], rows) * triton.cdiv(y.shape[-1], columns)


def boxes(tensor: torch.Tensor, *shape: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(tensor, list(shape))
