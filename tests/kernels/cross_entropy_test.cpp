// Both cross-entropies, against the formula in `double`. The Python tests hold them against PyTorch too.
#include <gmock/gmock.h>
#include <inlay/ops/cross_entropy.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/linear_reference.h"
#include "support/device_test.h"
#include "support/graph.h"

namespace inlay::test {
namespace {

using ops::CrossEntropyOptions;
using ops::Reduction;

constexpr int ignored = -100;

/// The loss of a matrix of logits, and their gradient. `upstream` has one element, or one for each row.
struct Reference {
  Reference(const Array& logits, const Array& labels, const Array& upstream, const CrossEntropyOptions& options)
      : loss(Array::full(labels.shape, 0)), dlogits(Array::full(logits.shape, 0)) {
    const int64_t rows = labels.shape.elements(), classes = logits.shape[-1];
    const double smoothing = options.label_smoothing, cap = options.softcap;
    double divisor = 1;
    if (const auto& given = options.normalizer) {
      divisor = given->tensor ? given->tensor->to_vector<double>()[0] : given->number;
    } else if (options.reduction == Reduction::mean) {
      divisor = static_cast<double>(rows - std::ranges::count(labels.values, options.ignore_index));
    }
    for (int64_t row = 0; row < rows; ++row) {
      const auto label = static_cast<int64_t>(labels.values[row]);
      if (label == options.ignore_index) continue;
      std::vector z(logits.values.begin() + row * classes, logits.values.begin() + (row + 1) * classes);
      for (double& each : z) each = cap > 0 ? cap * std::tanh(each / cap) : each;
      const double top = std::ranges::max(z);
      double total = 0;
      for (double each : z) total += std::exp(each - top);
      const double lse = top + std::log(total);
      loss.values[row] = options.z_loss * lse * lse;
      for (int64_t j = 0; j < classes; ++j) {
        const double target = (j == label ? 1 - smoothing : 0) + smoothing / static_cast<double>(classes);
        if (target > 0) loss.values[row] += target * (top - z[j] + std::log(total));
        const double dz = std::exp(z[j] - top) / total * (1 + 2 * options.z_loss * lse) - target;
        dlogits.values[row * classes + j] = dz * (cap > 0 ? 1 - z[j] * z[j] / (cap * cap) : 1) *
                                            upstream.values[row % std::ssize(upstream.values)] / divisor;
      }
    }
    if (options.reduction != Reduction::none)
      loss = {{}, {std::reduce(loss.values.begin(), loss.values.end()) / divisor}};
  }

  Array loss, dlogits;
};

/// Every third is ignored, and the first two are the ends of the range.
Array labels_for(const Shape& shape, int64_t classes, int64_t ignore_index = ignored) {
  Array labels = Array::whole(shape, 0, static_cast<int>(classes) - 1, 7);
  for (size_t i = 0; i < labels.values.size(); ++i) {
    if (i < 2) labels.values[i] = i == 0 ? 0 : static_cast<double>(classes - 1);
    if (i % 3 == 2) labels.values[i] = static_cast<double>(ignore_index);
  }
  return labels;
}

Array upstream_for(const Array& labels, const CrossEntropyOptions& options) {
  return options.reduction == Reduction::none ? Array::noise(labels.shape, f32, 8) : Array::full({}, 0.75);
}

Array scaled(const Array& array, double factor) {
  return array.map([&](double value) { return value * factor; });
}

double greatest(const Array& array) {
  double most = 0;
  for (double value : array.values) most = std::max(most, std::abs(value));
  return most;
}

class CrossEntropy : public DeviceTest {
 protected:
  void check(const Array& logits, const Array& labels, DType dtype, CrossEntropyOptions options,
             const Placement& placement = {}) {
    const Array upstream = upstream_for(labels, options);
    const Reference want(logits, labels, upstream, options);
    const Filled z(logits, dtype, device(), placement), y(labels, i64, device()), dy(upstream, f32, device());
    const Guarded loss(want.loss.shape, f32, device());
    options.loss = loss.tensor();
    options.dlogits = z.tensor();
    const ops::CrossEntropyResult result = ops::cross_entropy(z.tensor(), y.tensor(), options);
    ops::cross_entropy_backward(dy.tensor(), z.tensor(), y.tensor(), result, options);
    EXPECT_TRUE(matches(loss, want.loss, {1e-6, 1e-5}));
    EXPECT_TRUE(matches(z, want.dlogits, {1e-6 * greatest(want.dlogits) + ulp(0, dtype), ulp(1, dtype) + 1e-5}));
  }
  void check(const Shape& shape, DType dtype, const CrossEntropyOptions& options, const Placement& placement = {}) {
    check(scaled(Array::noise(shape, dtype, 1), 8), labels_for(shape.without(-1), shape[-1], options.ignore_index),
          dtype, options, placement);
  }
};
INLAY_ON_EACH_DEVICE(CrossEntropy);

TEST_P(CrossEntropy, WideRowsWithEachReduction) {
  check({4, 8200}, bf16, {});
  check({2, 5, 4099}, f16, {.label_smoothing = 0.1}, {{5 * 4099 + 3, 4099, 1}, 1});
  check({4, 8200}, bf16, {.reduction = Reduction::sum});
  check({4, 8200}, bf16, {.reduction = Reduction::none});
  check({4, 8200}, bf16, {.normalizer = 11});
  check({4, 8200}, bf16, {.normalizer = Tensor::full({1}, 11, i64, device())});
}

TEST_P(CrossEntropy, LongRowsInPieces) {
  check({3, 65536}, bf16, {});
  check({3, 100003}, f32, {.label_smoothing = 0.1, .softcap = 20}, {{100003, 1}, 1});
  Array logits = Array::full({1, 65536}, -inf);
  logits.values.back() = logits.values[40000] = 1e30F;
  check(logits, Array::full({1}, 40000), f32, {});
}

// The hardware's tanh is within 2^-11, both of the label's logit and of the others.
TEST_P(CrossEntropy, CappedWideRowsInSixteenBits) {
  const Array noise = Array::noise({2, 4099}, bf16, 1);
  auto expect = [&](const Array& logits, double softcap) {
    const Array labels = labels_for({2}, logits.shape[1]);
    const Filled z(logits, bf16, device()), y(labels, i64, device());
    const CrossEntropyOptions options = {.label_smoothing = 0.5, .softcap = softcap};
    const double got = ops::cross_entropy(z.tensor(), y.tensor(), options).loss.to_vector<double>()[0];
    const double want = Reference(logits, labels, Array::full({}, 1), options).loss.values[0];
    EXPECT_THAT(got, testing::NanSensitiveDoubleNear(want, softcap / 1024));
  };
  expect(scaled(noise, 2), 2);
  expect(scaled(noise, 256), 60);
  expect(scaled(Array::noise({2, 70001}, bf16, 2), 64), 30);
  expect(scaled(noise, 256), 100);
  expect(Array::full(noise.shape, -1024), 60);
  Array spoiled = noise;
  spoiled.values[256] = NAN;
  expect(spoiled, 30);
}

TEST_P(CrossEntropy, EveryOptionOnStridedNarrowRows) {
  check({2, 75, 11}, f32, {.ignore_index = 0, .label_smoothing = 0.2, .softcap = 5, .z_loss = 0.01},
        {{1000, 13, 1}, 1});
}

TEST_P(CrossEntropy, AnUnalignedGradientInATensorOfItsOwn) {
  const Array logits = Array::noise({2, 5, 4099}, f16, 1), labels = labels_for({2, 5}, 4099), one = Array::full({}, 1);
  const Shape strides = {5 * 4099 + 3, 4099, 1};
  const Filled z(logits, f16, device(), {strides, 1}), y(labels, i64, device()), dy(one, f32, device());
  const Guarded dlogits(logits.shape, strides, f16, device(), 9);
  const CrossEntropyOptions options = {.label_smoothing = 0.1, .dlogits = dlogits.tensor()};
  ops::cross_entropy_backward(dy.tensor(), z.tensor(), y.tensor(), ops::cross_entropy(z.tensor(), y.tensor(), options),
                              options);
  EXPECT_TRUE(matches(dlogits, Reference(logits, labels, one, options).dlogits, {ulp(0, f16), ulp(1, f16)}));
}

TEST_P(CrossEntropy, ExtremeLogits) {
  const Array logits({5, 4}, {1e30, 1e30, 1e30, 1e30, -inf, 3, -inf, 2, NAN, inf, 1, 1, -3e38, 0, 200, 0, 9, 0, 0, 0});
  check(logits.map([](double z) { return static_cast<double>(rounded(z, f32)); }), {{5}, {1, 3, ignored, 1, 0}}, f32,
        {.reduction = Reduction::none});
}

TEST_P(CrossEntropy, TheMeanOfNoRowsIsNaNWithNoGradient) {
  check(Array::noise({3, 4}, f32, 1), Array::full({3}, ignored), f32, {});
  check({0, 4}, f32, {});
  check({0, 4}, f32, {.reduction = Reduction::sum});
}

TEST_P(CrossEntropy, AWrongLabelGivesNaNAndAnError) {
  const Tensor logits = Tensor::zeros({3, 4}, f32, device());
  const Tensor labels = Tensor::from(std::vector<int64_t>{4, 1, -1}, {3}, device());
  const CrossEntropyOptions each = {.reduction = Reduction::none};
  auto expect_failure = [&](const Tensor& loss) {
    EXPECT_THAT(error_of([&] { device().synchronize(); }), testing::HasSubstr("a label is neither a class nor"));
    EXPECT_TRUE(matches(Array(loss), {{3}, {NAN, std::log(4), NAN}}, {1e-6}));
  };
  expect_failure(ops::cross_entropy(logits, labels, each).loss);
  expect_failure(ops::linear_cross_entropy(logits, Tensor::zeros({4, 4}, f32, device()), {}, labels, each));
}

TEST_P(CrossEntropy, RefusesWhatDoesNotFit) {
  const Tensor z = Tensor::zeros({3, 4}, f32, device()), labels = Tensor::zeros({3}, i32, device());
  auto refusal = [&](const Tensor& y, const CrossEntropyOptions& options) {
    return error_of([&] { ops::cross_entropy(z, y, options); });
  };
  EXPECT_EQ(refusal(z.select(1, 0), {}), "cross_entropy: labels, f32[3], must be integers");
  EXPECT_EQ(refusal(labels.slice(0, 0, 2), {}), "cross_entropy: labels, i32[2], must have the shape [3]");
  EXPECT_EQ(refusal(labels, {.softcap = -1}), "cross_entropy: softcap must be in [0, inf), not -1");
  EXPECT_EQ(refusal(labels, {.reduction = Reduction::sum, .normalizer = 2}),
            "cross_entropy: only a mean takes a normalizer");
  EXPECT_EQ(error_of([&] { ops::linear_cross_entropy(z, z.slice(1, 0, 2), {}, labels); }),
            "linear_cross_entropy: weight, f32[3, 2], must be f32[3, 4]");
  EXPECT_EQ(error_of([&] { ops::linear_cross_entropy_backward(1, z, z, {}, labels, {.dx = z}); }),
            "linear_cross_entropy_backward: dx overlaps x");
}

struct Problem {
  Problem(int64_t rows, int64_t inputs, int64_t classes, DType dtype)
      : dtype(dtype),
        x(Array::noise({rows, inputs}, dtype, 1)),
        weight(Array::noise({classes, inputs}, dtype, 2)),
        labels(labels_for({rows}, classes)) {}

  DType dtype;
  Array x, weight, labels;
  std::optional<Array> bias;
  Placement weight_placement;
  double loss_scale = 1;
};

class LinearCrossEntropy : public DeviceTest {
 protected:
  void check(const Problem& p, CrossEntropyOptions options, bool also_forward = false) {
    const int64_t classes = p.weight.shape[0];
    Array logits = times(p.x, p.weight), x = p.x;
    for (int64_t i = 0; p.bias && i < logits.shape.elements(); ++i) logits.values[i] += p.bias->values[i % classes];
    for (int64_t i = 0; i < x.shape.elements(); ++i) {
      if (p.labels.values[i / x.shape[1]] == ignored) x.values[i] = NAN;
    }
    const Array upstream = scaled(upstream_for(p.labels, options), p.loss_scale);
    const Reference want(logits, p.labels, upstream, options);

    const Filled xs(x, p.dtype, device()), weight(p.weight, p.dtype, device(), p.weight_placement);
    const Filled labels(p.labels, i64, device()), dy(upstream, f32, device());
    const Filled biases(p.bias.value_or(Array::full({1}, 0)), f32, device());
    const std::optional<Tensor> bias = p.bias ? std::optional(biases.tensor()) : std::nullopt;
    const Tolerance of_loss = {2e-5, 2e-5};
    if (also_forward) {
      const Tensor loss = ops::linear_cross_entropy(xs.tensor(), weight.tensor(), bias, labels.tensor(), options);
      EXPECT_TRUE(matches(Array(loss), want.loss, of_loss));
    }
    const Guarded dx(x.shape, p.dtype, device()), dweight(p.weight.shape, p.dtype, device());
    if (options.wanted.input) options.dx = dx.tensor();
    if (options.wanted.weights) options.dweight = dweight.tensor();
    const auto got =
        ops::linear_cross_entropy_backward(dy.tensor(), xs.tensor(), weight.tensor(), bias, labels.tensor(), options);
    EXPECT_TRUE(matches(Array(got.loss), want.loss, of_loss));
    auto expect = [&](const char* name, const Tensor& result, bool is_wanted, const Array& gradient) {
      ASSERT_EQ(result.defined(), is_wanted) << name;
      if (!is_wanted) return;
      const double error = greatest(gradient) * std::max(ulp(1, p.dtype), 1e-5);
      EXPECT_TRUE(matches({gradient.shape, result.to_vector<double>()}, gradient, {error})) << name;
    };
    expect("dx", got.dx, options.wanted.input, times(want.dlogits, transposed(p.weight)));
    expect("dweight", got.dweight, options.wanted.weights, times(transposed(want.dlogits), transposed(p.x)));
    expect("dbias", got.dbias, bias.has_value(), times(Array::full({1, x.shape[0]}, 1), transposed(want.dlogits)));
  }
};
INLAY_ON_EACH_DEVICE(LinearCrossEntropy);

TEST_P(LinearCrossEntropy, InAnyNumberOfChunks) {
  const Problem problem(150, 72, 520, bf16);
  check(problem, {}, true);
  check(problem, {.z_loss = 0.01, .chunk_rows = 48});
  check(problem, {.reduction = Reduction::none, .chunk_rows = 16});
}

TEST_P(LinearCrossEntropy, OnlyTheGradientsThatAreWanted) {
  check({150, 72, 520, bf16}, {.wanted = {.input = false}});
  check({150, 72, 520, bf16}, {.wanted = {.weights = false}});
}

TEST_P(LinearCrossEntropy, LogitsFarAboveTheLabels) {
  Problem problem(150, 72, 520, bf16);
  problem.x = scaled(problem.x, 32);
  check(problem, {.reduction = Reduction::none});
}

TEST_P(LinearCrossEntropy, ABiasAndACapWithEveryDtype) {
  for (DType dtype : {bf16, f16, f32}) {
    // Each dtype has a dozen kernels, which the test driver is slow to build.
    if (dtype == f32 && device().name().starts_with("level_zero")) continue;
    Problem problem(40, 24, 301, dtype);
    problem.bias = Array::noise({301}, f32, 3);
    problem.bias->values[5] = -inf;
    if (dtype == f16) problem.loss_scale = 65536;
    if (dtype == f32) problem.weight_placement = {{1, 301}, 1};
    check(problem, {.label_smoothing = dtype == bf16 ? 0 : 0.1, .softcap = 4, .z_loss = 0.01, .chunk_rows = 20});
  }
}

TEST_P(LinearCrossEntropy, AddsToEarlierGradients) {
  for (DType dtype : {bf16, f16}) {
    const Problem p(40, 24, 301, dtype);
    const Filled x(p.x, dtype, device()), weight(p.weight, dtype, device()), labels(p.labels, i64, device());
    const Tensor bias = Tensor::zeros({301}, f32, device());
    CrossEntropyOptions options = {.softcap = 4, .chunk_rows = 20, .dweight = Tensor::empty({301, 24}, f32, device())};
    const auto first =
        ops::linear_cross_entropy_backward(1, x.tensor(), weight.tensor(), bias, labels.tensor(), options);
    const Array dweight(first.dweight), dbias(first.dbias);
    options.wanted.accumulate = true;
    options.dbias = first.dbias;
    ops::linear_cross_entropy_backward(2, x.tensor(), weight.tensor(), bias, labels.tensor(), options);
    EXPECT_TRUE(matches(Array(first.dweight), scaled(dweight, 3), {1e-6 * greatest(dweight)}));
    EXPECT_TRUE(matches(Array(first.dbias), scaled(dbias, 3), {1e-6 * greatest(dbias)}));
  }
}

TEST_P(LinearCrossEntropy, NoRowsThatCount) {
  Problem problem(150, 72, 520, bf16);
  problem.labels = Array::full({150}, ignored);
  check(problem, {});
  check({0, 72, 520, bf16}, {.reduction = Reduction::sum});
}

TEST_P(LinearCrossEntropy, AGraphReadsTheLabelsAtEachReplay) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "only CUDA has graphs";
  const Tensor x = Tensor::zeros({150, 72}, bf16, device()), weight = Tensor::zeros({520, 72}, bf16, device());
  const Tensor labels = Tensor::zeros({150}, i64, device());
  const Stream stream = Stream::create(device());
  Tensor loss;
  const Graph graph(stream.native(), [&] {
    loss = ops::linear_cross_entropy_backward(1, x, weight, {}, labels, {.normalizer = 1, .stream = stream}).loss;
  });
  for (int counted : {150, 10}) {
    labels.slice(0, counted, 150).fill(ignored, stream);
    graph.replay();
    stream.synchronize();
    EXPECT_NEAR(loss.to_vector<double>()[0], counted * std::log(520), 1e-3);
  }
}

}  // namespace
}  // namespace inlay::test
