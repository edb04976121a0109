// Gallery: 4-bit weights. y = x w^T, where w has 4 bits a weight, the low half of a byte first, and a scale for each
// 128 in a row.
//
// An operand of `dot` need not come straight from memory. This one is unpacked, centered and scaled by ordinary tile
// arithmetic, so another format of quantization is a change of two lines.
#include "products.h"

constexpr int group = 128;

// `weights_left` computes the transpose, so that the widened weights are the left operand. `halve` finds the
// offset of the bytes by a division instead of a multiplication, and the benchmark times both.
const Kernel w4a16_kernel("w4a16", [](View x, View packed, View scales, View y, int rows, int columns, int depth,
                                      bool weights_left, bool halve) {
  auto [i, j] = corner(y, rows, columns);
  Tile acc = weights_left ? zeros({columns, rows}) : zeros({rows, columns});
  for (Tile step : range(cdiv(x.extent(1), depth))) {
    Tile k = step * depth;
    Tile bytes = packed.load({j, halve ? k / 2 : step * (depth / 2)}, {columns, depth / 2}).unsqueeze(2);
    Tile levels = concat({bytes & 15, bytes >> 4}, 2).reshape({columns, depth}).to(i8) - 8;
    Tile w = levels * scales.load({j, k / group}, {columns, 1}), a = x.load({i, k}, {rows, depth});
    acc = weights_left ? dot(w, a.t(), acc) : dot(a, w.t(), acc);
  }
  y.store({i, j}, weights_left ? acc.t() : acc);
});

extern "C" const Export w4a16;
const Export w4a16([](Stream stream, Tensor x, Tensor packed, Tensor scales, Tensor y, bool halve, int rows,
                      int columns, int depth, bool weights_left, int warps) {
  w4a16_kernel({.grid = {tiles(y, rows, columns)}, .stream = stream, .warps = warps}, x, packed, scales, y, rows,
               columns, depth, weights_left, halve);
});
