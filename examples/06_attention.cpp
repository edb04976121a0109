// Lesson 6: causal attention. Two products in one loop, a running softmax, and masks.
//
// The scores of a sequence would not fit anywhere near the cores, so a program takes a block of queries and visits the
// keys a block at a time. It keeps each row's greatest score so far; when that rises, what was summed is scaled down.
// This is FlashAttention (Dao and others, 2022). `ops::attention` is the version to use in earnest.
#include <numbers>

#include "lesson.h"

using namespace inlay;

constexpr int block = 64;

// The tensors are [head, position, size].
const Kernel attend("attention", [](View q, View k, View v, View out, int size) {
  // Host arithmetic is folded into the kernel as a constant. With log2(e) in the scale, the exponentials are `exp2`.
  const double scale = std::numbers::log2e / std::sqrt(size);
  Tile head = program_id(1), first = program_id(0) * block;
  auto rows_of = [&](View tensor, Tile start) { return tensor.select(0, head).load({start, 0}, {block, size}); };

  Tile queries = rows_of(q, first), position = first + arange(block).unsqueeze(1);
  Tile top = full({block, 1}, -inf), total = zeros({block, 1}), acc = zeros({block, size});
  for (Tile j : range(0, first + 1, block)) {
    // Only the last block holds any of the future. The compiler sees that the mask compares two ramps, and puts a
    // test before it that skips it in the others, so there is no need for a second loop.
    Tile scores = where(j + arange(block) <= position, dot(queries, rows_of(k, j).t()) * scale, -inf);

    Tile new_top = max(top, scores.max(1));
    Tile weights = fast::exp2(scores - new_top), shrink = fast::exp2(top - new_top);
    total = total * shrink + weights.sum(1);
    acc = dot(weights.to(v.dtype()), rows_of(v, j), acc * shrink);  // Both inputs of `dot` have one dtype.
    top = new_top;
  }
  out.select(0, head).store({first, 0}, acc * (1 / total));
});

int main() {
  return lesson::run([] {
    const int heads = 2, length = 150, size = 64;
    const Shape shape = {heads, length, size};
    const Tensor q = lesson::noise(shape, f16), k = lesson::noise(shape, f16), v = lesson::noise(shape, f16);
    const Tensor out = lesson::unwritten(shape, f16);
    attend({.grid = {cdiv(length, block), heads}}, q, k, v, out, size);

    const auto qs = q.to_vector<double>(), ks = k.to_vector<double>(), vs = v.to_vector<double>();
    std::vector<double> sums(qs.size()), totals(heads * length);
    for (int i = 0; i < heads * length; ++i) {
      for (int j = i - i % length; j <= i; ++j) {
        const double weight = std::exp(lesson::dot_rows(qs, i, ks, j, size) / std::sqrt(size));
        totals[i] += weight;
        for (int d = 0; d < size; ++d) sums[i * size + d] += weight * vs[j * size + d];
      }
    }
    lesson::expect(out, [&](int at) { return sums[at] / totals[at / size]; }, 1e-2);
  });
}
