// What an ops::Optimizer refuses, its saved state, and a state that is the caller's.
#include <inlay/inspect.h>
#include <inlay/ops.h>
#include <inlay/safetensors.h>

#include <cmath>
#include <set>

#include "support/array.h"
#include "support/device_test.h"
#include "support/graph.h"
#include "support/process.h"

namespace inlay::test {
namespace {

class OptimizerState : public DeviceTest {
 protected:
  Tensor make(const Shape& shape, DType dtype = f32) const { return Tensor::full(shape, 1, dtype, device()); }
  Tensor noise(const Shape& shape, unsigned seed) const {
    return Filled(Array::noise(shape, f32, seed), f32, device()).tensor().clone();
  }

  TemporaryDirectory folder;
  const std::string path = folder / "state.safetensors";
};
INLAY_ON_EACH_DEVICE(OptimizerState);

std::string creation(const std::vector<Tensor>& parameters, const ops::Rule& rule = ops::Adam{},
                     const ops::Extras& extras = {}) {
  return error_of([&] { ops::Optimizer(parameters, rule, extras); });
}

TEST_P(OptimizerState, AResumedRunContinuesBitForBit) {
  auto optimizer_of = [](const Tensor& a, const Tensor& b, bool paged) {
    return ops::Optimizer(
        {{{a}, ops::AdamW{.lr = 0.1}, {.paged = paged}}, {{b}, ops::SGD{.lr = 0.1}, {.percentile_clipping = 5}}});
  };
  const Tensor a = noise({3, 1400}, 1), b = noise({8}, 2);
  ops::Optimizer first = optimizer_of(a, b, false);
  first.step({noise({3, 1400}, 3), Tensor::full({8}, 0.01, f32, device())});
  first.step({noise({3, 1400}, 4), std::nullopt});
  first.save(path);
  EXPECT_EQ(Safetensors(path).names(),
            (std::vector<std::string>{"0.exp_avg", "0.exp_avg_sq", "0.step", "1.gradient_norms", "1.step"}));

  const Tensor resumed_a = a.clone(), resumed_b = b.clone();
  ops::Optimizer second = optimizer_of(resumed_a, resumed_b, true);
  second.load(path);
  for (ops::Optimizer* optimizer : {&first, &second}) optimizer->step({noise({3, 1400}, 5), noise({8}, 6)});
  EXPECT_TRUE(matches(Array(resumed_a), Array(a)));
  EXPECT_TRUE(matches(Array(resumed_b), Array(b)));
  EXPECT_EQ(second.steps(0), 3);
  EXPECT_EQ(second.steps(1), 2);
}

TEST_P(OptimizerState, AFileThatDoesNotFitChangesNothing) {
  ops::Optimizer optimizer({make({8}), make({2, 4})}, ops::AdamW{});
  optimizer.step({make({8}), make({2, 4})});
  const Array before(optimizer.moment(0, 0));
  auto refusal = [&] { return error_of([&] { optimizer.load(path); }); };
  auto refusal_of = [&](const std::vector<Tensor>& parameters, const ops::Rule& rule = ops::Adam{}) {
    ops::Optimizer(parameters, rule).save(path);
    return refusal();
  };
  const std::string start = "Optimizer::load: " + path;
  EXPECT_EQ(refusal_of({make({8}), make({4, 2})}), start + " has the shape [4, 2] for parameter 1, which is f32[2, 4]");
  EXPECT_EQ(refusal_of({make({8})}), start + " has no state for parameter 1");
  EXPECT_EQ(refusal_of({make({8}), make({2, 4})}, ops::Lion{}),
            start + " has no '0.exp_avg_sq', which this optimizer needs");
  EXPECT_EQ(refusal_of({make({8}), make({2, 4}), make({1})}),
            start + " has '2.exp_avg', for which this optimizer has no place");

  ops::Optimizer({make({8}), make({2, 4})}, ops::Adam{}).save(path);
  const std::string whole = read_file(path);
  auto refusal_with = [&](const std::string& part, const std::string& instead) {
    write_file(path, std::string(whole).replace(whole.rfind(part), part.size(), instead));
    return refusal();
  };
  EXPECT_EQ(refusal_with(R"("version":"2")", R"("version":"3")"),
            start + " has version '3', and this inlay reads 1 to 2");
  EXPECT_EQ(refusal_with("inlay.optimizer", "something.else."), start + " is not the state of an optimizer");
  EXPECT_EQ(refusal_with("F32", "I32"), start + " has '1.exp_avg_sq' as i32[2, 4], and it must be f32[2, 4]");
  write_file(path, whole.substr(0, whole.size() - 1));
  EXPECT_EQ(refusal(), path + " is truncated: it ends before '1.exp_avg_sq' does");
  EXPECT_TRUE(matches(Array(optimizer.moment(0, 0)), before));
  EXPECT_EQ(optimizer.steps(0), 1);
}

TEST(OptimizerFile, EveryFlippedBitIsNoticed) {
  const TemporaryDirectory folder;
  const std::string path = folder / "state.safetensors";
  const Tensor weights = Tensor::full({3}, 1, f32, Device::cpu());
  ops::Optimizer optimizer({weights}, ops::Lion{});
  optimizer.step({weights});
  optimizer.save(path);
  optimizer.step({weights});
  const Array before(optimizer.moment(0, 0));
  const std::string whole = read_file(path);
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string damaged = whole;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    write_file(path, damaged);
    ASSERT_THROW(optimizer.load(path), Error) << "bit " << bit % 8 << " of byte " << bit / 8;
  }
  EXPECT_EQ(error_of([&] { optimizer.load(path); }),
            "Optimizer::load: " + path + " is damaged: its tensors do not match their checksum");
  EXPECT_TRUE(matches(Array(optimizer.moment(0, 0)), before));
  EXPECT_EQ(optimizer.steps(0), 2);
}

TEST_P(OptimizerState, SixteenBitRunsResumeBitForBit) {
  for (const bool master_weights : {false, true}) {
    const Tensor weights = noise({64}, 1).to(bf16), gradient = noise({64}, 2);
    ops::Optimizer first({weights}, ops::AdamW{}, {.master_weights = master_weights});
    first.step({gradient});
    first.save(path);
    const Tensor resumed = weights.clone();
    ops::Optimizer second({resumed}, ops::AdamW{}, {.master_weights = master_weights});
    second.load(path);
    for (ops::Optimizer* each : {&first, &second, &first, &second}) each->step({gradient});
    EXPECT_TRUE(matches(Array(resumed), Array(weights)));
  }
}

TEST_P(OptimizerState, MasterWeightsMayBeAddedButNotDropped) {
  const Tensor weights = make({8}, bf16);
  ops::Optimizer plain({weights}, ops::SGD{}), with_master({weights}, ops::SGD{}, {.master_weights = true});
  plain.save(path);
  weights.fill(3);
  with_master.load(path);
  EXPECT_TRUE(matches(Array(with_master.moment(0, 0)), Array::full({8}, 3)));
  with_master.save(path);
  EXPECT_EQ(error_of([&] { plain.load(path); }),
            "Optimizer::load: " + path + " has '0.master_weight', for which this optimizer has no place");
}

TEST_P(OptimizerState, TheCallersTensorsAreTheState) {
  const Shape shape = {50, 44};
  const Tensor own = noise(shape, 1), callers = own.clone(), gradient = noise(shape, 2);
  const Filled steps(Array::full({1}, 0), f32, device()), first(Array::full(shape, 0), f32, device(), {{1, 50}}),
      second(Array::full(shape, 0), f32, device(), {.misalignment = 1});
  const ops::AdamW rule = {.lr = 0.1};
  ops::Optimizer reference({own}, rule);
  ops::Optimizer optimizer({{{callers}, rule, {}, {{steps.tensor(), {first.tensor(), second.tensor()}}}}});
  auto step_both = [&](int64_t count) {
    for (ops::Optimizer* each : {&reference, &optimizer}) each->step({gradient});
    EXPECT_TRUE(matches(Array(callers), Array(own), {.absolute = 1e-6}));
    EXPECT_TRUE(matches(first, Array(reference.moment(0, 0)), {.absolute = 1e-6}));
    EXPECT_TRUE(matches(steps, Array::full({1}, static_cast<float>(count))));
    EXPECT_EQ(optimizer.steps(0), count);
  };
  step_both(1);
  optimizer.step({gradient}, {.found_inf = make({1})});
  step_both(2);

  steps.tensor().fill(40);
  reference.set_steps(0, 40);
  for (const Tensor& moment : {second.tensor(), reference.moment(0, 1)}) moment.fill(2);
  optimizer.save(path);
  step_both(41);
  for (ops::Optimizer* each : {&reference, &optimizer}) each->load(path);
  step_both(41);

  // Here `f32` stops counting.
  for (ops::Optimizer* each : {&reference, &optimizer}) each->set_steps(0, 1 << 24);
  step_both((1 << 24) + 1);
  step_both((1 << 24) + 2);
}

TEST_P(OptimizerState, AReplayedStepReadsTheCallersCountAndRoundsAsAnEagerOneDoes) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  const Tensor eager = make({64}, bf16), replayed = make({64}, bf16), gradient = make({64}), steps = make({});
  ops::Optimizer reference({eager}, ops::SGD{}), optimizer({{{replayed}, ops::SGD{}, {}, {{steps, {}}}}});
  const Stream stream = Stream::create(device());
  const Graph graph(stream.native(), [&] { optimizer.step({gradient}, {.stream = stream}); });
  steps.fill(7, stream);
  reference.set_steps(0, 7);
  for (int step = 0; step < 4; ++step) {
    graph.replay();
    reference.step({gradient});
  }
  EXPECT_TRUE(matches(Array(replayed), Array(eager)));
  EXPECT_FALSE(matches(Array(replayed), Array::full({64}, 1)));
  EXPECT_TRUE(matches(Array(steps), Array::full({}, 11)));
}

TEST_P(OptimizerState, WatchersAreToldWhatAStepWrites) {
  const Tensor weights = make({8}), idle = make({8}), gradient = make({8}), steps = make({}), moment = make({8});
  ops::Optimizer optimizer({{{weights}, ops::Lion{}, {}, {{steps, {moment}}}}, {{idle}, ops::SGD{}}});
  std::set<void*> written;
  watch_writes([&](const Tensor& each) { written.insert(each.data()); },
               [&] { optimizer.step({gradient, std::nullopt}); });
  for (const Tensor& each : {weights, steps, moment}) EXPECT_TRUE(written.contains(each.data()));
  for (const Tensor& each : {idle, gradient}) EXPECT_FALSE(written.contains(each.data()));
}

TEST_P(OptimizerState, AStateThatDoesNotFitIsRefused) {
  const Tensor a = make({8}), m = make({8}), v = make({8}), steps = make({});
  auto refusal = [&](const std::vector<ops::ParameterState>& states, const ops::Extras& extras = {}) {
    return error_of([&] { ops::Optimizer({ops::Group{{a}, ops::Adam{}, extras, states}}); });
  };
  EXPECT_EQ(refusal({{steps, {m}}}), "Optimizer: parameter 0 needs 2 moments, not 1");
  EXPECT_EQ(refusal({{steps, {m, v}}, {steps, {m, v}}}), "Optimizer: a group has 2 states for 1 parameters");
  EXPECT_EQ(refusal({{steps, {m, make({8}, f16)}}}), "Optimizer: exp_avg_sq of parameter 0, f16[8], must be f32[8]");
  EXPECT_EQ(refusal({{make({2}), {m, v}}}), "Optimizer: the count of steps of parameter 0, f32[2], must be f32[]");
  EXPECT_EQ(refusal({{steps, {m, m}}}), "Optimizer: exp_avg of parameter 0 and exp_avg_sq of parameter 0 overlap");
  EXPECT_EQ(refusal({{a.select(0, 3), {m, v}}}),
            "Optimizer: parameter 0 and the count of steps of parameter 0 overlap");
  EXPECT_EQ(refusal({{steps, {m, v}}}, {.paged = true}), "Optimizer: moments that are the caller's cannot be paged");
}

TEST_P(OptimizerState, WhatAStepReadsMayNotOverlapWhatItWrites) {
  const Tensor matrix = make({8, 3}), a = matrix.select(1, 0), b = make({9}), g = make({9});
  ops::Optimizer optimizer({a, b.slice(0, 0, 8)}, ops::SGD{.lr = 0.5, .momentum = 0.5});
  auto step = [&](const ops::Gradients& gradients, const ops::StepOptions& options = {}) {
    return error_of([&] { optimizer.step(gradients, options); });
  };
  const std::string start = "Optimizer::step: ";
  const Tensor gradient = g.slice(0, 0, 8), last = g.select(0, 8);
  EXPECT_EQ(step({gradient, a}), start + "parameter 0 and gradient 1 overlap");
  EXPECT_EQ(step({gradient, b.slice(0, 1, 9)}), start + "parameter 1 and gradient 1 overlap");
  EXPECT_EQ(step({optimizer.moment(1, 0), gradient}), start + "the state of group 0 and gradient 0 overlap");
  EXPECT_EQ(step({gradient, gradient}, {.lr = b.select(0, 2)}), start + "parameter 1 and lr overlap");
  EXPECT_EQ(step({gradient, gradient}, {.grad_norm = a.select(0, 7)}), start + "parameter 0 and grad_norm overlap");
  EXPECT_EQ(step({a, gradient}, {.grad_norm = g.select(0, 7)}), start + "gradient 1 and grad_norm overlap");
  EXPECT_EQ(step({a, gradient}, {.found_inf = last, .grad_norm = last}), start + "found_inf and grad_norm overlap");
  EXPECT_EQ(optimizer.steps(0), 0);

  // A gradient may interleave with a parameter, or be its own.
  optimizer.step({a, matrix.select(1, 1)}, {.grad_norm = b.select(0, 8)});
  EXPECT_TRUE(matches(Array(a), Array::full({8}, 0.5)));
  EXPECT_TRUE(matches(Array(b), {{9}, {0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 4}}, {.relative = 1e-6}));
}

TEST_P(OptimizerState, ParametersMayInterleaveButNotOverlap) {
  const Tensor a = make({8}), matrix = make({4, 6}), left = matrix.slice(1, 0, 3);
  EXPECT_NO_THROW(ops::Optimizer({left, matrix.slice(1, 3, 5).transposed(0, 1), matrix.select(1, 5)}, ops::SGD{}));
  EXPECT_EQ(creation({a, matrix, a.slice(0, 7, 8)}), "Optimizer: parameter 0 and parameter 2 overlap");
  EXPECT_EQ(creation({matrix.select(1, 5), left, matrix.select(0, 2).slice(0, 2, 4)}),
            "Optimizer: parameter 1 and parameter 2 overlap");
  EXPECT_EQ(creation({matrix.select(0, 3), matrix.transposed(0, 1)}), "Optimizer: parameter 0 and parameter 1 overlap");
  const Tensor backwards = Tensor::borrow(a.select(0, 7).data(), {4}, {-2}, f32, device());
  EXPECT_EQ(creation({backwards, a.slice(0, 0, 2)}), "Optimizer: parameter 0 and parameter 1 overlap");
  EXPECT_EQ(creation({Tensor::borrow(a.data(), {3, 3}, {2, 1}, f32, device())}),
            "Optimizer: parameter 0 overlaps itself");
  EXPECT_EQ(creation({a.broadcast({2, 8})}), "Optimizer: parameter 0 overlaps itself");
}

TEST_P(OptimizerState, ErrorsNameTheTensorAndChangeNothing) {
  const Tensor a = make({8}), b = make({4});
  EXPECT_EQ(creation({}), "Optimizer: there are no parameters");
  EXPECT_EQ(creation({a, make({2}, i8)}), "Optimizer: parameter 1, i8[2], must be f32, f16 or bf16");
  EXPECT_EQ(creation({a}, ops::SGD{}, {.percentile_clipping = 101}),
            "Optimizer: percentile_clipping must be in [0, 101), not 101");

  ops::Optimizer optimizer({a, b}, ops::AdamW{});
  auto step = [&](const ops::Gradients& gradients, const ops::StepOptions& options = {}) {
    return error_of([&] { optimizer.step(gradients, options); });
  };
  EXPECT_EQ(step({a}), "Optimizer::step: 1 gradients for 2 parameters");
  EXPECT_EQ(step({a, a}), "Optimizer::step: gradient 1, f32[8], must have the shape [4]");
  EXPECT_EQ(step({std::nullopt, Tensor()}), "Optimizer::step: gradient 1 was never assigned");
  EXPECT_EQ(step({a, b}, {.grad_scale = 0}), "Optimizer::step: grad_scale must not be 0");
  EXPECT_EQ(step({a, b}, {.grad_scale = b}), "Optimizer::step: grad_scale, f32[4], must be f32[1]");
  EXPECT_EQ(step({a, b}, {.max_grad_norm = -1}), "Optimizer::step: max_grad_norm must be in [0, inf), not -1");
  EXPECT_EQ(step({a, b}, {.lr = make({1}, f16)}), "Optimizer::step: lr, f16[1], must be f32[1]");
  if (!device().is_cpu()) {
    EXPECT_EQ(step({a, b.to(Device::cpu())}),
              "Optimizer::step: gradient 1, f32[4], must be on " + device().name() + ", not cpu");
  }
  EXPECT_EQ(error_of([&] { optimizer.set_rule({}); }), "Optimizer: the rule has no update function");
  EXPECT_EQ(error_of([&] { optimizer.set_rule(ops::Lion{}); }),
            "Optimizer: the new rule has the moments [exp_avg], and the state has [exp_avg, exp_avg_sq]");
  EXPECT_EQ(error_of([&] { optimizer.set_rule(ops::Adam{}, 1); }),
            "Optimizer: the group's index must be in [0, 1), not 1");
  EXPECT_EQ(error_of([&] { optimizer.steps(2); }), "Optimizer: the parameter's index must be in [0, 2), not 2");
  EXPECT_TRUE(matches(Array(a), Array::full({8}, 1)));
  EXPECT_EQ(optimizer.steps(0), 0);
}

TEST(Rules, OptionsOutOfRangeAreRefused) {
  auto refusal = [](const auto& rule) { return error_of([&] { static_cast<void>(ops::Rule(rule)); }); };
  EXPECT_EQ(refusal(ops::AdamW{.lr = -0.1}), "AdamW: lr must be in [0, inf), not -0.1");
  EXPECT_EQ(refusal(ops::Adam{.betas = {0.9, 1}}), "Adam: betas[1] must be in [0, 1), not 1");
  EXPECT_EQ(refusal(ops::LAMB{.eps = NAN}), "LAMB: eps must be in [0, inf), not nan");
  EXPECT_EQ(refusal(ops::SGD{.nesterov = true}), "SGD: nesterov needs momentum and no dampening");
  EXPECT_EQ(refusal(ops::RMSprop{.alpha = 2}), "RMSprop: alpha must be in [0, 1), not 2");
  EXPECT_EQ(refusal(ops::Adagrad{.lr_decay = -1}), "Adagrad: lr_decay must be in [0, inf), not -1");
  EXPECT_EQ(refusal(ops::Lion{.betas = {-0.5, 0}}), "Lion: betas[0] must be in [0, 1), not -0.5");
  EXPECT_EQ(refusal(ops::AdEMAMix{.betas = {0, 0, 1}}), "AdEMAMix: betas[2] must be in [0, 1), not 1");
  EXPECT_EQ(refusal(ops::LARS{.weight_decay = -1}), "LARS: weight_decay must be in [0, inf), not -1");
}

TEST(Rules, AUsersMistakesAreFoundBeforeAnyStep) {
  using Piece = ops::Rule::Piece;
  const std::vector<Tensor> weights = {Tensor::zeros({8}, f32, Device::cpu())};
  auto by_hand = [](Piece& piece, const Tiles&) { piece.parameter -= piece.gradient; };
  EXPECT_EQ(creation(weights, {by_hand}, {.max_unorm = 1}), "Optimizer: max_unorm needs a rule that calls descend");
  EXPECT_EQ(creation(weights, {.update = by_hand, .moments = {"a", "a"}}),
            "Optimizer: the name 'a' of a moment is taken");
  EXPECT_EQ(creation(weights, {[](Piece& piece, const Tiles&) { piece.moments.push_back(piece.gradient); }}),
            "Optimizer: the rule changes the number of its moments");
  auto in_a_branch = [](Piece& piece, const Tiles&) {
    when(piece.gradient.max() > 0, [&] { piece.descend(piece.gradient / piece.norms({piece.gradient})[0]); });
  };
  EXPECT_EQ(creation(weights, {in_a_branch}), "Optimizer: the rule asks for norms inside a traced loop or branch");
  EXPECT_NE(creation(weights, {[](Piece& piece, const Tiles&) { piece.parameter = zeros({3}); }}).find("[3]"),
            std::string::npos);
}

TEST(Rules, KernelsDependNeitherOnNumbersNorOnTheTensorsCount) {
  const auto kernels = trace_kernels(Target::parse("sm_90a"), [](Device device) {
    for (int count : {1, 300}) {
      std::vector<Tensor> tensors;
      for (int i = 1; i <= count; ++i) tensors.push_back(Tensor::empty({8 * i}, f32, device));
      ops::Optimizer(tensors, ops::AdamW{.lr = 0.001 * count, .weight_decay = count - 1.0})
          .step(tensors, {.grad_scale = count});
    }
  });
  EXPECT_EQ(kernels.size(), 1);
}

}  // namespace
}  // namespace inlay::test
