// Host arrays, and float formats worked out from their definitions.
#include "support/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <stdexcept>

namespace inlay::test {
namespace {

struct Format {
  int exponent_bits, fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }

  /// The power of two of the last place, at this magnitude.
  int last_place(long double value) const {
    return std::max(value == 0 ? 1 - bias() : std::ilogb(value), 1 - bias()) - fraction_bits;
  }
};

Format format_of(DType dtype) {
  constexpr Format formats[] = {{4, 3}, {5, 2}, {5, 10}, {8, 7}, {8, 23}, {11, 52}};
  return formats[static_cast<int>(dtype) - static_cast<int>(f8e4m3)];
}

int64_t offset_of(const Shape& index, const Shape& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

size_t position_of(const Array& array, const Shape& index) {
  if (!array.contains(index)) throw std::out_of_range(to_string(index) + " is outside " + to_string(array.shape));
  int64_t position = 0;
  for (int axis = 0; axis < index.rank(); ++axis) position = position * array.shape[axis] + index[axis];
  return position;
}

}  // namespace

Array::Array(const Shape& shape, std::vector<double> values) : shape(shape), values(std::move(values)) {
  if (std::ssize(this->values) != shape.elements()) throw std::length_error("values do not fill " + to_string(shape));
}

Array::Array(const Shape& shape, const std::function<double(const Shape&)>& element) : shape(shape) {
  for (const Shape& index : indices_of(shape)) values.push_back(element(index));
}

Array Array::full(const Shape& shape, double value) { return {shape, std::vector<double>(shape.elements(), value)}; }

Array Array::counting(const Shape& shape) {
  return full(shape, 0).map([count = 0](double) mutable { return ++count; });
}

Array Array::noise(const Shape& shape, DType dtype, unsigned seed) {
  std::mt19937 engine(seed);
  return full(shape, 0).map([&](double) { return rounded(engine() * 0x1p-31 - 1, dtype); });
}

Array Array::whole(const Shape& shape, int low, int high, unsigned seed) {
  std::mt19937 engine(seed);
  return full(shape, 0).map([&](double) { return low + static_cast<int>(engine() % (high - low + 1)); });
}

bool Array::contains(const Shape& index) const {
  return std::equal(index.begin(), index.end(), shape.begin(), shape.end(),
                    [](int64_t at, int64_t extent) { return at >= 0 && at < extent; });
}

double& Array::operator[](const Shape& index) { return values[position_of(*this, index)]; }
double Array::operator[](const Shape& index) const { return values[position_of(*this, index)]; }

Array Array::map(const std::function<double(double)>& function) const {
  Array result = *this;
  for (double& value : result.values) value = function(value);
  return result;
}

std::vector<Shape> indices_of(const Shape& shape) {
  std::vector<Shape> indices(shape.elements(), shape);
  for (size_t position = 0; position < indices.size(); ++position) {
    auto rest = static_cast<int64_t>(position);
    for (int axis = shape.rank() - 1; axis >= 0; rest /= shape[axis--]) indices[position][axis] = rest % shape[axis];
  }
  return indices;
}

long double rounded(long double value, DType dtype) {
  if (size_of(dtype) == 1 && (dtype == f8e4m3 ? !std::isnan(value) : std::isfinite(value))) {
    const long double largest = dtype == f8e4m3 ? 448 : 57344;
    value = std::clamp(value, -largest, largest);
  }
  if (!std::isfinite(value)) return value;
  const Format format = format_of(dtype);
  const int place = format.last_place(value);
  const long double nearest = std::ldexp(std::nearbyint(std::ldexp(value, -place)), place);
  const bool overflows = dtype != f8e4m3 && std::abs(nearest) >= std::ldexp(2.0L, format.bias());
  return overflows ? value * INFINITY * std::abs(value) : nearest;
}

double ulp(double value, DType dtype) {
  return std::isfinite(value) ? std::ldexp(1.0, format_of(dtype).last_place(value)) : 0;
}

uint64_t encode(long double value, DType dtype) {
  if (!is_float(dtype)) return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  const Format format = format_of(dtype);
  const uint64_t sign = uint64_t{1} << (format.exponent_bits + format.fraction_bits),
                 signed_zero = std::signbit(value) ? sign : 0;
  if (std::isnan(value)) return sign - 1;
  if (std::isinf(value)) return signed_zero | (sign - (uint64_t{1} << format.fraction_bits));
  // The significand's leading 1 carries into the exponent's field.
  const int place = format.last_place(value);
  const uint64_t exponent = place + format.fraction_bits + format.bias() - 1;
  return signed_zero |
         ((exponent << format.fraction_bits) + static_cast<uint64_t>(std::ldexp(std::abs(value), -place)));
}

Filled::Filled(const Array& array, DType dtype, Device device, const Placement& placement)
    : Guarded(array.shape,
              placement.strides.empty() ? Tensor::empty(array.shape, u8, Device::cpu()).strides() : placement.strides,
              dtype, device, placement.misalignment) {
  if (array.values.empty()) return;
  std::vector<int64_t> offsets;
  for (const Shape& index : indices_of(array.shape)) offsets.push_back(offset_of(index, tensor().strides()));
  const auto [lowest, highest] = std::ranges::minmax(offsets);
  const int size = size_of(dtype);
  const Shape span = {(highest - lowest + 1) * size};
  const Tensor memory = Tensor::borrow(static_cast<char*>(tensor().data()) + lowest * size, span, {1}, u8, device);
  std::vector<uint8_t> bytes = memory.to_vector<uint8_t>();
  for (size_t i = 0; i < offsets.size(); ++i) {
    const uint64_t bits = encode(is_float(dtype) ? rounded(array.values[i], dtype) : array.values[i], dtype);
    std::memcpy(&bytes[(offsets[i] - lowest) * size], &bits, size);
  }
  memory.copy_from(Tensor::from(bytes, span, device));
  device.synchronize();
}

bool is_near(double got, double want, Tolerance tolerance) {
  if (!std::isfinite(got) || !std::isfinite(want)) return got == want || (std::isnan(got) && std::isnan(want));
  return std::abs(got - want) <= tolerance.absolute + tolerance.relative * std::abs(want);
}

::testing::AssertionResult matches(const Array& got, const Array& want, Tolerance tolerance) {
  if (got.shape != want.shape)
    return ::testing::AssertionFailure() << "the shape is " << to_string(got.shape) << ", not "
                                         << to_string(want.shape);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < want.values.size(); ++i) {
    if (!is_near(got.values[i], want.values[i], tolerance)) wrong.push_back(i);
  }
  if (wrong.empty()) return ::testing::AssertionSuccess();
  ::testing::AssertionResult failure = ::testing::AssertionFailure();
  failure << wrong.size() << " of " << want.values.size() << " elements are wrong:";
  const std::vector<Shape> indices = indices_of(want.shape);
  wrong.resize(std::min<size_t>(wrong.size(), 4));
  for (size_t i : wrong)
    failure << "\n  " << to_string(indices[i]) << " is " << got.values[i] << ", not " << want.values[i];
  return failure;
}

int at_most(int warps, Device device) { return std::min(warps, device.target().max_threads / device.target().lanes); }

}  // namespace inlay::test
