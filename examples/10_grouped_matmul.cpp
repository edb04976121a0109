// Lesson 10: a grouped product, as in a mixture of experts. Sorting, histograms, scans, gathers and slices.
//
// Each token is multiplied by the weights of the expert that it chose. How many an expert gets is known only on the
// device, so the host launches enough programs for the worst case, and each finds its own work.
#include "lesson.h"

using namespace inlay;

constexpr int rows = 64, columns = 64, depth = 64;

// One program lists the tokens expert by expert, and counts each expert's.
const Kernel route("route", [](View choices, View order, View counts, int tokens, int experts) {
  Tile chosen = choices.load({0}, {tokens});
  order.store({0}, chosen.argsort(0));
  counts.store({0}, histogram(chosen, experts));
});

// y[t] = x[t] w[choices[t]]^T
const Kernel grouped("grouped_matmul", [](View x, View w, View order, View counts, View y, int experts) {
  // An expert's tokens take some blocks of rows. The experts whose blocks end at or before this one come before its
  // own.
  Tile count = counts.load({0}, {experts}), blocks = cdiv(count, rows);
  Tile is_before = blocks.cumsum(0) <= program_id(0), expert = is_before.sum();
  exit_if(expert == experts);
  Tile begin = where(is_before, count, 0).sum(), block = program_id(0) - where(is_before, blocks, 0).sum();

  // A slice has bounds of its own, so the last block cannot reach the next expert's tokens. It gets -1 for them,
  // which is outside `x` and `y`: those rows are read as zeros and never written.
  View mine = order.slice(0, begin, begin + counts.at({expert}));
  Tile token = mine.load({block * rows}, {rows}, -1).unsqueeze(1), j = program_id(1) * columns;

  // The index tiles of a gather broadcast together. The compiler sees that the columns are contiguous, and moves
  // vectors.
  Tile acc = zeros({rows, columns});
  for (Tile k : range(0, x.extent(1), depth))
    acc = dot(x.gather({token, k + arange(depth)}), w(expert, all, all).load({j, k}, {columns, depth}).t(), acc);
  y.scatter({token, j + arange(columns)}, acc);
});

int main() {
  return lesson::run([] {
    const int tokens = 200, experts = 5, n = 80, k = 96;
    std::vector<int> choices(tokens);
    std::mt19937 engine(1);
    for (int& choice : choices) choice = std::discrete_distribution<int>({6, 0, 3, 1, 2})(engine);

    const Tensor x = lesson::noise({tokens, k}, bf16), w = lesson::noise({experts, n, k}, bf16);
    const Tensor order = Tensor::empty({tokens}, i32), counts = Tensor::empty({experts}, i32);
    const Tensor y = lesson::unwritten({tokens, n}, bf16);
    route({.grid = {1}}, Tensor::from(choices, {tokens}), order, counts, tokens, experts);
    grouped({.grid = {tokens / rows + experts, cdiv(n, columns)}}, x, w, order, counts, y, experts);

    const std::vector<double> xs = x.to_vector<double>(), ws = w.to_vector<double>();
    lesson::expect(y, [&](int at) { return lesson::dot_rows(xs, at / n, ws, choices[at / n] * n + at % n, k); }, 1e-2);
  });
}
