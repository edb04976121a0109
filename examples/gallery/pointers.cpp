// Gallery: a port from Triton. c = a b, line by line as the usual Triton kernel has it.
//
// Tiles of pointers advance along the common axis, and masks guard the edges. Such a port is a good first step. Views
// do the same with no strides and no masks, as views.cpp shows.
#include "products.h"

// `wrap` keeps rows and columns inside by a remainder, as Triton's users do. Otherwise they are masked.
const Kernel pointers_kernel("pointers", [](View a, View b, View c, int rows, int columns, int depth, bool wrap) {
  auto [i, j] = corner(c, rows, columns);
  Tile m = c.extent(0), n = c.extent(1), length = a.extent(1), along = arange(depth);
  Tile row = i + arange(rows).unsqueeze(1), column = j + arange(columns);
  Tile from_a = a.data() + ((wrap ? row % m : row) * a.stride(0) + along * a.stride(1));
  Tile from_b = b.data() + (along.unsqueeze(1) * b.stride(0) + (wrap ? column % n : column) * b.stride(1));
  Tile acc = zeros({rows, columns});
  for (Tile k : range(0, length, depth)) {
    Tile in_a = along < length - k, in_b = in_a.unsqueeze(1);
    acc = dot(load(from_a, wrap ? in_a : in_a && row < m), load(from_b, wrap ? in_b : in_b && column < n), acc);
    from_a += depth * a.stride(1);
    from_b += depth * b.stride(0);
  }
  store(c.data() + (row * c.stride(0) + column * c.stride(1)), acc, row < m && column < n);
});

extern "C" const Export pointers;
const Export pointers([](Stream stream, Tensor a, Tensor b, Tensor c, bool wrap, int rows, int columns, int depth,
                         int warps) {
  pointers_kernel({.grid = {tiles(c, rows, columns)}, .stream = stream, .warps = warps}, a, b, c, rows, columns, depth,
                  wrap);
});
