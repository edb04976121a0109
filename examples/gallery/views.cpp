// Gallery: a plain product. y = x w^T, with views.
//
// A box that crosses an edge reads zeros there and writes nothing, so these five lines serve all extents and strides.
// A tile's extents need not be powers of two: the benchmark also runs this with 96 rows.
#include "products.h"

const Kernel views_kernel("views", [](View x, View w, View y, int rows, int columns, int depth) {
  auto [i, j] = corner(y, rows, columns);
  Tile acc = zeros({rows, columns});
  for (Tile k : range(0, x.extent(1), depth))
    acc = dot(x.load({i, k}, {rows, depth}), w.load({j, k}, {columns, depth}).t(), acc);
  y.store({i, j}, acc);
});

extern "C" const Export views;
const Export views([](Stream stream, Tensor x, Tensor w, Tensor y, int rows, int columns, int depth, int warps) {
  views_kernel({.grid = {tiles(y, rows, columns)}, .stream = stream, .warps = warps}, x, w, y, rows, columns, depth);
});
