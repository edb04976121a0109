// One step of the heat equation: a 5-point stencil, with zeros outside the grid.
#include <inlay/export.h>

using namespace inlay;

const Kernel diffuse("stencil", [](View x, View y, Tile rate, int rows, int columns) {
  Tile i = program_id(1) * rows, j = program_id(0) * columns;
  auto at = [&](int down, int right) { return x.load({i + down, j + right}, {rows, columns}); };
  Tile center = at(0, 0);
  y.store({i, j}, center + rate * (at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1) - 4 * center));
});

extern "C" const Export stencil;
const Export stencil([](Stream stream, Tensor x, Tensor y, float rate, int rows, int columns, int warps) {
  diffuse({.grid = {cdiv(x.shape()[1], columns), cdiv(x.shape()[0], rows)}, .stream = stream, .warps = warps}, x, y,
          rate, rows, columns);
});
