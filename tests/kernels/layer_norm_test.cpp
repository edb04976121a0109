// ops::layer_norm against its reference.
#include <inlay/ops.h>

#include <algorithm>
#include <cmath>

#include "kernels/references.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using LayerNorm = DeviceTest;
INLAY_ON_EACH_DEVICE(LayerNorm);

struct Setup {
  DType dtype;
  std::optional<DType> weight = {}, bias = {};
  Placement x = {}, out = {};
};

void check(const Array& x, const Setup& setup, Device device) {
  std::optional<Array> arrays[2];
  std::optional<Filled> filled[2];
  std::optional<Tensor> tensors[2];
  for (int i = 0; i < 2; ++i) {
    const std::optional<DType> dtype = i == 0 ? setup.weight : setup.bias;
    if (!dtype) continue;
    arrays[i] = Array::noise({x.shape[-1]}, *dtype, 10 + i);
    tensors[i] = filled[i].emplace(*arrays[i], *dtype, device).tensor();
  }
  const Filled out(Array::full(x.shape, NAN), setup.dtype, device, setup.out);
  const Guarded mean(x.shape.without(-1), f32, device), rstd(x.shape.without(-1), f32, device);
  ops::layer_norm(Filled(x, setup.dtype, device, setup.x).tensor(), tensors[0], tensors[1],
                  {.out = out.tensor(), .mean = mean.tensor(), .rstd = rstd.tensor()});

  SCOPED_TRACE(to_string(setup.dtype) + to_string(x.shape));
  const Normalized want = reference_layer_norm(x, arrays[0], arrays[1], 1e-5);
  // One rounding to the dtype, after work in `f32`.
  EXPECT_TRUE(matches(out, want.out, {.absolute = 2e-6, .relative = ulp(1, setup.dtype) / 2 + 1e-6}));
  EXPECT_TRUE(matches(mean, want.mean, {.absolute = 1e-6, .relative = 1e-6}));
  EXPECT_TRUE(matches(rstd, want.rstd, {.relative = 2e-6}));
}

void check(const Shape& shape, const Setup& setup, Device device) {
  check(Array::noise(shape, setup.dtype, 1), setup, device);
}

TEST_P(LayerNorm, NarrowRows) {
  check({200, 1}, {f32, f32, f32}, device());
  check({3, 50, 7}, {f16, f32, f32}, device());
  check({96}, {bf16, {}, bf16}, device());
}

TEST_P(LayerNorm, TransformerWidths) {
  check({9, 768}, {bf16, bf16, bf16}, device());
  check({5, 1000}, {f32, f32}, device());
  check({2, 4096}, {f16}, device());
}

TEST_P(LayerNorm, RowsOfOneWholeProgram) { check({2, 16384}, {bf16, bf16, bf16}, device()); }

TEST_P(LayerNorm, RowsWiderThanAProgram) {
  check({2, 40001}, {f32, f32, f32}, device());
  // Other devices may be simulated, and too slow for this.
  if (device().is_cpu()) check({1, (1 << 20) + 5}, {f32, f32, f32}, device());
}

TEST_P(LayerNorm, AnyStrides) {
  check({3, 2, 5, 24}, {.dtype = f16, .weight = f16, .x = {{30, 600, 100, 1}, 1}}, device());
  check({10, 24}, {.dtype = f32, .x = {{1, 10}}, .out = {{-50, 2}}}, device());
}

TEST_P(LayerNorm, PaddingDoesNotEnterTheVariance) {
  const Tensor x = Tensor::from(std::vector<float>{1, 2, 3}, {3}, device());
  const auto [out, mean, rstd, sum] = ops::layer_norm(x, {}, {}, {.eps = 0, .out = x});
  EXPECT_EQ(out.data(), x.data());
  EXPECT_TRUE(matches(Array(x), {{3}, {-std::sqrt(1.5), 0, std::sqrt(1.5)}}, {.relative = 1e-6}));
  EXPECT_TRUE(matches(Array(mean), Array::full({}, 2)));
}

TEST_P(LayerNorm, ALargeMeanCostsNoAccuracy) {
  Array x = Array::noise({5, 1000}, f32, 1).map([](double value) { return rounded(value + 30000.7, f32); });
  std::fill_n(x.values.begin(), 1000, rounded(60000.1, f32));  // A constant row.
  check(x, {f32, f32}, device());
  check(Array::full({2, 40001}, rounded(1000.1, f32)), {f32, f32, f32}, device());
}

TEST_P(LayerNorm, TheLargestHalvesStayFinite) {
  check({{2, 4096}, [](const Shape& i) { return i[1] % 2 == 0 ? 60000 : -60000; }}, {f16}, device());
}

TEST_P(LayerNorm, EmptyTensors) {
  const ops::LayerNormResult no_rows = ops::layer_norm(Tensor::empty({4, 0, 8}, f16, device()));
  EXPECT_EQ(to_string(no_rows.out) + to_string(no_rows.rstd), "f16[4, 0, 8]f32[4, 0]");
  const ops::LayerNormResult no_columns = ops::layer_norm(Tensor::empty({3, 0}, f32, device()));
  EXPECT_EQ(to_string(no_columns.out), "f32[3, 0]");
  EXPECT_TRUE(matches(Array(no_columns.mean), Array::full({3}, NAN)));
}

TEST_P(LayerNorm, Errors) {
  auto make = [&](const Shape& shape, DType dtype = f32) { return Tensor::empty(shape, dtype, device()); };
  const Tensor x = make({2, 4});
  const Guarded out({2, 4}, f32, device());
  auto error = [&](const Tensor& input, const std::optional<Tensor>& weight, const ops::LayerNormOptions& options) {
    return error_of([&] { ops::layer_norm(input, weight, {}, options); });
  };
  EXPECT_EQ(error({}, {}, {}), "layer_norm: x was never assigned");
  EXPECT_EQ(error(make({4}, i32), {}, {}), "layer_norm: x, i32[4], must be f32, f16 or bf16");
  EXPECT_EQ(error(make({}), {}, {}), "layer_norm: x, f32[], has no axis to normalize");
  EXPECT_EQ(error(x, make({5}), {}), "layer_norm: weight, f32[5], must have the shape [4]");
  EXPECT_EQ(error(x, {}, {.eps = -1}), "layer_norm: eps must be in [0, inf), not -1");
  EXPECT_EQ(error(x, {}, {.out = make({4}).broadcast({2, 4})}),
            "layer_norm: out, f32[2, 4], is written to, so it cannot have the strides [0, 1]");
  EXPECT_EQ(error(x, {}, {.out = out.tensor(), .rstd = make({2}, f16)}), "layer_norm: rstd, f16[2], must be f32[2]");
  EXPECT_TRUE(matches(out, Array::full({2, 4}, NAN)));
  if (device().is_cpu()) return;
  EXPECT_EQ(error(x, Tensor::empty({4}, f32, Device::cpu()), {}),
            "layer_norm: weight, f32[4], must be on " + device().name() + ", not cpu");
}

}  // namespace
}  // namespace inlay::test
