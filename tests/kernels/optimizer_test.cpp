// ops::Optimizer against its reference.
#include <inlay/ops.h>

#include <cmath>
#include <cstdlib>
#include <deque>

#include "kernels/optimizer_reference.h"
#include "support/device_test.h"
#include "support/graph.h"

namespace inlay::test {
namespace {

using Optimizer = DeviceTest;
INLAY_ON_EACH_DEVICE(Optimizer);

struct Parameter {
  Shape shape;
  DType dtype = f32, gradient_dtype = f32;
  Placement placement = {}, gradient_placement = {};
  int first_step = 0;  // It has no gradient before.
};

Tolerance tolerance_of(DType dtype) {
  return dtype == f32 ? Tolerance{1e-6, 1e-5} : dtype == f16 ? Tolerance{1e-4, 1e-3} : Tolerance{1e-3, 1e-2};
}

struct Run {
  AnyRule rule;
  int steps;
  ops::Extras extras = {};
  double max_grad_norm = 0;
  double share_of_zeros = 0;
};

/// `lr` shrinks with each step, and the gradients' size goes up and down.
void check(const std::vector<Parameter>& parameters, Run run, Device device) {
  std::deque<Filled> memory;
  std::vector<Tensor> tensors;
  std::vector<ReferenceOptimizer> references;
  unsigned seed = 0;
  for (const Parameter& p : parameters) {
    references.emplace_back(Array::noise(p.shape, p.dtype, ++seed), p.dtype, run.extras);
    tensors.push_back(memory.emplace_back(references.back().parameter, p.dtype, device, p.placement).tensor());
  }
  ops::Optimizer optimizer(tensors, as_rule(run.rule), run.extras);
  for (int step = 0; step < run.steps; ++step) {
    std::deque<Filled> held;
    std::map<size_t, Array> arrays;
    std::vector<std::optional<Tensor>> gradients(parameters.size());
    double total = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Parameter& p = parameters[i];
      if (step < p.first_step) continue;
      Array& gradient = arrays.emplace(i, Array::noise(p.shape, p.gradient_dtype, ++seed)).first->second;
      for (double& g : gradient.values) g = std::abs(g) < run.share_of_zeros ? 0 : std::ldexp(g, step % 3);
      gradients[i] = held.emplace_back(gradient, p.gradient_dtype, device, p.gradient_placement).tensor();
      total = std::hypot(total, norm_of(gradient.values));
    }
    optimizer.step(gradients, {.max_grad_norm = run.max_grad_norm});
    const double scale = run.max_grad_norm > 0 ? std::min(run.max_grad_norm / (total + 1e-6), 1.0) : 1;
    for (const auto& [i, gradient] : arrays) references[i].step(gradient, run.rule, scale);
    std::visit([](auto& rule) { rule.lr *= 0.9; }, run.rule);
    optimizer.set_rule(as_rule(run.rule));
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    SCOPED_TRACE("parameter " + std::to_string(i));
    EXPECT_TRUE(references[i].matches(memory[i], tolerance_of(parameters[i].dtype)));
    EXPECT_EQ(optimizer.steps(i), references[i].steps);
    if (!std::holds_alternative<ops::AdamW>(run.rule)) continue;
    EXPECT_TRUE(matches(Array(optimizer.moment(i, 0)), {parameters[i].shape, references[i].m}, tolerance_of(f32)));
    EXPECT_TRUE(matches(Array(optimizer.moment(i, 1)), {parameters[i].shape, references[i].v}, {.relative = 1e-5}));
  }
}

void check_every_rule(const std::vector<Parameter>& parameters, Device device) {
  for (const auto& [name, rule] : rule_cases()) {
    SCOPED_TRACE(name);
    check(parameters, {rule, 20}, device);
  }
}

TEST_P(Optimizer, TwentyStepsOfEveryRule) { check_every_rule({{{1024, 1}}}, device()); }

TEST_P(Optimizer, TwentyStepsOfEveryRuleAtFullSize) {
  if (std::getenv("INLAY_TEST_FULL_SIZE") == nullptr) GTEST_SKIP() << "this takes minutes: set INLAY_TEST_FULL_SIZE";
  for (int64_t width : {32, 1024, 4097}) {
    const Shape shape = {1024, width};
    std::vector<Array> arrays;
    std::vector<Tensor> tensors;
    for (unsigned seed = 0; seed <= 20; ++seed) {
      const std::vector<double>& values = arrays.emplace_back(Array::noise(shape, f32, seed)).values;
      tensors.push_back(Tensor::from(std::vector<float>(values.begin(), values.end()), shape, device()));
    }
    for (const auto& [name, rule] : rule_cases()) {
      ReferenceOptimizer reference(arrays[0], f32);
      const Tensor parameter = tensors[0].clone();
      ops::Optimizer optimizer({parameter}, as_rule(rule));
      for (int step = 1; step <= 20; ++step) {
        optimizer.step({tensors[step]});
        reference.step(arrays[step], rule);
      }
      EXPECT_TRUE(reference.matches(Array(parameter), tolerance_of(f32))) << name << " at " << to_string(shape);
    }
  }
}

TEST_P(Optimizer, TwentyStepsInSixteenBits) {
  check({{{1024, 1}, f16, f16}, {{1024, 1}, bf16, bf16}}, {ops::Adam{}, 20, {.master_weights = true}}, device());
}

const std::vector<Parameter> assorted = {{{}},        {{4097}}, {{0, 3}}, {{8}},
                                         {{2, 2048}}, {{7, 3}}, {{2056}}, {.shape = {96}, .first_step = 1}};

TEST_P(Optimizer, ManyTensorsOfAnySize) { check(assorted, {ops::AdamW{.lr = 0.1, .weight_decay = 0.5}, 2}, device()); }

TEST_P(Optimizer, NormsAreOfWholeTensors) {
  // With an eps of 0, the slots beyond a tensor hold NaN.
  check(assorted, {ops::LAMB{.lr = 0.1, .eps = 0, .weight_decay = 0.1}, 2}, device());
}

TEST_P(Optimizer, TheTrustRatioIsOneWhereANormIsZero) {
  const Tensor zeros = Tensor::zeros({8}, f32, device()), ones = Tensor::full({8}, 1, f32, device());
  for (const ops::Rule& rule : {ops::Rule(ops::LAMB{.lr = 0.5, .eps = 1e-9}), ops::Rule(ops::LARS{.lr = 0.5})}) {
    const Tensor moved = zeros.clone(), still = ones.clone();
    ops::Optimizer({moved, still}, rule).step({ones, zeros});
    EXPECT_TRUE(matches(Array(moved), Array::full({8}, -0.5), tolerance_of(f32)));
    EXPECT_TRUE(matches(Array(still), Array(ones)));
  }
}

TEST_P(Optimizer, ExtremeBetas) {
  check({{{200}}}, {ops::AdamW{.betas = {0, 0}, .weight_decay = 0}, 2}, device());
  check({{{200}}}, {ops::AdamW{.lr = 0.1, .betas = {0.999999, 0.99999999}}, 2}, device());
  check({{{200}}}, {ops::AdEMAMix{.lr = 0.1, .betas = {0, 0.5, 0}}, 2}, device());
}

TEST_P(Optimizer, BiasCorrectionIsAccurateAfterAnyNumberOfSteps) {
  const Tensor ones = Tensor::full({8}, 1, f32, device());
  for (const double beta : {0.9, 0.999, 1 - 1e-7, 1 - 1e-12}) {
    for (const int64_t steps : {int64_t{1}, int64_t{1000}, int64_t{20'000'001}, int64_t{3} << 40}) {
      const Tensor weights = Tensor::zeros({8}, f32, device());
      ops::Optimizer optimizer({weights}, ops::Adam{.lr = 1, .betas = {beta, beta}, .eps = 0});
      optimizer.set_steps(0, steps - 1);
      optimizer.step({ones});
      const double want = -std::sqrt((1 - beta) / -std::expm1(static_cast<double>(steps) * std::log(beta)));
      EXPECT_TRUE(matches(Array(weights), Array::full({8}, want), {.relative = 1e-6})) << beta << " at " << steps;
      EXPECT_EQ(optimizer.steps(0), steps);
    }
  }
}

TEST_P(Optimizer, EachTensorIsReadInItsOwnDtype) {
  check({{{2200}, f32, bf16}, {{64}, bf16, bf16}, {{33}, f16, f32}},
        {ops::AdamW{.lr = 0.02}, 3, {.master_weights = true}}, device());
}

TEST_P(Optimizer, ElementsPairByIndexAndNeighboursAreUntouched) {
  check({{.shape = {50, 44}, .gradient_placement = {{1, 50}}},
         {.shape = {2100}, .placement = {.misalignment = 3}},
         {.shape = {3, 4, 5}, .placement = {{-100, 2, 10}}},
         {.shape = {6, 1, 5}, .placement = {{10, 7, 2}}}},
        {ops::AdamW{.lr = 0.1}, 2}, device());
}

TEST_P(Optimizer, AMissingGradientSkipsTheTensorAndItsCount) {
  check({{.shape = {16}, .first_step = 2}, {.shape = {24}, .first_step = 1}, {.shape = {8}, .first_step = 9}},
        {ops::AdamW{.lr = 0.1}, 4, {}, 1}, device());
}

const std::vector<Parameter> two = {{{2104}}, {.shape = {16}, .first_step = 1}};

TEST_P(Optimizer, ClippingByTheGlobalNorm) { check(two, {ops::SGD{.lr = 0.1}, 3, {}, 40}, device()); }

TEST_P(Optimizer, AStepWithoutAnyGradient) {
  check({{.shape = {16}, .first_step = 1}}, {ops::LAMB{.lr = 0.1}, 2, {}, 1}, device());
}

TEST_P(Optimizer, ClippingByPercentile) {
  check(two, {ops::SGD{.lr = 0.1}, 4, {.percentile_clipping = 99}, 90}, device());
  // Long enough for the history to go round.
  if (device().is_cpu()) check({{{16}}}, {ops::AdamW{}, 130, {.percentile_clipping = 50}}, device());
}

TEST_P(Optimizer, ALimitOnTheUpdatesNorm) {
  check(two, {ops::SGD{.lr = 0.1}, 3, {.max_unorm = 1.5}}, device());
  check(two, {ops::LAMB{.lr = 0.1}, 2, {.max_unorm = 0.5}}, device());
}

TEST_P(Optimizer, ThatLimitLetsAParameterOfZerosMove) {
  const Tensor bias = Tensor::zeros({8}, f32, device());
  ops::Optimizer({bias}, ops::SGD{.lr = 0.5}, {.max_unorm = 0.1}).step({Tensor::full({8}, 1, f32, device())});
  EXPECT_TRUE(matches(Array(bias), Array::full({8}, -0.5)));
}

TEST_P(Optimizer, SkippedZerosAndPagedState) {
  check(two, {ops::AdamW{.lr = 0.1}, 3, {.skip_zeros = true, .paged = true}, 0, 0.4}, device());
}

TEST_P(Optimizer, GroupsHaveTheirOwnRules) {
  auto make = [&](double value) { return Tensor::full({8}, value, f32, device()); };
  const Tensor a = make(1), b = make(1), c = make(1);
  ops::Optimizer optimizer({{{a, b}, ops::SGD{.lr = 0.5}}, {{}, ops::Adam{}}, {{c}, ops::Lion{.lr = 0.25}}});
  optimizer.step({make(1), make(2), make(3)});
  optimizer.set_rule(ops::Lion{.lr = 2}, 2);
  optimizer.step({make(1), std::nullopt, make(3)});
  optimizer.step({make(1), make(2), make(3)}, {.lr = Tensor::from(std::vector<float>{4, 0, 8}, {3}, device())});
  for (const auto& [got, want] : {std::pair(a, -4.0), {b, -8}, {c, -9.25}})
    EXPECT_TRUE(matches(Array(got), Array::full({8}, want)));
  EXPECT_EQ(optimizer.steps(1), 2);
  EXPECT_NEAR(optimizer.moment(2, 0).to_vector<double>()[0], 3 * (1 - std::pow(0.99, 3)), 1e-7);
}

TEST_P(Optimizer, LossScaling) {
  auto make = [&](double value) { return Tensor::full({16}, value, f32, device()); };
  const Tensor a = make(1), b = make(1), norm = Tensor::empty({}, f32, device());
  ops::Optimizer optimizer({a, b}, ops::SGD{.lr = 1, .momentum = 0.5}, {.percentile_clipping = 5});
  for (float bad : {inf, -inf, NAN}) {
    const Tensor spoilt = make(1);
    spoilt.slice(0, 9, 10).fill(bad);
    optimizer.step({make(1), spoilt}, {.found_inf = optimizer.find_inf({make(1), spoilt})});
  }
  optimizer.step({make(1), make(1)}, {.found_inf = Tensor::full({1}, true, boolean, device())});
  EXPECT_EQ(optimizer.steps(0), 0);
  EXPECT_TRUE(matches(Array(optimizer.moment(1, 0)), Array::full({16}, 0)));

  // The squares of these are beyond `f32`.
  const ops::Gradients scaled = {make(0x3p70), make(0x4p70)};
  optimizer.step(scaled, {.grad_scale = Tensor::full({}, 0x1p70, f32, device()),
                          .found_inf = optimizer.find_inf(scaled),
                          .gnorm_scale = 2,
                          .grad_norm = norm});
  EXPECT_TRUE(matches(Array(norm), Array::full({}, 40)));
  EXPECT_TRUE(matches(Array(a), Array::full({16}, -5)));
  optimizer.step({std::nullopt, make(1024)}, {.grad_scale = 1024});
  EXPECT_TRUE(matches(Array(b), Array::full({16}, -12)));
}

TEST_P(Optimizer, ARuleOfTheUsersIsNotTracedAgainForNewNumbers) {
  static int traces = 0;
  auto normalized = [](double lr, double length) {
    auto update = [](ops::Rule::Piece& piece, const Tiles& numbers) {
      ++traces;
      piece.descend(piece.gradient * numbers[0] / piece.norms({piece.gradient})[0]);
    };
    return ops::Rule{.update = update, .lr = lr, .numbers = {length}};
  };
  const Tensor weights = Tensor::full({16}, 1, f32, device());
  ops::Optimizer optimizer({weights}, normalized(0.5, 4));
  const Stream stream = Stream::create(device());
  optimizer.step({Tensor::full({16}, 3, f32, device())}, {.stream = stream});
  traces = 0;
  optimizer.set_rule(normalized(0.25, 32));
  optimizer.step(std::vector{Tensor::full({16}, 2, f32, device())}, {.stream = stream});
  EXPECT_TRUE(matches(Array(weights), Array::full({16}, -1.5)));
  EXPECT_EQ(traces, 0);
}

TEST_P(Optimizer, OtherCodeAtTheSameAddressIsAnotherRule) {
  // As when a plugin is unloaded, and another takes its place.
  static int factor = 0;
  const ops::Rule rule = {
      .update = +[](ops::Rule::Piece& piece, const Tiles&) { piece.descend(factor * piece.gradient); }, .lr = 1};
  const Tensor weights = Tensor::zeros({8}, f32, device()), ones = Tensor::full({8}, 1, f32, device());
  factor = 2;
  ops::Optimizer first({weights}, rule);
  first.step({ones});
  factor = 30;
  ops::Optimizer({weights}, rule).step({ones});
  factor = 400;
  first.set_rule(rule);
  first.step({ones});
  EXPECT_TRUE(matches(Array(weights), Array::full({8}, -432)));

  factor = 5;
  first.set_rule(rule);
  factor = 6;
  EXPECT_NE(error_of([&] { first.step({ones}); }).find("does not do what it did before"), std::string::npos);
}

TEST_P(Optimizer, AGradientAtTheLastOnesAddressMayHaveAnotherLayout) {
  const Tensor weights = Tensor::zeros({2, 2}, f32, device());
  const Tensor gradient = Tensor::from(std::vector<float>{1, 2, 3, 4}, {2, 2}, device());
  ops::Optimizer optimizer({weights}, ops::SGD{.lr = 1});
  optimizer.step({gradient});
  optimizer.step({gradient.transposed(0, 1)});
  EXPECT_TRUE(matches(Array(weights), {{2, 2}, {-2, -5, -5, -8}}));
  EXPECT_THROW(optimizer.step({gradient.transposed(0, 1).slice(0, 0, 1)}), Error);
}

TEST_P(Optimizer, ACapturedStepAdvancesWithEachReplay) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  ops::LAMB rule = {.lr = 0.125};
  const Array gradients[] = {Array::noise({64}, f32, 1), Array::noise({64}, f32, 2)};
  ReferenceOptimizer reference(Array::noise({64}, f32, 3), f32);
  const Filled weights(reference.parameter, f32, device());
  const Filled captured(gradients[0], f32, device()), other(gradients[1], f32, device());
  ops::Optimizer optimizer({weights.tensor()}, rule);
  const Stream stream = Stream::create(device());
  const ops::StepOptions options = {.max_grad_norm = 100, .lr = Tensor::empty({}, f32, device()), .stream = stream};
  const Graph graph(stream.native(), [&] { optimizer.step({captured.tensor()}, options); });

  // Steps outside the graph, with its table and with another, neither rely on the graph nor disturb it.
  for (const Filled* gradient : {&captured, &other}) {
    rule.lr /= 2;
    options.lr->fill(rule.lr, stream);
    optimizer.step({gradient->tensor()}, options);
    graph.replay();
    reference.step(*gradient, rule);
    reference.step(captured, rule);
  }
  EXPECT_TRUE(reference.matches(weights, tolerance_of(f32)));
  EXPECT_EQ(optimizer.steps(0), 4);
}

TEST_P(Optimizer, ATensorOfMoreThanTwoBillionElements) {
  if (std::getenv("INLAY_TEST_LARGE") == nullptr) GTEST_SKIP() << "this needs 21 GB: set INLAY_TEST_LARGE";
  const Kernel count_halves("count_halves", [](View x, View total) {
    total.atomic_add({0}, (x.load({program_id(0) * 4096}, {4096}) == 0.5).sum());
  });
  const int64_t size = (int64_t{1} << 31) + 4099;
  const Tensor weights = Tensor::full({size}, 1, bf16, device()), total = Tensor::zeros({1}, i64, device());
  ops::Optimizer({weights}, ops::AdamW{.lr = 0.5, .weight_decay = 0}).step({weights});
  count_halves({.grid = {cdiv(size, 4096)}}, weights, total);
  EXPECT_EQ(total.to_vector<int64_t>()[0], size);
}

}  // namespace
}  // namespace inlay::test
