// A matrix product as a user would write it for speed, right for any sizes.
#include "shim.h"

using namespace inlay;
using namespace bench;

namespace {

// One program for each core takes tile after tile. Tiles are numbered down bands of a few rows, so that the programs
// which run at the same time share their operands in the cache.
Kernel product("matmul", [](View a, View b, View c) {
  constexpr int rows = 128, cols = 256, band = 8;
  const int depth = 128 / size_of(a.dtype());
  Tile row_tiles = cdiv(c.extent(0), rows), col_tiles = cdiv(c.extent(1), cols);
  for (Tile item : range(program_id(0), row_tiles * col_tiles, num_programs(0))) {
    Tile top = item / (band * col_tiles) * band;
    Tile height = min(row_tiles - top, band), in_band = item - top * col_tiles;
    Tile i = (top + in_band % height) * rows, j = in_band / height * cols;
    Tile acc = zeros({rows, cols});
    for (Tile k : range(0, a.extent(1), depth))
      acc = dot(a.load({i, k}, {rows, depth}), b.load({j, k}, {cols, depth}).t(), acc);
    c.store({i, j}, acc);
  }
});

}  // namespace

/// c = a b^T
extern "C" const char* bench_matmul(const Tensor* a, const Tensor* b, const Tensor* c, void* stream) {
  return guarded([&] { product({.grid = {c->device().cores()}, .stream = stream_of(stream, *c)}, *a, *b, *c); });
}
