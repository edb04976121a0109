// The addresses of a tensor's elements.
#pragma once

#include <inlay/tensor.h>

#include <optional>

namespace inlay::runtime {

class Footprint {
 public:
  Footprint(uintptr_t data, const Shape& shape, const Shape& strides, int64_t element_bytes);
  explicit Footprint(const Tensor& tensor)
      : Footprint(reinterpret_cast<uintptr_t>(tensor.data()), tensor.shape(), tensor.strides(),
                  size_of(tensor.dtype())) {}

  /// From the lowest address of an element to just past the highest.
  uintptr_t begin() const { return begin_; }
  uintptr_t end() const { return end_; }

  /// Whether an element starts there. Where the axes interleave, any address in the span counts.
  bool contains(uintptr_t address) const {
    return address >= begin_ && address < end_ && (!has_gaps_ || index_of(address));
  }

  /// The element that starts there, if that can be told.
  std::optional<Shape> index_of(uintptr_t address) const;

  const uintptr_t data;
  const Shape shape, strides;
  const int64_t element_bytes;

 private:
  uintptr_t begin_, end_;
  Shape order_;  // The axes that step, the longest step first.
  bool nests_ = true, has_gaps_ = false;
};

}  // namespace inlay::runtime
