// The textbook's matrix product, under a tuner.
#include "shim.h"

using namespace inlay;
using namespace bench;

namespace {

const Kernel product("tuned_matmul", [](View a, View b, View c, int rows, int columns, int depth) {
  const Tile i = program_id(0) * rows, j = program_id(1) * columns;
  Tile acc = zeros({rows, columns});
  for (Tile k : range(0, a.extent(1), depth))
    acc = dot(a.load({i, k}, {rows, depth}), b.load({j, k}, {columns, depth}).t(), acc);
  c.store({i, j}, acc);
});

struct Candidate {
  int64_t rows, columns, depth, warps, stages;
};

}  // namespace

/// c = a b^T. The candidates are those of the first call.
extern "C" const char* bench_tuned_matmul(const Tensor* a, const Tensor* b, const Tensor* c,
                                          const Candidate* candidates, int count) {
  return guarded([&] {
    static const Tuner<Candidate> tuner("matmul", {candidates, candidates + count});
    const int64_t m = c->shape()[0], n = c->shape()[1];
    tuner(c->device(), {m, n, a->shape()[1]}, [&](const Candidate& tiles) {
      product({.grid = {cdiv(m, tiles.rows), cdiv(n, tiles.columns)},
               .warps = int(tiles.warps),
               .stages = int(tiles.stages)},
              *a, *b, *c, int(tiles.rows), int(tiles.columns), int(tiles.depth));
    });
  });
}
