// Which bytes a tensor's elements occupy, and whether two tensors share any.
#pragma once

#include <inlay/tensor.h>

#include <optional>
#include <span>
#include <utility>

namespace inlay {

/// The addresses of a tensor's elements. It does not keep them alive, and none of its functions allocates.
///
/// Tensors that interleave without sharing a byte do not overlap:
///
///     Footprint(qkv.select(2, 0)).overlaps(Footprint(qkv.select(2, 1)));  // false
class Footprint {
 public:
  explicit Footprint(const Tensor& tensor)
      : Footprint(reinterpret_cast<uintptr_t>(tensor.data()), tensor.shape(), tensor.strides(),
                  size_of(tensor.dtype())) {}

  /// `data` is the address of the element at index 0, and the strides count elements.
  Footprint(uintptr_t data, const Shape& shape, const Shape& strides, int64_t element_bytes);

  /// The lowest address of an element.
  uintptr_t begin() const { return begin_; }

  /// The address just past the highest element. It equals `begin()` if there are no elements.
  uintptr_t end() const { return end_; }

  /// Whether the two share a byte. Strides so irregular that a million steps do not settle this count as overlapping.
  bool overlaps(const Footprint& other) const { return begin_ < other.end_ && other.begin_ < end_ && meets(other); }

  /// Whether two of the tensor's own elements are at one address, as they are along an axis of stride 0.
  bool overlaps_itself() const;

  /// Whether the two have the same shape, and each index names the same bytes in both.
  bool operator==(const Footprint& other) const;

  friend std::optional<std::pair<size_t, size_t>> find_overlap(std::span<const Footprint> footprints, size_t written);

 private:
  bool meets(const Footprint& other) const;

  Shape shape_, strides_;
  int64_t element_bytes_;
  uintptr_t begin_, end_;
};

/// Looks for an overlap among many tensors, of which the first `written` are written and the others only read. Those
/// that are only read may overlap one another. Gives the indices of two that overlap, the lower first, or one index
/// twice for a written tensor that overlaps itself.
std::optional<std::pair<size_t, size_t>> find_overlap(std::span<const Footprint> footprints, size_t written);

}  // namespace inlay
