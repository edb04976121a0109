// A router: softmax over the experts, the top k renormalized, and how many tokens each expert gets.
#include <inlay/export.h>

using namespace inlay;

// With `by_rounds`, the top k are found by k rounds of argmax, as in many Triton routers.
const Kernel route_kernel("moe_routing", [](View logits, View weights, View ids, View counts, int experts, int k,
                                            bool by_rounds, int rows) {
  Tile i = program_id(0) * rows, x = logits.load({i, 0}, {rows, experts});
  Tile e = fast::exp(x - x.max(1)), p = e * (1 / e.sum(1));
  Tile id = zeros({rows, k}, i32), weight = zeros({rows, k});
  if (by_rounds) {
    for (int round = 0; round < k; ++round) {
      Tile best = p.argmax(1);
      id = where(arange(k) == round, best, id);
      weight = where(arange(k) == round, p.max(1), weight);
      p = where(arange(experts) == best, -1, p);
    }
  } else {
    id = p.argtopk(1, k);
    weight = p.gather(1, id);
  }
  weights.store({i, 0}, weight / weight.sum(1));
  ids.store({i, 0}, id);
  Tile count = histogram(id, experts, i + arange(rows).unsqueeze(1) < logits.extent(0));
  counts.scatter_add({arange(experts)}, count, count > 0);
});

extern "C" const Export moe_routing;
const Export moe_routing([](Stream stream, Tensor logits, Tensor weights, Tensor ids, Tensor counts, bool by_rounds,
                            int rows, int warps) {
  route_kernel({.grid = {cdiv(logits.shape()[0], rows)}, .stream = stream, .warps = warps}, logits, weights, ids,
               counts, int(logits.shape()[1]), int(ids.shape()[1]), by_rounds, rows);
});
