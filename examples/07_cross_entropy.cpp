// Lesson 7: cross-entropy over a vocabulary of 128k. Rows that fit in no tile, fill values, `exit_if` and `check`.
//
// The loss of a row is log(sum(exp(logits))) - logits[label]. A row is a quarter of a megabyte, so it streams through
// in chunks, with the running maximum of lesson 6, and is read only once.
#include <cfloat>

#include "lesson.h"

using namespace inlay;

constexpr int ignored = -100, chunk = 8192;

const Kernel row_losses("cross_entropy", [](View logits, View labels, View losses) {
  Tile row = program_id(0), label = labels.at({row});
  View scores = logits(row, all);

  // `if` cannot test a tile, whose value is not known while tracing. `when` branches on the device.
  when(label == ignored, [&] { losses.store({row}, 0); });
  exit_if(label == ignored);

  // A view would quietly read 0 for a wrong label. This makes the next synchronization throw instead.
  check(label >= 0 && label < scores.extent(0), "a label is outside the vocabulary");

  // A tile that a loop carries needs a shape and a dtype from the start: `full({}, x)`, and not a bare number.
  Tile top = full({}, -FLT_MAX), total = zeros({});
  for (Tile j : range(0, scores.extent(0), chunk)) {
    Tile v = scores.load({j}, {chunk}, -inf).to(f32);  // Past the end is -inf, whose exponential adds nothing.
    Tile new_top = max(top, v.max());
    total = total * fast::exp(top - new_top) + fast::exp(v - new_top).sum();
    top = new_top;
  }
  losses.store({row}, top + log(total) - scores.at({label}));
});

void cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& losses, const Stream& stream = {}) {
  row_losses({.grid = {logits.shape()[0]}, .stream = stream}, logits, labels, losses);
}

int main() {
  return lesson::run([] {
    const int vocabulary = 128'256;
    const std::vector<int> labels = {0, ignored, vocabulary - 1};
    const Tensor logits = lesson::noise({3, vocabulary}, bf16), losses = lesson::unwritten({3}, f32);
    cross_entropy(logits, Tensor::from(labels, {3}), losses);

    const std::vector<double> xs = logits.to_vector<double>();
    auto want = [&](int row) {
      double total = 0;
      for (int j = 0; j < vocabulary; ++j) total += std::exp(xs[row * vocabulary + j]);
      return labels[row] == ignored ? 0 : std::log(total) - xs[row * vocabulary + labels[row]];
    };
    lesson::expect(losses, want, 1e-5);

    cross_entropy(logits, Tensor::from(std::vector<int>{ignored, vocabulary, ignored}, {3}), losses);
    try {
      losses.device().synchronize();
    } catch (const Error& error) {
      std::printf("as it should: %s\n", error.what());
      return;
    }
    throw std::runtime_error("a wrong label went unnoticed");
  });
}
