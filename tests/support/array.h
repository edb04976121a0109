// Arrays of `double` on the host, for references, and the way between them and a device.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "support/guarded.h"

namespace inlay::test {

/// Values in row-major order. An index is a `Shape`: `a[{i, j}]`.
struct Array {
  Array(const Shape& shape, std::vector<double> values);
  Array(const Shape& shape, const std::function<double(const Shape& index)>& element);
  explicit Array(const Tensor& tensor) : Array(tensor.shape(), tensor.to_vector<double>()) {}
  Array(const Guarded& guarded) : Array(guarded.tensor().shape(), guarded.values()) {}

  static Array full(const Shape& shape, double value);

  /// 1, 2, 3, ...
  static Array counting(const Shape& shape);

  /// Uniform in [-1, 1], rounded to `dtype`.
  static Array noise(const Shape& shape, DType dtype, unsigned seed);

  /// Integers in [low, high], so that sums and products of them are exact in any order.
  static Array whole(const Shape& shape, int low, int high, unsigned seed);

  bool contains(const Shape& index) const;
  double& operator[](const Shape& index);
  double operator[](const Shape& index) const;
  double at(const Shape& index, double fill) const { return contains(index) ? (*this)[index] : fill; }

  Array map(const std::function<double(double)>& function) const;

  Shape shape;
  std::vector<double> values;
};

/// Every index of a shape, in row-major order.
std::vector<Shape> indices_of(const Shape& shape);

/// The number nearest to `value` in a float dtype, by the language's rules. It shares no code with the library.
long double rounded(long double value, DType dtype);

/// The distance from `value` to the next larger magnitude in a float dtype.
double ulp(double value, DType dtype);

/// The bits of a value that `dtype` holds exactly.
uint64_t encode(long double value, DType dtype);

/// Where a tensor's elements lie. Without strides, they are in row-major order.
struct Placement {
  Shape strides = {};
  int misalignment = 0;
};

/// A tensor with given values and poison around them. Making it runs no kernel.
class Filled : public Guarded {
 public:
  Filled(const Array& array, DType dtype, Device device, const Placement& placement = {});
};

struct Tolerance {
  double absolute = 0, relative = 0;
};

/// Equal infinities match, and NaN matches NaN.
bool is_near(double got, double want, Tolerance tolerance = {});

///     EXPECT_TRUE(matches(y, reference, {.absolute = 1e-5}));
::testing::AssertionResult matches(const Array& got, const Array& want, Tolerance tolerance = {});

/// `warps`, or as many as the device allows.
int at_most(int warps, Device device);

}  // namespace inlay::test
