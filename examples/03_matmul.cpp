// Lesson 3: a matrix product with a fused epilogue. Loops, `dot`, and C++ as the metalanguage.
//
// Each program owns a tile of the result and walks along the common axis. On Hopper the compiler turns these few lines
// into a warp that issues TMA loads into a ring of buffers, and others that multiply on the tensor cores.
#include <numbers>

#include "lesson.h"

using namespace inlay;

enum class Activation { none, relu, gelu };

// An ordinary function: it runs while the kernel is traced, and so does its `switch`, which costs nothing later.
Tile activate(Tile x, Activation activation) {
  switch (activation) {
    case Activation::relu: return max(x, 0);
    case Activation::gelu: return x * (1 + erf(x * (1 / std::numbers::sqrt2))) * 0.5;
    default: return x;
  }
}

constexpr int rows = 128, columns = 128, depth = 64;

// y = activate(x w^T + bias)
const Kernel linear("linear", [](View x, View w, View bias, View y, Activation activation) {
  Tile i = program_id(0) * rows, j = program_id(1) * columns;
  Tile acc = zeros({rows, columns});

  // A loop over `range` runs on the device, and its bounds may be tiles. Its body is traced once: assigning to `acc`,
  // which existed before, carries the value from turn to turn. Past the edges the boxes hold zeros, which add nothing.
  for (Tile k : range(0, x.extent(1), depth))
    acc = dot(x.load({i, k}, {rows, depth}), w.load({j, k}, {columns, depth}).t(), acc);

  // The sums are still `f32` and still in registers, so the epilogue costs no trip to memory.
  y.store({i, j}, activate(acc + bias.load({j}, {columns}), activation));
});

int main() {
  return lesson::run([] {
    const int m = 150, n = 200, k = 72;
    const Tensor x = lesson::noise({m, k}, bf16), w = lesson::noise({n, k}, bf16), bias = lesson::noise({n}, bf16);
    const Tensor y = lesson::unwritten({m, n}, bf16);
    linear({.grid = {cdiv(m, rows), cdiv(n, columns)}}, x, w, bias, y, Activation::gelu);

    const auto xs = x.to_vector<double>(), ws = w.to_vector<double>(), biases = bias.to_vector<double>();
    auto want = [&](int at) {
      const double sum = lesson::dot_rows(xs, at / n, ws, at % n, k) + biases[at % n];
      return sum * std::erfc(-sum / std::numbers::sqrt2) / 2;
    };
    lesson::expect(y, want, 1e-2);
  });
}
