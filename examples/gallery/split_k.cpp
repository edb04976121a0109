// Gallery: split K. y = x w^T in f32, where y is small and the common axis long.
//
// The tiles of y alone would leave most of the GPU idle, so each program takes a slice of the common axis too. The
// slices' sums meet by `atomic_add`, or in a second pass if the order of addition must be fixed.
#include "products.h"

// A `y` of rank 2 holds zeros and is added to. One of rank 3 gets each slice's sum, for a second pass.
const Kernel split_kernel("split_k", [](View x, View w, View y, int rows, int columns, int depth) {
  Tile i = program_id(0) * rows, j = program_id(1) * columns;
  Tile share = cdiv(x.extent(1), num_programs(2) * depth) * depth, begin = program_id(2) * share;
  Tile acc = zeros({rows, columns});
  for (Tile k : range(begin, min(begin + share, x.extent(1)), depth))
    acc = dot(x.load({i, k}, {rows, depth}), w.load({j, k}, {columns, depth}).t(), acc);
  if (y.rank() == 2)
    y.atomic_add({i, j}, acc);
  else
    y.select(0, program_id(2)).store({i, j}, acc);
});

extern "C" const Export split_k;
const Export split_k([](Stream stream, Tensor x, Tensor w, Tensor y, int splits, int rows, int columns, int depth,
                        int warps) {
  const Grid grid = {cdiv(x.shape()[0], rows), cdiv(w.shape()[0], columns), splits};
  split_kernel({.grid = grid, .stream = stream, .warps = warps}, x, w, y, rows, columns, depth);
});
