// How an ops::Optimizer stores 16-bit parameters: by stochastic rounding, or from master weights.
#include <inlay/ops.h>

#include <cmath>
#include <numeric>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

class OptimizerRounding : public DeviceTest {
 protected:
  Tensor make(double value, DType dtype = f32, int64_t size = 4096) const {
    return Tensor::full({size}, value, dtype, device());
  }
};
INLAY_ON_EACH_DEVICE(OptimizerRounding);

double mean_of(const Tensor& tensor) {
  const std::vector<double> values = tensor.to_vector<double>();
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

TEST_P(OptimizerRounding, AValueGoesToEitherNeighbourByItsDistance) {
  struct Case {
    DType dtype;
    double start, spacing;  ///< To the neighbour that the update moves towards.
  };
  for (const auto& [dtype, start, spacing] : {Case{bf16, 1, 0x1p-7},
                                              {bf16, 1, -0x1p-8},
                                              {bf16, -3, -0x1p-6},
                                              {bf16, 0, 0x1p-133},
                                              {f16, 1, 0x1p-10},
                                              {f16, -65472, -32},
                                              {f16, 0, -0x1p-24},
                                              {f16, 0x5p-24, 0x1p-24},
                                              {f16, 0x1p-14, -0x1p-24}}) {
    // Level Zero may flush the subnormals of `f32`.
    if (spacing == 0x1p-133 && device().name().starts_with("level_zero")) continue;
    const Tensor weights = make(start, dtype);
    ops::Optimizer({weights}, ops::SGD{.lr = 1}).step({make(-spacing / 8)});
    const std::vector<double> values = weights.to_vector<double>();
    const auto moved = std::ranges::count(values, start + spacing);
    SCOPED_TRACE(::testing::Message() << to_string(dtype) << " from " << start << " by " << spacing);
    EXPECT_EQ(moved + std::ranges::count(values, start), 4096);
    EXPECT_NEAR(moved, 512, 85);  // Four standard deviations.
  }
}

TEST_P(OptimizerRounding, SmallUpdatesAndWeightDecayAddUpInEveryRule) {
  if (!device().is_cpu()) GTEST_SKIP() << "this takes thousands of steps";
  auto by_hand = [](ops::Rule::Piece& piece, const Tiles&) { piece.parameter -= piece.lr * piece.gradient; };
  const double lr = 1e-4;
  const std::vector<ops::Rule> rules = {ops::SGD{lr},          ops::Adam{lr}, ops::AdamW{lr}, ops::RMSprop{lr},
                                        ops::Adagrad{10 * lr}, ops::Lion{lr}, ops::LAMB{lr},  ops::AdEMAMix{lr},
                                        ops::LARS{100 * lr},   {by_hand, lr}};
  auto check = [&](const ops::Rule& rule, double gradient_value) {
    const Tensor exact = make(1), narrow = make(1, bf16), gradient = make(gradient_value);
    ops::Optimizer optimizer({exact, narrow}, rule);
    for (int step = 0; step < 300; ++step) optimizer.step({gradient, gradient});
    const double move = 1 - mean_of(exact);
    EXPECT_GT(move, 0.02);
    EXPECT_NEAR(1 - mean_of(narrow), move, 0.03 * move);
  };
  for (const ops::Rule& rule : rules) check(rule, 1);
  check(ops::AdamW{.lr = 1e-3, .weight_decay = 0.1}, 0);
}

TEST_P(OptimizerRounding, EachElementsErrorsAreIndependentFromStepToStep) {
  if (!device().is_cpu()) GTEST_SKIP() << "this takes a thousand steps";
  // Each step moves by 1/64 of the spacing, so an element's count of moves is binomial, with a variance of 15.75.
  const Tensor weights = make(1, bf16), gradient = make(-0x1p-13);
  ops::Optimizer optimizer({weights}, ops::SGD{.lr = 1});
  for (int step = 0; step < 1024; ++step) optimizer.step({gradient});
  double variance = 0;
  for (const double value : weights.to_vector<double>()) variance += std::pow((value - 1) * 128 - 16, 2) / 4096;
  EXPECT_NEAR(variance, 15.75, 1.5);
}

TEST_P(OptimizerRounding, AZeroUpdateKeepsEveryValue) {
  std::vector<int16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), INT16_MIN);
  const Tensor zeros = make(0, f32, 1 << 16);
  for (const DType dtype : {f16, bf16}) {
    for (const bool master_weights : {false, true}) {
      const Tensor weights = Tensor::from(patterns, {1 << 16}, device()).bitcast(dtype);
      const Array before(weights);
      ops::Optimizer({weights}, ops::AdamW{.weight_decay = 0}, {.master_weights = master_weights}).step({zeros});
      EXPECT_TRUE(matches(Array(weights), before)) << to_string(dtype);
    }
  }
}

TEST_P(OptimizerRounding, OnlyWhatOverflowsToNearestBecomesInfinite) {
  for (const auto& [update, want] : {std::pair<double, double>(15, 65504), {16, inf}, {inf, inf}, {NAN, NAN}}) {
    const Tensor weights = make(65504, f16, 64);
    ops::Optimizer({weights}, ops::SGD{.lr = 1}).step({make(-update, f32, 64)});
    EXPECT_TRUE(matches(Array(weights), Array::full({64}, want))) << update;
  }
}

TEST_P(OptimizerRounding, AnInfiniteElementDoesNotDecayToNaN) {
  for (const ops::Rule& rule : {ops::Rule(ops::SGD{}), ops::Rule(ops::AdamW{})}) {
    const Tensor mask = make(-inf, f32, 8);
    ops::Optimizer({mask}, rule).step({make(0, f32, 8)});
    EXPECT_TRUE(matches(Array(mask), Array::full({8}, -inf)));
  }
}

TEST_P(OptimizerRounding, CopiesStayEqualWhateverTheirPlaceAndLayout) {
  const Array start = Array::noise({50, 48}, bf16, 1);
  const Filled first(start, bf16, device()), second(start, bf16, device(), {{1, 50}});
  const Filled gradient(Array::noise({50, 48}, f32, 2), f32, device());
  // The products with this rate are exact, so it does not matter whether a kernel fuses them.
  const ops::SGD rule = {.lr = 0x1p-10};
  ops::Optimizer alone({first.tensor()}, rule), among_others({make(1, bf16), second.tensor()}, rule);
  for (int step = 0; step < 3; ++step) {
    alone.step({gradient.tensor()});
    among_others.step({std::nullopt, gradient.tensor()});
  }
  EXPECT_TRUE(matches(first, second));
  EXPECT_FALSE(matches(first, start));
}

TEST_P(OptimizerRounding, MasterWeightsAreExactAndFollowAWrittenParameter) {
  const Tensor narrow = make(1, bf16, 8), wide = make(1, f32, 8), gradient = make(-0x1p-9, f32, 8);
  ops::Optimizer optimizer({narrow, wide}, ops::SGD{.lr = 1}, {.master_weights = true});
  for (int step = 0; step < 3; ++step) optimizer.step({gradient, gradient});
  EXPECT_TRUE(matches(Array(optimizer.moment(0, 0)), Array::full({8}, 1 + 0x3p-9)));
  EXPECT_TRUE(matches(Array(narrow), Array::full({8}, 1 + 0x1p-7)));
  EXPECT_THROW(optimizer.moment(1, 0), Error);

  narrow.slice(0, 0, 1).fill(-2);
  optimizer.step({gradient, gradient});
  const std::vector<double> master = optimizer.moment(0, 0).to_vector<double>();
  EXPECT_EQ(master[0], -2 + 0x1p-9);
  EXPECT_EQ(master[1], 1 + 0x4p-9);
}

}  // namespace
}  // namespace inlay::test
