// ops::Optimizer against its reference.
#include <inlay/ops.h>

#include <cmath>
#include <cstdlib>
#include <deque>

#include "kernels/references.h"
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

/// `lr` shrinks with each step.
void check(const std::vector<Parameter>& parameters, ops::AdamW rule, int steps, Device device) {
  std::deque<Filled> memory;
  std::vector<Tensor> tensors;
  std::vector<ReferenceAdamW> references;
  unsigned seed = 0;
  for (const Parameter& p : parameters) {
    references.emplace_back(Array::noise(p.shape, p.dtype, ++seed), p.dtype);
    tensors.push_back(memory.emplace_back(references.back().parameter, p.dtype, device, p.placement).tensor());
  }
  ops::Optimizer optimizer(tensors, rule);
  for (int step = 0; step < steps; ++step) {
    std::deque<Filled> held;
    std::vector<std::optional<Tensor>> gradients(parameters.size());
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Parameter& p = parameters[i];
      if (step < p.first_step) continue;
      const Array gradient = Array::noise(p.shape, p.gradient_dtype, ++seed);
      gradients[i] = held.emplace_back(gradient, p.gradient_dtype, device, p.gradient_placement).tensor();
      references[i].step(gradient, rule);
    }
    optimizer.step(gradients);
    rule.lr *= 0.9;
    optimizer.set_rule(rule);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    SCOPED_TRACE("parameter " + std::to_string(i));
    EXPECT_TRUE(matches(memory[i], references[i].parameter, tolerance_of(parameters[i].dtype)));
    EXPECT_TRUE(matches(Array(optimizer.moment(i, 0)), references[i].m, tolerance_of(f32)));
    EXPECT_TRUE(matches(Array(optimizer.moment(i, 1)), references[i].v, {.relative = 1e-5}));
    EXPECT_EQ(optimizer.steps(i), references[i].steps);
  }
}

TEST_P(Optimizer, TwentySteps) { check({{{2, 1028}}}, {.lr = 0.01}, 20, device()); }

TEST_P(Optimizer, ManyTensorsOfAnySize) {
  check({{{}}, {{4097}}, {{0, 3}}, {{8}}, {{2, 2048}}, {{7, 3}}, {{2056}}, {{96}}}, {.lr = 0.1, .weight_decay = 0.5}, 2,
        device());
}

TEST_P(Optimizer, EveryOption) {
  check({{{200}}}, {0.1, {0.8, 0.7}, 0.01, 0.3, true, true}, 6, device());
  check({{{200}}}, {.betas = {0, 0}, .weight_decay = 0}, 2, device());
  check({{{200}}}, {.lr = 0.1, .betas = {0.999999, 0.99999999}}, 2, device());
}

TEST_P(Optimizer, EachTensorIsReadInItsOwnDtype) {
  check({{{2200}, f32, bf16}, {{64}, bf16, bf16}, {{33}, f16, f32}}, {.lr = 0.02}, 3, device());
}

TEST_P(Optimizer, ElementsPairByIndexAndNeighboursAreUntouched) {
  check({{.shape = {50, 44}, .gradient_placement = {{1, 50}}},
         {.shape = {2100}, .placement = {.misalignment = 3}},
         {.shape = {3, 4, 5}, .placement = {{-100, 2, 10}}},
         {.shape = {6, 1, 5}, .placement = {{10, 7, 2}}}},
        {.lr = 0.1}, 2, device());
}

TEST_P(Optimizer, AMissingGradientSkipsTheTensorAndItsCount) {
  check({{.shape = {16}, .first_step = 2}, {.shape = {24}, .first_step = 1}, {.shape = {8}, .first_step = 9}},
        {.lr = 0.1}, 4, device());
}

TEST_P(Optimizer, ARuleOfTheUsersIsTracedOnceWhateverItsNumbers) {
  static int traces = 0;
  traces = 0;
  auto descend = [](double lr) {
    auto update = [](ops::Rule::Piece& piece, const Tiles& numbers) {
      ++traces;
      piece.parameter -= numbers[0] * piece.gradient;
    };
    return ops::Rule{.update = update, .numbers = {lr}};
  };
  const Tensor weights = Tensor::full({8}, 1, f32, device());
  ops::Optimizer optimizer({weights}, descend(0.5));
  const Stream stream = Stream::create(device());
  optimizer.step({Tensor::full({8}, 3, f32, device())}, {.stream = stream});
  optimizer.set_rule(descend(0.25));
  optimizer.step(std::vector{Tensor::full({8}, 2, f32, device())}, {.stream = stream});
  EXPECT_TRUE(matches(Array(weights), Array::full({8}, -1)));
  EXPECT_LE(traces, 1);
}

TEST_P(Optimizer, ACapturedStepAdvancesWithEachReplay) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  const ops::AdamW rule = {.lr = 0.1};
  const Array gradients[] = {Array::noise({64}, f32, 1), Array::noise({64}, f32, 2)};
  ReferenceAdamW reference(Array::noise({64}, f32, 3), f32);
  const Filled weights(reference.parameter, f32, device());
  const Filled captured(gradients[0], f32, device()), other(gradients[1], f32, device());
  ops::Optimizer optimizer({weights.tensor()}, rule);
  const Stream stream = Stream::create(device());
  const Graph graph(stream.native(), [&] { optimizer.step({captured.tensor()}, {.stream = stream}); });

  // Steps outside the graph, with its table and with another, neither rely on the graph nor disturb it.
  for (const Filled* gradient : {&captured, &other}) {
    optimizer.step({gradient->tensor()}, {.stream = stream});
    graph.replay();
    reference.step(*gradient, rule);
    reference.step(captured, rule);
  }
  EXPECT_TRUE(matches(weights, reference.parameter, tolerance_of(f32)));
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

TEST_P(Optimizer, ErrorsNameTheTensorAndChangeNothing) {
  auto make = [&](const Shape& shape, DType dtype = f32) { return Tensor::full(shape, 1, dtype, device()); };
  const Tensor a = make({8}), b = make({4});
  auto creation = [](const std::vector<Tensor>& parameters, const ops::AdamW& rule = {}) {
    return error_of([&] { ops::Optimizer(parameters, rule); });
  };
  EXPECT_EQ(creation({}), "Optimizer: there are no parameters");
  EXPECT_EQ(creation({a, make({2}, i8)}), "Optimizer: parameter 1, i8[2], must be f32, f16 or bf16");
  EXPECT_EQ(creation({a, b, a.slice(0, 7, 8)}), "Optimizer: parameter 0 and parameter 2 overlap");
  EXPECT_EQ(creation({b.broadcast({2, 4})}),
            "Optimizer: parameter 0, f32[2, 4], is written to, so it cannot have the strides [0, 1]");
  EXPECT_EQ(creation({a}, {.lr = -0.1}), "AdamW: lr must be in [0, inf), not -0.1");
  EXPECT_EQ(creation({a}, {.betas = {0.9, 1}}), "AdamW: betas[1] must be in [0, 1), not 1");
  EXPECT_EQ(creation({a}, {.eps = NAN}), "AdamW: eps must be in [0, inf), not nan");

  ops::Optimizer optimizer({a, b}, ops::AdamW{});
  EXPECT_EQ(error_of([&] { optimizer.step({a}); }), "Optimizer::step: 1 gradients for 2 parameters");
  EXPECT_EQ(error_of([&] { optimizer.step({a, a}); }), "Optimizer::step: gradient 1, f32[8], must have the shape [4]");
  EXPECT_EQ(error_of([&] { optimizer.step({std::nullopt, Tensor()}); }),
            "Optimizer::step: gradient 1 was never assigned");
  EXPECT_EQ(error_of([&] { optimizer.set_rule({}); }), "Optimizer: the rule has no update function");
  EXPECT_EQ(error_of([&] { optimizer.set_rule(ops::AdamW{.amsgrad = true}); }),
            "Optimizer: the new rule has 3 moments, and the state has 2");
  EXPECT_EQ(error_of([&] { optimizer.steps(2); }), "Optimizer: the parameter's index must be in [0, 2), not 2");
  EXPECT_TRUE(matches(Array(a), Array::full({8}, 1)));
  EXPECT_EQ(optimizer.steps(0), 0);
}

}  // namespace
}  // namespace inlay::test
