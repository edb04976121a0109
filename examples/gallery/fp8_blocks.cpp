// Gallery: 8-bit floats with block scales. y = x w^T, with a scale for each 1 x 128 of x and each 128 x 128 of w, as in
// DeepSeek-V3.
//
// The scales change along the common axis, so they cannot wait for the end. Each step's product is scaled by itself
// and then added to a sum in `f32`. A column of scales broadcasts over the tile.
#include "products.h"

constexpr int block = 128;

// `columns` divides `block`.
const Kernel fp8_kernel("fp8_blocks", [](View x, View w, View x_scales, View w_scales, View y, int rows, int columns) {
  auto [i, j] = corner(y, rows, columns);
  Tile acc = zeros({rows, columns});
  for (Tile g : range(x_scales.extent(1))) {
    Tile scale = x_scales.load({i, g}, {rows, 1}) * w_scales.at({j / block, g});
    acc += dot(x.load({i, g * block}, {rows, block}), w.load({j, g * block}, {columns, block}).t()) * scale;
  }
  y.store({i, j}, acc);
});

extern "C" const Export fp8_blocks;
const Export fp8_blocks([](Stream stream, Tensor x, Tensor w, Tensor x_scales, Tensor w_scales, Tensor y, int rows,
                           int columns, int warps) {
  fp8_kernel({.grid = {tiles(y, rows, columns)}, .stream = stream, .warps = warps}, x, w, x_scales, w_scales, y, rows,
             columns);
});
