// Running sums along long rows. A program walks one row, and carries the total from chunk to chunk.
#include <inlay/export.h>

using namespace inlay;

const Kernel accumulate("cumsum", [](View x, View y, int chunk) {
  Tile row = program_id(0), carry = zeros({});
  for (Tile j : range(0, x.extent(1), chunk)) {
    Tile v = x.load({row, j}, {1, chunk}).to(f32);
    y.store({row, j}, carry + v.cumsum(1));
    carry += v.sum();
  }
});

extern "C" const Export cumsum;
const Export cumsum([](Stream stream, Tensor x, Tensor y, int chunk, int warps, int stages) {
  accumulate({.grid = {x.shape()[0]}, .stream = stream, .warps = warps, .stages = stages}, x, y, chunk);
});
