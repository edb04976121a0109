// `derivative`, against central differences of the same function.
#include <gmock/gmock.h>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Derivative = DeviceTest;
INLAY_ON_EACH_DEVICE(Derivative);

Tiles functions_of(const Tile& x) {
  const Tile c = arange(8).to(f64) / 4 + 0.3;
  return {x,
          c,
          -x * x - c * x,
          c / x + x / (x + 1),
          fma(x, c, x * fma(c, x, 1)),
          x % 0.37,
          5 % x,
          pow(x, c),
          pow(c + 1, x),
          exp(x),
          exp2(x),
          expm1(x),
          log(x),
          log2(x),
          log1p(x),
          sqrt(x),
          rsqrt(x),
          sin(x),
          cos(x),
          tanh(x),
          erf(x),
          sigmoid(x - 1),
          fast::sigmoid(x - 1),
          fast::log(x),
          abs(x - 1),
          floor(x) + ceil(x) * x,
          min(x, c),
          fmax(c, 2 * x),
          clamp(x, 0.5, 1.5),
          where(x > 1, x * x, c),
          (x.unsqueeze(0).t() * 3).reshape({8})};
}

TEST_P(Derivative, OfEveryElementwiseOperation) {
  constexpr double step = 1e-6;
  int64_t count = 0;
  const Kernel kernel("derivatives", [&](View in, View out) {
    const Tile x = in.load({0}, {8});
    const Tiles y = functions_of(x), above = functions_of(x + step), below = functions_of(x - step);
    for (count = 0; count < std::ssize(y); ++count) {
      out(0, count, all).store({0}, derivative(y[count], x));
      out(1, count, all).store({0}, (above[count] - below[count]) / (2 * step));
    }
  });
  const Guarded out({2, 32, 8}, f64, device());
  kernel({.grid = {1}}, Filled(Array({8}, {0.11, 0.43, 0.7, 0.93, 1.17, 1.41, 1.9, 2.3}), f64, device()).tensor(),
         out.tensor());
  const Tensor used = out.tensor().slice(1, 0, count);
  EXPECT_TRUE(matches(Array(used.select(0, 0)), Array(used.select(0, 1)), {.absolute = 1e-7, .relative = 1e-7}));
}

TEST_P(Derivative, OfSigmoidAtZeroAndFarFromIt) {
  const Kernel kernel("slopes", [](View in, View out) {
    const Tile x = in.load({0}, {7});
    out.store({0, 0}, derivative(sigmoid(x), x));
    out.store({1, 0}, derivative(fast::sigmoid(x), x));
  });
  const Array x({7}, {0, -0.0, -30, 30, -200, 200, 2});
  const Guarded out({2, 7}, f32, device());
  kernel({.grid = {1}}, Filled(x, f32, device()).tensor(), out.tensor());
  const Array want({2, 7}, [&](const Shape& i) { return 1 / (2 + 2 * std::cosh(x.values[i[1]])); });
  EXPECT_TRUE(matches(out, want, {.absolute = 1e-38, .relative = 1e-5}));
}

TEST_P(Derivative, MayBeTakenTwiceAndOfNarrowFloats) {
  const Kernel kernel("second", [](View v) {
    const Tile x = v.load({0}, {2});
    v.store({0}, derivative(derivative(x * x * x, x), x));
  });
  const Filled v(Array({2}, {1.5, -2}), f16, device());
  kernel({.grid = {1}}, v.tensor());
  EXPECT_TRUE(matches(v, Array({2}, {9, -12})));
}

TEST_P(Derivative, RefusesWhatIsNotElementwise) {
  auto error = [&](const std::function<Tile(Tile)>& body) {
    const Kernel kernel("k", [&](View v) { v.store({0}, body(v.load({0}, {4}))); });
    return error_of([&] { kernel({.grid = {1}}, Tensor::zeros({4}, f32, device())); });
  };
  const std::string place = "derivative_test.cpp:" + std::to_string(__LINE__ + 1);
  const std::string message = error([](Tile x) { return derivative(x - x.max(0), x); });
  EXPECT_THAT(message, ::testing::HasSubstr(place + ": in kernel 'k': derivative: only elementwise operations may"));
  auto in_a_loop = [](Tile x) {
    Tile y = x;
    for (Tile i : range(program_id(0))) y += derivative(x * i, x);
    return y;
  };
  EXPECT_THAT(error(in_a_loop), ::testing::HasSubstr("the variable must be made in the same loop or branch"));
}

}  // namespace
}  // namespace inlay::test
