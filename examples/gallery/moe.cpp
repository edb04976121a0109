// Gallery: a mixture of experts. y[r] = x[tokens[r]] w[e]^T, where the rows r are sorted by their expert e.
//
// Addresses may depend on loaded values. `gather` reads each token's row where it lies, so no sorted copy of x is made,
// and a loaded number selects the expert's weights. There is no mask: a slice ends where the expert's rows do, and a
// token of -1 is out of bounds and reads zeros.
#include "products.h"

// A row of `table` has a tile's expert, its first row, and the end of that expert's rows.
const Kernel moe_kernel("moe", [](View x, View w, View tokens, View table, View y, int rows, int columns, int depth) {
  auto [block, column] = banded(table.extent(0), cdiv(y.extent(1), columns));
  Tile expert = table.at({block, 0}), begin = table.at({block, 1}), end = table.at({block, 2}), j = column * columns;
  Tile token = tokens.slice(0, begin, end).load({0}, {rows}, -1).unsqueeze(1);
  Tile acc = zeros({rows, columns});
  for (Tile k : range(0, x.extent(1), depth))
    acc = dot(x.gather({token, k + arange(depth)}), w(expert, all, all).load({j, k}, {columns, depth}).t(), acc);
  y.slice(0, begin, end).store({0, j}, acc);
});

extern "C" const Export moe;
const Export moe([](Stream stream, Tensor x, Tensor w, Tensor tokens, Tensor table, Tensor y, int rows, int columns,
                    int depth, int warps) {
  moe_kernel({.grid = {table.shape()[0] * cdiv(y.shape()[1], columns)}, .stream = stream, .warps = warps}, x, w, tokens,
             table, y, rows, columns, depth);
});
