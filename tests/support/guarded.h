// Outputs that show what a kernel failed to write, and what it should not have written.
#pragma once

#include <inlay/inlay.h>

#include <cstdint>
#include <vector>

namespace inlay::test {

/// A tensor full of poison (NaN, or 0xA5 in each byte of an integer) with more poison on both sides and in any gaps.
/// When this is destroyed, the test fails if a byte outside the tensor's elements has changed.
///
///     test::Guarded y({2, 3}, f32, device());
///     softmax({.grid = {2}}, x, y.tensor(), 3);
///     EXPECT_THAT(y.values<float>(), ...);
class Guarded {
 public:
  /// Contiguous, and aligned to 256 bytes.
  Guarded(const Shape& shape, DType dtype, Device device);

  /// With any strides, the lowest element `misalignment` elements past such an address.
  Guarded(const Shape& shape, const Shape& strides, DType dtype, Device device, int64_t misalignment = 0);

  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded();

  const Tensor& tensor() const { return tensor_; }

  /// The elements in row-major order. Reading them runs no kernel, whatever the strides.
  template <class T = double>
  std::vector<T> values() const {
    return on_host().to_vector<T>();
  }

  /// Whether every byte outside the elements is still poison.
  bool intact() const;

 private:
  Tensor on_host() const;
  std::vector<uint8_t> bytes() const;
  std::vector<int64_t> byte_offsets() const;

  Tensor buffer_, tensor_;
  uint8_t poison_;
};

}  // namespace inlay::test
