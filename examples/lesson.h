// What the lessons use to check themselves.
#pragma once

#include <inlay/inlay.h>

#include <cmath>
#include <cstdio>
#include <exception>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace lesson {

/// Normally distributed values, on `Device::best()`.
inline inlay::Tensor noise(const inlay::Shape& shape, inlay::DType dtype) {
  static std::mt19937 engine(1);
  std::vector<float> values(shape.elements());
  for (float& value : values) value = std::normal_distribution<float>()(engine);
  return inlay::Tensor::from(values, shape).to(dtype);
}

/// An output in which an element that was never written shows.
inline inlay::Tensor unwritten(const inlay::Shape& shape, inlay::DType dtype) {
  return inlay::Tensor::full(shape, NAN, dtype);
}

/// Throws unless each element is near what `want` gives for its place in row-major order.
inline void expect(const inlay::Tensor& tensor, const std::function<double(int)>& want, double tolerance) {
  int at = 0;
  for (const double got : tensor.to_vector<double>()) {
    const double wanted = want(at);
    if (!(std::abs(got - wanted) <= tolerance * std::abs(wanted) + tolerance / 16)) {
      throw std::runtime_error("element " + std::to_string(at) + " is " + std::to_string(got) + ", not " +
                               std::to_string(wanted));
    }
    ++at;
  }
}

/// The product of row `i` of one matrix and row `j` of another.
inline double dot_rows(const std::vector<double>& a, int i, const std::vector<double>& b, int j, int width) {
  double sum = 0;
  for (int k = 0; k < width; ++k) sum += a[i * width + k] * b[j * width + k];
  return sum;
}

/// Gives the exit status.
inline int run(const std::function<void()>& body) try {
  body();
  std::printf("right on %s\n", inlay::Device::best().name().c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace lesson
