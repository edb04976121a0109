// ops::layer_norm, ops::rms_norm and their backward passes, against their references.
#include <inlay/ops.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "kernels/normalization_reference.h"
#include "support/device_test.h"
#include "support/graph.h"

namespace inlay::test {
namespace {

using Norm = DeviceTest;
INLAY_ON_EACH_DEVICE(Norm);

struct Setup {
  DType dtype;
  std::optional<DType> weight = {}, bias = {}, input_bias = {}, residual = {}, grad_sum = {};
  double dropout = 0;
  bool is_rms = false, backward = true;
  Placement in = {}, out = {};  // Of the tensors in the shape of `x`.
};

/// What dropout multiplies each element by, as the CPU has it for a contiguous tensor.
Array dropout_factors(const Shape& shape, double dropout, uint64_t seed, Device device = Device::cpu()) {
  if (dropout == 0) return Array::full(shape, 1);
  return Array(ops::rms_norm(Tensor::full(shape, 1, f32, device), {}, {.dropout = dropout, .seed = seed}).sum);
}

/// Tensors with poison around them.
class Memory {
 public:
  explicit Memory(Device device) : device_(device) {}

  std::optional<Tensor> input(const Array& array, std::optional<DType> dtype, const Placement& placement = {}) {
    if (!dtype) return std::nullopt;
    return held_.emplace_back(array, *dtype, device_, placement).tensor();
  }
  std::optional<Tensor> output(const Shape& shape, std::optional<DType> dtype, const Placement& placement = {}) {
    return input(Array::full(shape, NAN), dtype, placement);
  }
  Array operator[](const Tensor& tensor) const {
    return *std::ranges::find(held_, tensor.data(), [](const Filled& filled) { return filled.tensor().data(); });
  }

  /// To within one rounding to its dtype, after work in `f32` whose errors come to `absolute`.
  ::testing::AssertionResult has(const Tensor& got, const Array& want, double absolute) const {
    return matches((*this)[got], want, {.absolute = absolute, .relative = ulp(1, got.dtype()) / 2 + 1e-6});
  }

 private:
  Device device_;
  std::deque<Filled> held_;
};

void check(const Array& x, const Setup& setup, Device device) {
  SCOPED_TRACE(to_string(setup.dtype) + to_string(x.shape) + (setup.is_rms ? ", RMS" : ""));
  const Shape shape = x.shape, vector = {shape[-1]}, leading = shape.without(-1);
  unsigned seed = 10;
  auto noise = [&](const Shape& extents, std::optional<DType> dtype, double otherwise = 0) {
    return dtype ? Array::noise(extents, *dtype, ++seed) : Array::full(extents, otherwise);
  };
  const NormInputs in = {setup.is_rms,
                         1e-5,
                         x,
                         noise(vector, setup.weight, 1),
                         noise(vector, setup.bias),
                         noise(vector, setup.input_bias),
                         noise(shape, setup.residual),
                         dropout_factors(shape, setup.dropout, 7)};
  const Array grad_out = noise(shape, setup.dtype), grad_sum = noise(shape, setup.grad_sum);
  const bool is_fused = setup.input_bias || setup.residual || setup.dropout > 0;

  Memory memory(device);
  const Tensor input = *memory.input(x, setup.dtype, setup.in);
  const auto weight = memory.input(in.weight, setup.weight), bias = memory.input(in.bias, setup.bias);
  const ops::NormOptions options = {
      .dropout = setup.dropout,
      .seed = 7,
      .input_bias = memory.input(in.input_bias, setup.input_bias),
      .residual = memory.input(in.residual, setup.residual, setup.in),
      .grad_sum = memory.input(grad_sum, setup.grad_sum, setup.in),
      .out = memory.output(shape, setup.dtype, setup.out),
      .mean = memory.output(leading, f32),
      .rstd = memory.output(leading, f32),
      .sum = is_fused ? memory.output(shape, setup.residual.value_or(setup.dtype), setup.out) : std::nullopt,
      .dx = memory.output(shape, setup.dtype, setup.out),
      .dweight = memory.output(vector, setup.weight),
      .dbias = memory.output(vector, setup.bias),
      .dinput_bias = memory.output(vector, setup.input_bias),
      .dresidual = memory.output(shape, setup.residual, setup.out)};
  const ops::NormResult y =
      setup.is_rms ? ops::rms_norm(input, weight, options) : ops::layer_norm(input, weight, bias, options);
  const Normalized want = reference_norm(in);
  EXPECT_TRUE(memory.has(y.out, want.out, 2e-6));
  EXPECT_TRUE(memory.has(y.sum, want.sum, 1e-6));
  EXPECT_TRUE(memory.has(y.mean, want.mean, 1e-6));
  EXPECT_TRUE(matches(memory[y.rstd], want.rstd, {.relative = 2e-6}));
  if (!setup.backward) return;

  const Tensor dy = *memory.input(grad_out, setup.dtype, setup.in);
  const ops::NormGradients d = setup.is_rms ? ops::rms_norm_backward(dy, input, weight, y, options)
                                            : ops::layer_norm_backward(dy, input, weight, bias, y, options);
  const Differentiated wanted =
      reference_norm_backward(in, {want.out, memory[y.mean], memory[y.rstd], memory[y.sum]}, grad_out, grad_sum);
  const double of_element = 1e-6 * std::max(1.0, std::ranges::max(want.rstd.values));
  const double of_column = 2e-6 * std::sqrt(leading.elements());
  EXPECT_TRUE(memory.has(d.dx, wanted.dx, of_element));
  EXPECT_TRUE(!setup.residual || memory.has(d.dresidual, wanted.dresidual, of_element));
  EXPECT_TRUE(!setup.weight || memory.has(d.dweight, wanted.dweight, of_column));
  EXPECT_TRUE(!setup.bias || memory.has(d.dbias, wanted.dbias, of_column));
  EXPECT_TRUE(!setup.input_bias || memory.has(d.dinput_bias, wanted.dinput_bias, of_column));
}

void check(const Shape& shape, const Setup& setup, Device device) {
  check(Array::noise(shape, setup.dtype, 1), setup, device);
}

TEST_P(Norm, NarrowRows) {
  check({200, 1}, {f32, f32, f32}, device());
  check({3, 50, 7}, {f16, f32, f32}, device());
  check({96}, {bf16, {}, bf16}, device());
}

TEST_P(Norm, TransformerWidths) {
  check({9, 768}, {bf16, bf16, bf16}, device());
  check({5, 1000}, {.dtype = f32, .weight = f32, .is_rms = true}, device());
  check({2, 4096}, {f16}, device());
}

TEST_P(Norm, MoreBlocksOfRowsThanPrograms) {
  check({150 * device().cores() + 3, 40}, {f32, f32, f32}, device());
  check({2 * device().cores() + 1, 2048}, {.dtype = bf16, .weight = f32, .is_rms = true}, device());
}

TEST_P(Norm, RowsOfOneWholeProgram) { check({2, 16384}, {bf16, bf16, bf16}, device()); }

TEST_P(Norm, RowsThatAClusterShares) {
  if (!device().target().has_clusters) GTEST_SKIP() << "The device has no clusters.";
  check({5, 12288}, {.dtype = bf16, .input_bias = f32, .residual = bf16, .dropout = 0.5}, device());
}

TEST_P(Norm, RowsWiderThanAProgram) {
  check({2, 40001}, {f32, f32, f32}, device());
  check({3, 32776}, {.dtype = bf16, .input_bias = f32, .residual = bf16, .dropout = 0.5, .is_rms = true}, device());
  // Other devices may be simulated, and too slow for this.
  if (device().is_cpu()) check({1, (1 << 20) + 4101}, {.dtype = f32, .weight = f32}, device());
}

TEST_P(Norm, Fused) {
  check({9, 768}, {bf16, bf16, bf16, bf16, bf16, {}, 0.1}, device());
  check({2, 5, 99}, {.dtype = f16, .weight = f32, .residual = f32, .grad_sum = f32, .is_rms = true}, device());
  check({7, 50}, {.dtype = f32, .input_bias = f16, .dropout = 0.6}, device());
}

TEST_P(Norm, AnyStrides) {
  check({3, 2, 5, 24}, {.dtype = f16, .weight = f16, .residual = f16, .dropout = 0.3, .in = {{30, 600, 100, 1}, 1}},
        device());
  check({10, 24}, {.dtype = f32, .bias = f32, .in = {{1, 10}}, .out = {{-50, 2}}}, device());
}

TEST_P(Norm, DropoutIsAFunctionOfSeedRowAndColumn) {
  const Array factors = dropout_factors({40, 250}, 0.25, 1, device());
  const auto dropped = std::ranges::count(factors.values, 0.0);
  EXPECT_NEAR(dropped, 2500, 4 * std::sqrt(2500 * 0.75));
  EXPECT_EQ(std::ranges::count(factors.values, static_cast<float>(1 / 0.75)), 10000 - dropped);
  const Array corner = dropout_factors({3, 50}, 0.25, 1);
  EXPECT_TRUE(matches(corner, {{3, 50}, [&](const Shape& i) { return factors[i]; }}));
  EXPECT_FALSE(matches(corner, {{3, 50}, [&](const Shape& i) { return factors[{i[0] + 1, i[1]}]; }}));
  EXPECT_FALSE(matches(corner, {{3, 50}, [&](const Shape& i) { return factors[{i[0], i[1] + 4}]; }}));
  EXPECT_FALSE(matches(corner, dropout_factors({3, 50}, 0.25, 1 + (uint64_t{1} << 63))));
}

TEST_P(Norm, ResultsMayReplaceInputsAndGradientsRepeat) {
  auto noise = [&](const Shape& shape, unsigned seed) {
    return Filled(Array::noise(shape, f32, seed), f32, device()).tensor().clone();
  };
  const Tensor x = noise({300, 40}, 1), skip = noise({300, 40}, 2), dy = noise({300, 40}, 3), weight = noise({40}, 4);
  const ops::NormResult y = ops::layer_norm(x, weight, {}, {.residual = skip});
  const ops::NormGradients d = ops::layer_norm_backward(dy, x, weight, {}, y, {.residual = skip});
  EXPECT_EQ(d.dresidual.data(), d.dx.data());
  EXPECT_FALSE(d.dbias.defined());
  EXPECT_FALSE(ops::layer_norm(x, weight, {}, {.residual = skip, .keep_sum = false}).sum.defined());

  const ops::NormOptions in_place = {.residual = skip, .out = x, .sum = skip, .dx = dy};
  const Tensor dweight =
      ops::layer_norm_backward(dy, x, weight, {}, ops::layer_norm(x, weight, {}, in_place), in_place).dweight;
  for (const auto& [got, want] : {std::pair(x, y.out), {skip, y.sum}, {dy, d.dx}, {dweight, d.dweight}})
    EXPECT_TRUE(matches(Array(got), Array(want)));
}

TEST_P(Norm, TheGradientOfAFewRowsMayReplaceTheWeight) {
  const Tensor x = Filled(Array::noise({5, 40}, f32, 1), f32, device()).tensor().clone(),
               weight = x.select(0, 0).clone();
  const ops::NormResult y = ops::rms_norm(x, weight);
  const ops::NormGradients apart = ops::rms_norm_backward(x, x, weight, y);
  EXPECT_TRUE(matches(Array(ops::rms_norm_backward(x, x, weight, y, {.dweight = weight}).dx), Array(apart.dx)));
  EXPECT_TRUE(matches(Array(weight), Array(apart.dweight), {1e-6, 1e-6}));
}

TEST_P(Norm, BothPassesCanBeCaptured) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  const Tensor x = Filled(Array::noise({2, 40001}, f32, 1), f32, device()).tensor().clone(), weight = x.select(0, 0);
  auto both = [&](const Stream& stream) {
    const ops::NormResult y = ops::layer_norm(x, weight, weight, {.stream = stream});
    return ops::layer_norm_backward(y.out, x, weight, weight, y, {.stream = stream}).dweight;
  };
  const Stream stream = Stream::create(device());
  Tensor captured;
  const Graph graph(stream.native(), [&] { captured = both(stream); });
  graph.replay();
  EXPECT_TRUE(matches(Array(captured), Array(both({}))));
}

TEST_P(Norm, PaddingDoesNotEnterTheVariance) {
  const Tensor x = Tensor::from(std::vector<float>{1, 2, 3}, {3}, device());
  const auto [out, mean, rstd, sum] = ops::layer_norm(x, {}, {}, {.eps = 0, .out = x});
  EXPECT_EQ(out.data(), x.data());
  EXPECT_TRUE(matches(Array(x), {{3}, {-std::sqrt(1.5), 0, std::sqrt(1.5)}}, {.relative = 1e-6}));
  EXPECT_TRUE(matches(Array(mean), Array::full({}, 2)));
}

TEST_P(Norm, ALargeMeanCostsNoAccuracy) {
  Array x = Array::noise({5, 1000}, f32, 1).map([](double value) { return rounded(value + 30000.7, f32); });
  std::fill_n(x.values.begin(), 1000, rounded(60000.1, f32));  // A constant row.
  check(x, {f32, f32}, device());
  const Array wide = Array::noise({2, 40001}, f32, 1).map([](double value) { return rounded(value + 30000.7, f32); });
  check(wide, {.dtype = f32, .weight = f32, .bias = f32, .backward = false}, device());
  check(Array::full({2, 40001}, rounded(1000.1, f32)), {f32, f32, f32}, device());
}

TEST_P(Norm, TheLargestHalvesStayFinite) {
  check({{2, 4096}, [](const Shape& i) { return i[1] % 2 == 0 ? 60000 : -60000; }}, {f16}, device());
}

TEST_P(Norm, EmptyTensors) {
  const ops::NormResult no_rows = ops::layer_norm(Tensor::empty({4, 0, 8}, f16, device()));
  EXPECT_EQ(to_string(no_rows.out) + to_string(no_rows.rstd), "f16[4, 0, 8]f32[4, 0]");
  const ops::NormResult no_columns = ops::layer_norm(Tensor::empty({3, 0}, f32, device()));
  EXPECT_EQ(to_string(no_columns.out), "f32[3, 0]");
  EXPECT_TRUE(matches(Array(no_columns.mean), Array::full({3}, NAN)));

  const Tensor vector = Tensor::empty({8}, f32, device());
  const ops::NormGradients d = ops::layer_norm_backward(no_rows.out, no_rows.sum, vector, vector, no_rows);
  EXPECT_EQ(to_string(d.dx), "f16[4, 0, 8]");
  for (const Tensor& gradient : {d.dweight, d.dbias}) EXPECT_TRUE(matches(Array(gradient), Array::full({8}, 0)));
}

TEST_P(Norm, Errors) {
  auto make = [&](const Shape& shape, DType dtype = f32) { return Tensor::empty(shape, dtype, device()); };
  const Tensor x = make({2, 4});
  const Guarded out({2, 4}, f32, device());
  auto error = [&](const Tensor& input, const std::optional<Tensor>& weight, const ops::NormOptions& options) {
    return error_of([&] { ops::layer_norm(input, weight, {}, options); });
  };
  EXPECT_EQ(error({}, {}, {}), "layer_norm: x was never assigned");
  EXPECT_EQ(error(make({4}, i32), {}, {}), "layer_norm: x, i32[4], must be f32, f16 or bf16");
  EXPECT_EQ(error(make({}), {}, {}), "layer_norm: x, f32[], has no axis to normalize");
  EXPECT_EQ(error(x, make({5}), {}), "layer_norm: weight, f32[5], must have the shape [4]");
  EXPECT_EQ(error(x, {}, {.eps = -1}), "layer_norm: eps must be in [0, inf), not -1");
  EXPECT_EQ(error(x, {}, {.out = make({4}).broadcast({2, 4})}),
            "layer_norm: out, f32[2, 4], overlaps itself with the strides [0, 1]");
  EXPECT_EQ(error(x, {}, {.out = out.tensor(), .rstd = make({2}, f16)}), "layer_norm: rstd, f16[2], must be f32[2]");
  EXPECT_EQ(error(x, {}, {.dropout = 1}), "layer_norm: dropout must be in [0, 1), not 1");
  EXPECT_EQ(error(x, {}, {.residual = make({4})}), "layer_norm: residual, f32[4], must have the shape [2, 4]");
  EXPECT_EQ(error(x, {}, {.out = out.tensor(), .sum = out.tensor()}), "layer_norm: sum overlaps out");
  const Tensor rows = make({3, 4});
  EXPECT_EQ(error(rows.slice(0, 0, 2), {}, {.out = rows.slice(0, 1, 3)}),
            "layer_norm: out overlaps x without being the same tensor");
  EXPECT_EQ(error(x, x.select(0, 1), {.out = x}), "layer_norm: out overlaps weight");

  auto backward = [&](const Tensor& dy, const ops::NormResult& result, const std::optional<Tensor>& dweight = {}) {
    return error_of([&] { ops::rms_norm_backward(dy, x, {}, result, {.dx = out.tensor(), .dweight = dweight}); });
  };
  const ops::NormResult y = {make({2, 4}), {}, make({2}), x};
  EXPECT_EQ(backward(make({4, 2}), y), "rms_norm_backward: grad_out, f32[4, 2], must have the shape [2, 4]");
  EXPECT_EQ(backward(x, y, make({4})), "rms_norm_backward: there is a dweight, but no weight");
  EXPECT_EQ(backward(out.tensor().reshape({4, 2}).transposed(0, 1), y),
            "rms_norm_backward: dx overlaps grad_out without being the same tensor");
  EXPECT_EQ(backward(x, {y.out, {}, make({3}), x}), "rms_norm_backward: result.rstd, f32[3], must be f32[2]");
  EXPECT_EQ(backward(x, {y.out, {}, y.rstd}), "rms_norm_backward: the result has no sum, which needs keep_sum");
  EXPECT_EQ(backward(x, {x, {}, y.rstd, x}),
            "rms_norm_backward: the forward pass wrote out over its input, which the backward pass needs");
  EXPECT_TRUE(matches(out, Array::full({2, 4}, NAN)));
  if (device().is_cpu()) return;
  EXPECT_EQ(error(x, Tensor::empty({4}, f32, Device::cpu()), {}),
            "layer_norm: weight, f32[4], must be on " + device().name() + ", not cpu");
}

}  // namespace
}  // namespace inlay::test
